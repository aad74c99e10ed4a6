"""Saves and restores the whole state of a training run. Each checkpoint stands alone, the best weights included."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from stagetune.training.config.schema import Retention
from stagetune.training.engine.learner import Learner
from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Job
from stagetune.training.store.checkpoints import Checkpoint, Checkpoints
from stagetune.training.store.migration import STORED_NAMES
from stagetune.training.store.store import Store

_TENSORS, _PROGRESS = "state.safetensors", "progress.json"
_FEWEST_KEPT = 2  # while training, so that a damaged newest checkpoint has one to fall back on


class Execution(BaseModel):
    """What, beyond the settings, decides the exact bytes of the result."""

    from_step: int
    device: str
    precision: str
    processes: int
    threads: int
    micro_batch: dict[str, int]


class Progress(BaseModel):
    model_config = STORED_NAMES | ConfigDict(ser_json_inf_nan="constants")

    step: int = 0
    start: dict[str, float] = {}
    best: dict[str, float] = {}
    best_step: int = 0
    signed_scores: list[float] = []
    """Of every validation so far; lower is better."""

    validated_step: int = 0
    stale_validations: int = 0
    bad_streak: int = 0
    skipped_steps: int = 0
    tokens: float = 0
    executions: list[Execution] = []
    scaler: dict[str, Any] = {}
    history: list[dict[str, Any]] = []


def learned_tensors(model: nn.Module) -> dict[str, Tensor]:
    """What training can change. Frozen weights come back from `build_model`, and tied ones appear once."""
    saved = model.state_dict().keys()
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    return parameters | {name: buffer for name, buffer in model.named_buffers() if name in saved}


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


@torch.no_grad()
def restore(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    for name, tensor in learned_tensors(model).items():
        tensor.copy_(weights[name])


def _prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}/"): t for name, t in tensors.items() if name.startswith(f"{prefix}/")}


class Checkpointer:
    def __init__(self, job: Job[Any], world: World, learner: Learner) -> None:
        self._job = job
        self._world = world
        self._learner = learner
        self._checkpoints = Checkpoints(Store(job.config.runtime).storage, job.work)
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self.is_enabled = True
        self._writing: Future[None] | None = None

    def resume(self) -> tuple[Progress, dict[str, Tensor]] | None:
        """Loads the newest intact checkpoint into the learner. Returns its progress and the best weights so far."""
        chosen = self._checkpoints.newest_intact(self._job.log) if self._world.is_main and self.is_enabled else None
        index = self._world.gather(chosen.model_dump_json() if chosen else None)[0]
        if index is None:
            return None
        folder = self._checkpoints.open(Checkpoint.model_validate_json(index))
        progress = Progress.model_validate_json((folder / _PROGRESS).read_bytes())
        tensors = snapshot(load_file(folder / _TENSORS))  # a copy: the file may be pruned while it is still mapped
        weights = _under("model", tensors)
        restore(self._learner.model, weights)
        state: dict[int, dict[str, Tensor]] = {}
        for name, tensor in _under("optimizer", tensors).items():
            index, _, moment = name.partition("/")
            state.setdefault(int(index), {})[moment] = tensor
        optimizer = self._learner.optimizer
        optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
        if progress.scaler:
            self._learner.scaler.load_state_dict(progress.scaler)
        return progress, weights if progress.best_step == progress.step else _under("best", tensors)

    def save(self, progress: Progress, best: Mapping[str, Tensor], signed_score: float | None) -> None:
        """Copies the state and returns; the writing goes on in the background."""
        if not (self._world.is_main and self.is_enabled):
            return
        self.wait()
        tensors = _prefixed("model", learned_tensors(self._learner.model))
        for index, moments in self._learner.optimizer.state_dict()["state"].items():
            tensors |= _prefixed(f"optimizer/{index}", moments)
        tensors = snapshot(tensors) | ({} if progress.best_step == progress.step else _prefixed("best", best))
        progress.scaler = self._learner.scaler.state_dict()
        self._writing = self._writer.submit(
            self._write, progress.step, signed_score, tensors, progress.model_dump_json()
        )

    def check(self) -> None:
        """Raises what the background writer raised, if it has finished."""
        if self._writing and self._writing.done():
            self.wait()

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _write(self, step: int, signed_score: float | None, tensors: dict[str, Tensor], progress: str) -> None:
        def fill(folder: Path) -> None:
            save_file(tensors, folder / _TENSORS)
            (folder / _PROGRESS).write_text(progress, encoding="utf-8")

        self._checkpoints.save(step, signed_score, fill)
        retention = self._job.config.retention
        for folder in self._checkpoints.surplus(
            Retention(best=retention.best, latest=max(retention.latest, _FEWEST_KEPT))
        ):
            self._checkpoints.delete(folder)
