"""The finetune-tokenizer stage: adopts or trains a tokenizer, then turns the corpus into token shards."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from stagetune.training.engine.quiet import quiet
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.job import Job
from stagetune.training.text.bpe import train_bpe
from stagetune.training.text.causal_lm.config import CausalLMConfig
from stagetune.training.text.causal_lm.data.corpus import Corpus
from stagetune.training.text.causal_lm.data.pieces import Piece
from stagetune.training.text.causal_lm.data.shards import SHARD_TOKENS, ShardWriter, Stream, write_streams
from stagetune.training.text.causal_lm.pretrained import loading

FOLDER = "tokenizer"
END_OF_TEXT = "<|endoftext|>"
_SAMPLE_CHARACTERS = 100_000_000  # what a fresh tokenizer learns from; more changes it little


class Encoder:
    """A transformers tokenizer, and how it marks where documents begin and end."""

    def __init__(self, folder: Path, trust_remote_code: bool = False, place: str = "tokenizer.init") -> None:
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
        if self._backend is not None:  # a saved tokenizer may ask for either
            self._backend.no_truncation()
            self._backend.no_padding()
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

    def encode_pieces(self, pieces: Sequence[Piece]) -> list[list[int]]:
        """Tokens that, joined, are the packed documents."""
        texts = [text.removeprefix(" ") if self._adds_space and not first else text for text, first, _ in pieces]
        return [
            self.opening * piece.first + tokens + [self.end] * piece.last
            for piece, tokens in zip(pieces, self.encode(texts), strict=True)
        ]

    def decode(self, tokens: list[int]) -> str:
        text: str = self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return text

    def save(self, folder: Path) -> None:
        with quiet():
            self.tokenizer.save_pretrained(folder)


def train_characters(texts: Iterable[str], size: int) -> Any:
    """A token for each common character. Any other is spelled in bytes, so no text is lost or scored as unknown."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text)
    reserved = [END_OF_TEXT, *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens = reserved + sorted(character for character, _ in counts.most_common(size - len(reserved)))
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def _fresh(corpus: Corpus, kind: str, size: int, folder: Path) -> None:
    parts = corpus.parts("train")
    texts = (passage.text for part in parts for passage in corpus.passages(part, _SAMPLE_CHARACTERS // len(parts)))
    trained = train_bpe(texts, size, [END_OF_TEXT]) if kind == "bpe" else train_characters(texts, size)
    with quiet():
        PreTrainedTokenizerFast(tokenizer_object=trained, eos_token=END_OF_TEXT).save_pretrained(folder)


def finetune_tokenizer(job: Job[CausalLMConfig]) -> None:
    config, corpus, start = job.config, Corpus(job.inputs["text"]), job.start("tokenizer")
    if config.runtime.threads != "auto":
        os.environ.setdefault("RAYON_NUM_THREADS", str(config.runtime.threads))
    if isinstance(start, str):
        assert config.tokenizer.vocab_size is not None
        _fresh(corpus, start, config.tokenizer.vocab_size, job.output / FOLDER)
        encoder = Encoder(job.output / FOLDER)
    else:
        encoder = Encoder(start, config.predictor.trust_remote_code)
        encoder.save(job.output / FOLDER)

    parts, streams = corpus.parts("train", "validation"), []
    done, total = 0, sum(part.characters for part in parts)
    for part in parts:
        streams.append(Stream(source=part.source, split=part.split, stem=part.stem, shard_tokens=SHARD_TOKENS))
        writer = ShardWriter(job.output, streams[-1], encoder.size)
        for pieces in corpus.batches(part):
            writer.add(np.fromiter(chain.from_iterable(encoder.encode_pieces(pieces)), np.int64))
            done += sum(len(piece.text) for piece in pieces)
            job.progress(done, total, "tokenizing")
        writer.flush()
    write_streams(job.output, streams)
    tokens = sum(stream.tokens for stream in streams if stream.split == "train")
    job.note(summary=f"{tokens:,} training tokens, vocabulary of {encoder.size:,}", vocabulary=encoder.size)
