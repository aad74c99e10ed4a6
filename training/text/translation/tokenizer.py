"""One byte-level BPE per language, and the finetune-tokenizer stage."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer, normalizers

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.job import Job
from stagetune.training.text.bpe import train_bpe
from stagetune.training.text.translation.config import TranslationConfig
from stagetune.training.text.translation.data.corpus import Corpus
from stagetune.training.text.translation.folder import TOKENIZER_FILES, check_model_folder
from stagetune.training.text.translation.text import Pair, tidy

PAD, BOS, EOS, UNK = range(4)
_SPECIAL_TOKENS = ["<pad>", "<bos>", "<eos>", "<unk>"]


def _read(path: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"this is not a tokenizer: {error}", place=str(path), fix="export the model again") from None
    tokenizer.encode_special_tokens = True  # "<eos>" in a sentence stays text
    return tokenizer


@dataclass(frozen=True)
class Tokenizers:
    source: Tokenizer
    target: Tokenizer

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(_read(folder / name) for name in TOKENIZER_FILES))

    @property
    def sizes(self) -> tuple[int, int]:
        return self.source.get_vocab_size(), self.target.get_vocab_size()

    @property
    def lowercase(self) -> bool:
        return bool(self.target.normalizer.normalize_str("A") == "a")

    def encode_pairs(self, pairs: Sequence[Pair], limit: int) -> list[tuple[list[int], list[int]]]:
        """Without those that have more than `limit` tokens on a side."""
        sources, targets = zip(*pairs, strict=True)
        encoded = zip(encode(self.source, sources), encode(self.target, targets), strict=True)
        return [pair for pair in encoded if max(map(len, pair)) <= limit]

    def text(self, ids: Sequence[int]) -> str:
        """A translation, on one line. Bytes that make no whole character are left out."""
        return tidy(self.target.decode(ids).replace("\ufffd", ""))


def encode(tokenizer: Tokenizer, sentences: Sequence[str]) -> list[list[int]]:
    """Each sentence's ids, ending in EOS."""
    return [[*encoding.ids, EOS] for encoding in tokenizer.encode_batch_fast(sentences)]


def copy_tokenizers(origin: Path, folder: Path) -> None:
    for name in TOKENIZER_FILES:
        shutil.copyfile(origin / name, folder / name)


def finetune_tokenizer(job: Job[TranslationConfig]) -> None:
    if "init" in job.inputs:  # a model's embeddings fit no other tokenizer
        check_model_folder(job.inputs["init"], "predictor.init")
        copy_tokenizers(job.inputs["init"], job.output)
        origin = "the starting model's"
    else:
        _train_both(job)
        origin = "BPE with"
    source, target = Tokenizers.load(job.output).sizes
    job.note(vocabulary=[source, target], summary=f"{origin} {source:,} source and {target:,} target tokens")


def _train_both(job: Job[TranslationConfig]) -> None:
    corpus, settings = Corpus.load(job.inputs["cache-data"]), job.config.tokenizer
    for side, name in enumerate(TOKENIZER_FILES):
        job.progress(side, len(TOKENIZER_FILES))
        # NFKC cannot be undone: a target tokenizer with it could never write a Chinese comma or question mark.
        form = normalizers.NFKC() if side == 0 else normalizers.NFC()
        tokenizer = train_bpe(
            (pair[side] for pair in corpus.pairs("train")),
            settings.vocab_size[side],
            _SPECIAL_TOKENS,
            prefix_space=corpus.scripts[side] == "spaced",
            normalizer=normalizers.Sequence([form, normalizers.Lowercase()] if settings.lowercase else [form]),
            unknown=_SPECIAL_TOKENS[UNK],
        )
        tokenizer.save(str(job.output / name))
