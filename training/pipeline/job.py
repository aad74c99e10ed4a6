"""What a stage's function is handed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

from stagetune.training.config.schema import Config
from stagetune.training.sources.source import SourceFile


class _Samples(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> Self: ...


C = TypeVar("C", bound=Config)
Samples = TypeVar("Samples", bound=_Samples)

Event = dict[str, Any]
"""A stage's JSON message.

Its "kind": changes, log, warning, note, progress, batch, step, validation, resumed or alive.
"""


@dataclass
class Job(Generic[C]):
    """One attempt at a stage. The same key must give the same output bytes: write no time, path or host name."""

    config: C
    """Only the keys in `Stage.reads`, and `runtime`."""

    output: Path
    """An empty folder that becomes the artifact. Under torchrun only the main rank writes to it."""

    cache: Path
    """A local folder kept between runs of this name, for what is only worth remembering. It may vanish."""

    inputs: Mapping[str, Path] = field(default_factory=dict)
    """By role: local, verified, read-only folders of earlier stages and starting models."""

    presets: Mapping[str, str] = field(default_factory=dict)
    """By role: the PRESET of each scratch:PRESET input."""

    files: Mapping[str, Sequence[SourceFile]] = field(default_factory=dict)
    """By role: the user's data files."""

    digests: Mapping[str, str] = field(default_factory=dict)
    """By role: every input's content digest."""

    work: str = ""
    """Where in the store this stage keeps its checkpoints."""

    micro_batch_shrink: int = 1
    """What the micro-batch is divided by, after running out of memory."""

    emit: Callable[[Event], None] = lambda _: None

    def start(self, role: str) -> Path | str:
        """A starting model: its folder, or its preset's name."""
        return self.presets[role] if role in self.presets else self.inputs[role]

    def fitted(self, batches: Iterable[Samples]) -> list[Samples]:
        """The batches as they are, or after running out of memory, each cut into smaller ones. The order is kept.

        A stage that takes its batches from here is retried with halves of them until they are single samples.
        """
        parts = [
            batch[start : start + size]
            for batch in batches
            for size in [max(1, len(batch) // self.micro_batch_shrink)]
            for start in range(0, len(batch), size)
        ]
        self.emit({"kind": "batch", "samples": max(map(len, parts), default=0)})
        return parts

    def log(self, message: str) -> None:
        self.emit({"kind": "log", "message": message})

    def warn(self, message: str) -> None:
        """Kept in the manifest, so cached runs and the report repeat it."""
        self.emit({"kind": "warning", "message": message})

    def note(self, **facts: object) -> None:
        """JSON facts for the manifest. `summary` is the line shown beside the finished stage."""
        self.emit({"kind": "note", "facts": facts})

    def progress(self, done: float, total: float, label: str = "") -> None:
        """Moves the progress bar, and shows that the job is not hung. Call it from every rank, in every long loop."""
        self.emit({"kind": "progress", "done": done, "total": total, "label": label})
