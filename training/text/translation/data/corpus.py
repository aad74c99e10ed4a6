"""The cache-data stage: tidy pairs, split three ways."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import SplitName
from stagetune.training.text.data_files import Files, Overlap
from stagetune.training.text.fingerprints import Fingerprints, Marks, record_marks
from stagetune.training.text.splits import HELD_OUT, SPLITS, split_of
from stagetune.training.text.translation.config import Data, TranslationConfig
from stagetune.training.text.translation.data.files import entries
from stagetune.training.text.translation.data.pairs import PairReader
from stagetune.training.text.translation.text import Pair, Script, identity, script_of

_CORPUS_FILE = "corpus.json"
_SAMPLE = 2000


class Corpus(BaseModel):
    """The stage's output."""

    folder: Path = Field(exclude=True)
    languages: Pair
    scripts: tuple[Script, Script]
    counts: dict[SplitName, int]

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(folder=folder, **json.loads((folder / _CORPUS_FILE).read_bytes()))

    @property
    def scored_split(self) -> Literal["test", "validation"]:
        return "test" if self.counts["test"] else "validation"

    def pairs(self, split: SplitName) -> Iterator[Pair]:
        with (self.folder / f"{split}.jsonl").open("rb") as lines:
            yield from ((source, target) for source, target in map(json.loads, lines))


def pair_marks(pair: Pair) -> Marks:
    return record_marks(*pair)


def marks(folder: Path, split: SplitName) -> Iterator[Marks]:
    return map(pair_marks, Corpus.load(folder).pairs(split))


class Splitter:
    """Streams the user's pairs with their splits, and keeps what there is to say about them."""

    def __init__(self, data: Data, warn: Callable[[str], None]) -> None:
        self._shares, self._warn = data.split.shares(), warn
        self.reader = PairReader(data, warn)
        self.counts = dict.fromkeys(SPLITS, 0)

    def split(self, files: Files) -> Iterator[tuple[SplitName, Pair]]:
        main = self.reader.read(entries(files, "train"))
        first = next(main, None)  # the training files settle the direction
        given = [(split, pair) for split in HELD_OUT for pair in self.reader.read(entries(files, split))]
        overlap = Overlap(files, "source sentences")
        for split, (source, _) in given:
            overlap.add(split, identity(source))
            self.counts[split] += 1
        for pair in chain([first] if first else [], main):
            source = identity(pair[0])
            split = split_of(source, self._shares)
            if split == "train":
                overlap.add(split, source)
            self.counts[split] += 1
            yield split, pair
        yield from given
        for warning in overlap.warnings():
            self._warn(warning)
        if self.reader.empty:
            self._warn(f"Pairs left out because one side is empty: {self.reader.empty:,}.")

    def check(self) -> None:
        for split in SPLITS:
            if not self.counts[split] and (split != "test" or self._shares.get(split) != 0):
                numbers = ", ".join(f"{name} {count:,}" for name, count in self.counts.items())
                raise InputError(
                    f"the {split} split has no pairs ({numbers})",
                    place="data.path" if split == "train" else f"data.split.{split}",
                    fix="add data, change the shares in data.split, or give each split files of its own",
                )


def cache_data(job: Job[TranslationConfig]) -> None:
    splitter = Splitter(job.config.data, job.warn)
    sample: list[Pair] = []
    with ExitStack() as stack:
        outputs = {split: stack.enter_context((job.output / f"{split}.jsonl").open("wb")) for split in SPLITS}
        for number, (split, pair) in enumerate(splitter.split(job.files)):
            outputs[split].write(json.dumps(pair, ensure_ascii=False).encode() + b"\n")
            if split == "train" and len(sample) < _SAMPLE:
                sample.append(pair)
            if number % 100_000 == 0:
                job.progress(0, 1, f"{number:,} pairs")
    splitter.check()
    sources, targets = zip(*sample, strict=True)
    languages, counts = splitter.reader.languages, splitter.counts
    scripts = script_of(sources), script_of(targets)
    corpus = Corpus(folder=job.output, languages=languages, scripts=scripts, counts=counts)
    (job.output / _CORPUS_FILE).write_text(corpus.model_dump_json(indent=1), encoding="utf-8")
    Fingerprints.of(job.output, marks).write(job.output)
    sizes = f"{counts['train']:,} training, {counts['validation']:,} validation and {counts['test']:,} test pairs"
    job.note(
        languages=languages,
        pairs=counts,
        readings=splitter.reader.readings,
        summary=f"{' → '.join(languages)}: {sizes}",
    )
