"""A job in a form that can cross to another process, and the signature of whatever takes it there."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import BaseModel

from stagetune.training.config.select import restrict
from stagetune.training.pipeline.job import Event, Job
from stagetune.training.sources.source import SourceFile

Emit = Callable[[Event], None]

# What a launcher and its workers exchange, in the job's folder.
SPEC_FILE = "job.json"
EVENTS_FILE = "events.jsonl"
ALIVE_FILE = "alive"
FAILURE_FILE = "failure-{rank}.json"


class JobSpec(BaseModel):
    stage: str
    key: str
    entry: str
    config_type: str
    config: dict[str, Any]
    reads: tuple[str, ...]
    output: Path
    cache: Path
    jobs: Path
    """A launcher may make a folder here whose name starts with the key."""

    inputs: dict[str, Path]
    presets: dict[str, str]
    files: dict[str, tuple[SourceFile, ...]]
    digests: dict[str, str]
    work: str
    micro_batch_shrink: int = 1

    repeatable: bool = True
    """Whether torch must refuse an operation that it cannot repeat exactly."""

    def function(self) -> Callable[..., None]:
        function: Callable[..., None] = resolve_name(self.entry)
        return function

    def job(self, emit: Emit) -> Job[Any]:
        config = resolve_name(self.config_type).model_validate(self.config)
        return Job(
            config=restrict(config, (*self.reads, "runtime", "retention")),
            output=self.output,
            cache=self.cache,
            inputs=self.inputs,
            presets=self.presets,
            files=self.files,
            digests=self.digests,
            work=self.work,
            micro_batch_shrink=self.micro_batch_shrink,
            emit=emit,
        )


class Failure(BaseModel):
    """A worker's account of its own end."""

    rank: int
    time: float
    error_type: str
    cause: str
    place: str | None
    fix: str | None
    traceback: str

    secondhand: bool
    """It failed only because another rank went away."""


Launcher = Callable[[JobSpec, Emit], None]
"""Runs a torchrun stage to its end, passing on its events. Raises a StagetuneError that says whether to retry."""
