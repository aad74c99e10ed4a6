"""Warnings that held-out text may also be trained on."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from stagetune.training.text.data_files import Files, named_as_held_out, training_files
from stagetune.training.text.splits import HELD_OUT


class Overlap:
    """Counts the samples that two splits share. It remembers only held-out ones, so add those first."""

    def __init__(self, files: Files, unit: str) -> None:
        self._named = named_as_held_out(training_files(files))
        self.unit = unit
        self._samples: dict[str, Counter[int]] = {split: Counter() for split in ("train", *HELD_OUT)}

    def add(self, split: str, sample: Hashable) -> None:
        digest = hash(sample)
        if split != "train" or digest in self._samples["validation"] or digest in self._samples["test"]:
            self._samples[split][digest] += 1

    def warnings(self) -> Iterator[str]:
        for split, files in self._named.items():
            names = some([file.name for file in files])
            yield f"Read as training data: {names}. To hold a file out, name it under data.split.{split}."
        for earlier, split in (("train", "validation"), ("train", "test"), ("validation", "test")):
            samples = self._samples[split]
            if shared := sum(count for digest, count in samples.items() if digest in self._samples[earlier]):
                yield f"The {earlier} split also has {shared:,} of the {samples.total():,} {split} {self.unit}."


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
