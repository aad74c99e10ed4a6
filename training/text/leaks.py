"""Keeps what any contender has learnt from out of validation and out of the scores."""

from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from stagetune.training.base.filesystems import replacing
from stagetune.training.pipeline.card import read_card
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import Comparison, Scores
from stagetune.training.pipeline.stage import INCUMBENT
from stagetune.training.registry.fingerprints import Ancestor
from stagetune.training.text.fingerprints import Fingerprints, Hashes, Marker, Marks, seen_by

Sample = TypeVar("Sample")

_MODELS = ("init", "base", INCUMBENT)
_FEWEST_PHRASES = 3
_NO_RECORD = "a contender or an ancestor has no fingerprints of its training data"
_REMEDY = "Add new data, or name held-out files that no version has seen."


def _among(hashes: Hashes, known: Hashes) -> np.ndarray[Any, np.dtype[np.bool_]]:
    return known.searchsorted(hashes, "right") > known.searchsorted(hashes)


class Screen(Generic[Sample]):
    """Judges held-out samples by this run's corpus, and by the models among the job's inputs."""

    def __init__(
        self, job: Job[Any], corpus: Path, split: Literal["validation", "test"], marks: Callable[[Sample], Marks]
    ) -> None:
        others = seen_by(*map(job.inputs.get, _MODELS))
        self._job, self._marks, self._complete = job, marks, others.complete
        own = Fingerprints.read(corpus)
        self._usual = np.union1d(own.barred_from(split), own.stock)
        self._all = (own | others).barred_from(split)
        self.split = split
        self.seen = self.total = 0

    def has_seen(self, sample: Sample) -> bool:
        verbatim, *others = self._marks(sample)
        if 2 * self._count_known(verbatim) >= len(verbatim):
            return True
        phrases, sought, sentences = (it[~_among(it, self._usual)] for it in others)
        if self._count_known(sentences) >= max(1, len(sentences) / 2):
            return True
        return self._count_known(sought) >= max(_FEWEST_PHRASES, len(phrases) / 3)

    def _count_known(self, hashes: Hashes) -> int:
        return int(_among(hashes, self._all).sum())

    def keeps(self, sample: Sample) -> bool:
        """Whether it may be scored. Counts it too."""
        seen = self.has_seen(sample)
        self.total += 1
        self.seen += seen
        return not seen and self._can_vouch

    @property
    def _can_vouch(self) -> bool:
        """A model of ours without fingerprints may have learnt from any sample, and likely from these very files."""
        return self._complete or bool(self._job.config.validation.assume_unseen)

    def for_choosing(self, read: Callable[[], Iterable[Sample]]) -> Iterator[Sample]:
        """The validation samples. If none is new it gives them all, since the test split still judges the choice."""
        if all(map(self.has_seen, read())):
            self._job.warn(
                "This model or an ancestor has trained on all the validation data, "
                f"so validation favours learning by heart. {_REMEDY}"
            )
            yield from read()
        else:
            yield from filterfalse(self.has_seen, read())

    def write(
        self,
        summary: str = "nothing to score",
        metrics: dict[str, float] | None = None,
        baseline: dict[str, float] | None = None,
        versus_baseline: Comparison | None = None,
    ) -> None:
        """Ends a validate stage. Without arguments, for one that had no sample left."""
        job, counted = self._job, f"{self.seen:,} of the {self.total:,} {self.split} samples"
        if not self.total:
            job.warn(
                f"Nothing was scored: the {self.split} split is empty. Add data, or raise data.split.{self.split}."
            )
        elif not self._can_vouch:
            job.warn(
                f"Nothing was scored: {_NO_RECORD}, so it may have learnt from any of the {self.split} samples. "
                "If it cannot have, set validate.assume_unseen=true. Otherwise start again under another name, "
                "from an export made with --fingerprints."
            )
        elif metrics is None:
            job.warn(f"Nothing was scored: a contender had already learnt from {counted}. {_REMEDY}")
        elif 2 * self.seen > self.total:
            job.warn(f"Little is left to score: a contender had already learnt from {counted}. {_REMEDY}")
        if metrics and not self._complete:
            job.warn(f"These scores rest on validate.assume_unseen: {_NO_RECORD}.")
        scores = Scores(split=self.split, metrics=metrics or {}, baseline=baseline, versus_baseline=versus_baseline)
        scores.write(job.output)
        job.note(summary=f"{summary}; {self.seen:,} left out as seen" if self.seen else summary, seen=self.seen)


def with_fingerprints(model: Path, lineage: Iterable[Ancestor], marker: Marker, target: Path) -> Path:
    """For a model stored without them: a folder of links to its files, with those of the corpora still kept."""
    if target.is_dir():
        return target
    found = Fingerprints()
    for ancestor in lineage:
        if ancestor.corpus:
            found |= Fingerprints.of(ancestor.corpus, marker)
        elif not ancestor.version.is_initial:
            found |= Fingerprints(complete=False)
        start = Path(ancestor.version.config["predictor"]["init"])
        if ancestor.version.parent is None and start.is_absolute() and (not start.is_dir() or read_card(start)):
            found |= Fingerprints(complete=False)  # the folder may have changed since
    try:
        with replacing(target) as folder:
            folder.mkdir()
            for file in model.iterdir():
                (folder / file.name).symlink_to(file)
            found.write(folder)
    except OSError:
        if not target.is_dir():  # if it is, another run was quicker
            raise
    return target
