"""Work in progress: work/<key>-<generation>/step-<n>-<id>/, with checkpoint.json written last."""

import uuid
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from stagetune.training.config.schema import Retention
from stagetune.training.store import bundle
from stagetune.training.store.layout import CHECKPOINT
from stagetune.training.store.migration import STORED_NAMES
from stagetune.training.store.records import DamagedError, encode, try_record
from stagetune.training.store.storage import Storage

_INDEX = "checkpoint.json"


class Checkpoint(BaseModel):
    model_config = STORED_NAMES

    folder: str
    step: int
    files: dict[str, bundle.FileEntry]

    signed_score: float | None
    """The validation score at this step, if there was one, signed so that lower is better."""


def work_folder(key: str, generation: int) -> str:
    return f"work/{key}-{generation}"


class Checkpoints:
    def __init__(self, storage: Storage, work: str) -> None:
        self._storage = storage
        self._work = work

    def listed(self) -> dict[str, Checkpoint | None]:
        """By folder, newest first. None stands for one that was never finished, or whose index is damaged."""
        names = filter(CHECKPOINT.fullmatch, reversed(self._storage.children(self._work)))
        folders = [f"{self._work}/{name}" for name in names]
        return {folder: try_record(self._storage, f"{folder}/{_INDEX}", Checkpoint) for folder in folders}

    def save(self, step: int, signed_score: float | None, write: Callable[[Path], None]) -> None:
        folder = f"{self._work}/step-{step:09d}-{uuid.uuid4().hex[:8]}"
        try:
            self._storage.local(folder).mkdir(parents=True)
            write(self._storage.local(folder))
            files = bundle.seal(self._storage, folder)
            checkpoint = Checkpoint(folder=folder, step=step, files=files, signed_score=signed_score)
            self._storage.write(f"{folder}/{_INDEX}", encode(checkpoint))
        except OSError:
            self._storage.delete(folder)  # on a full disk, give the space back
            raise

    def open(self, checkpoint: Checkpoint, *, fresh: bool = False) -> Path:
        return bundle.fetch(self._storage, checkpoint.folder, checkpoint.files, fresh=fresh)

    def newest_intact(self, tell: Callable[[str], None]) -> Checkpoint | None:
        for checkpoint in filter(None, self.listed().values()):
            try:
                self.open(checkpoint)
            except DamagedError:
                tell(f"The checkpoint of step {checkpoint.step} is damaged; falling back to the one before.")
                self.delete(checkpoint.folder)
            else:
                return checkpoint
        return None

    def surplus(self, retention: Retention) -> list[str]:
        """The finished checkpoints that are among neither the best nor the latest."""
        finished = list(filter(None, self.listed().values()))
        # A step saved on a stop is saved again once it is validated, and that is the one to keep.
        finished.sort(key=lambda checkpoint: (-checkpoint.step, checkpoint.signed_score is not None))
        one_per_step = list({checkpoint.step: checkpoint for checkpoint in finished}.values())
        scored = [checkpoint for checkpoint in one_per_step if checkpoint.signed_score is not None]
        best = sorted(scored, key=lambda checkpoint: (checkpoint.signed_score, checkpoint.step))
        kept = one_per_step[: retention.latest] + best[: retention.best]
        return [checkpoint.folder for checkpoint in finished if checkpoint not in kept]

    def delete(self, folder: str) -> None:
        self._storage.delete(f"{folder}/{_INDEX}")
        self._storage.delete(folder)
