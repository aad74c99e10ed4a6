"""A model's tokenizer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from stagetune.training.base.errors import InputError
from stagetune.training.engine.quiet import quiet
from stagetune.training.text.causal_lm.portable import copy_tokenizer

FOLDER = "tokenizer"
END_OF_TEXT = "<|endoftext|>"


@contextmanager
def loading(what: str, place: str) -> Iterator[None]:
    """For loading through transformers, without its noise and with errors that name the fix."""
    try:
        with quiet():
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # transformers, tokenizers and safetensors share no class of errors
        if "allocate" in str(error):  # torch has run out of memory: the files are not at fault
            raise
        if "trust_remote_code" in str(error):
            raise InputError(
                f"the {what} comes with code of its own, which is not run unless you allow it",
                place=place,
                fix="read that code; then set predictor.trust_remote_code=true (for predict, --trust-remote-code)",
            ) from None
        reason = " ".join(str(error).split())[:300]
        raise InputError(
            f"transformers cannot load the {what}: {reason}",
            place=place,
            fix=f"name a complete folder or a Hub id of a {what}",
        ) from error


class Encoder:
    """A transformers tokenizer, and how it marks where documents begin and end."""

    def __init__(self, folder: Path, trust_remote_code: bool = False, place: str = "tokenizer.init") -> None:
        self._folder = folder
        with loading("tokenizer", place):
            self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
        # Given only a model's config, transformers makes up a tokenizer of nothing but special tokens.
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids) + 1 or self.tokenizer.eos_token_id is None:
            raise InputError(
                "there is no tokenizer with an end-of-text token here",
                place=place,
                fix="name a causal language model that comes with its tokenizer",
            )
        self.size = max(self.tokenizer.get_vocab().values()) + 1
        self.end: int = self.tokenizer.eos_token_id
        begin = self.tokenizer.bos_token_id
        self.opening: list[int] = [begin] if self.tokenizer("a")["input_ids"][0] == begin != self.end else []
        self._backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if self._backend is not None:
            self._backend.no_truncation()  # a saved tokenizer may ask for either
            self._backend.no_padding()
            if (file := folder / "tokenizer.json").is_file():  # transformers 5 puts its class's steps in their place
                published = Tokenizer.from_file(str(file))
                self._backend.normalizer, self._backend.pre_tokenizer = published.normalizer, published.pre_tokenizer
        whole, left, spaced, bare = self.encode(["a b", "a", " b", "b"])
        self._adds_space = left + spaced != whole == left + bare

    @property
    def boundary(self) -> int:
        """The token that comes just before a document's text."""
        return self.opening[0] if self.opening else self.end

    def encode(self, texts: list[str]) -> list[list[int]]:
        """On all cores, without special tokens around them."""
        if self._backend is None:
            return [self.tokenizer.encode(text, add_special_tokens=False, verbose=False) for text in texts]
        # Quicker than through transformers, which also works out where each token lies.
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def encode_pieces(self, pieces: Sequence[tuple[str, bool, bool]]) -> list[list[int]]:
        """Tokens that, joined, are the packed documents. Each text says if it is its document's first, and last."""
        texts = [text.removeprefix(" ") if self._adds_space and not first else text for text, first, _ in pieces]
        return [
            self.opening * first + tokens + [self.end] * last
            for (_, first, last), tokens in zip(pieces, self.encode(texts), strict=True)
        ]

    def unknown_bytes(self, texts: list[str]) -> NDArray[np.int64]:
        """How much of each text the unknown token hides."""
        unknown, lost = self.tokenizer.unk_token_id, np.zeros(len(texts), np.int64)
        if unknown not in (None, self.end, self.boundary):  # byte-level tokenizers name one that they never give
            for index, (text, tokens) in enumerate(zip(texts, self.encode(texts), strict=True)):
                if count := tokens.count(unknown):
                    kept = self.decode([token for token in tokens if token != unknown], special=True)
                    lost[index] = max(count, len(text.encode()) - len(kept.encode()))
        return lost

    def decode(self, tokens: list[int], special: bool = False) -> str:
        text: str = self.tokenizer.decode(tokens, skip_special_tokens=not special, clean_up_tokenization_spaces=False)
        return text

    def save(self, folder: Path) -> None:
        copy_tokenizer(self._folder, folder, self.tokenizer.vocab_files_names.values(), type(self.tokenizer).__name__)
