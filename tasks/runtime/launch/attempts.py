"""Gets one stage computed and published, retrying what is worth retrying."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from stagetune.training.base.errors import (
    InputError,
    OutOfMemoryError,
    StagetuneError,
    TransientError,
    UnrepeatableError,
    explain,
)
from stagetune.training.base.filesystems import remove
from stagetune.training.base.hashing import digest_json
from stagetune.training.config import hardware
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.launch import Emit, JobSpec, Launcher
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.stage import PROBE, RANK, VALIDATE, Stage
from stagetune.training.sources.resolver import Watch
from stagetune.training.sources.source import Source
from stagetune.training.store.artifacts import Manifest
from stagetune.training.store.checkpoints import Checkpoints, work_folder
from stagetune.training.store.keys import CacheKey
from stagetune.training.store.records import DamagedError

_LONGEST_PAUSE = 30
_SCORING = ("finetune-head", "calibrate", VALIDATE, RANK)
_MOST_BLIND_SHRINK = 16  # for a stage that does not say how large its batches are, and so may not heed it at all


class Attempts:
    def __init__(
        self, plan: Plan, stage: Stage, key: CacheKey, done: Mapping[str, Manifest], probe: Stage | None, emit: Emit
    ) -> None:
        """`probe` is the stage that sizes this one's micro-batches, if one does. Checks the inputs' digests."""
        self._plan = plan
        self._stage = stage
        self._key = key
        self._probe = probe
        self._emit = emit
        given = {**stage.inputs, **({PROBE: PROBE} if probe and PROBE in done else {})}
        self._upstream = {role: done[name] for role, name in given.items() if isinstance(name, str)}
        self._folders = self._open_upstream()
        self._has_batches = probe is not None or stage.kind in _SCORING
        self._largest_batch: int | None = None  # in the newest attempt, if it said
        self._unrepeatable: str | None = None  # why, once an attempt has shown it
        self.resumed_from_step: int | None = None

    def until_done(self, launcher: Launcher, generation: int) -> Manifest:
        shrink = remembered = self._remembered_shrink()
        retries = furthest = 0
        while True:
            try:
                manifest = self._attempt(launcher, generation, shrink)
                break
            except Exception as raw:
                error = explain(raw)
                if isinstance(error, TransientError) and (step := self._saved_step(generation)) > furthest:
                    retries, furthest = 0, step  # a long stage may need any number of Slurm's time limits
                if isinstance(error, OutOfMemoryError) and self._has_batches:
                    shrink = self._halved(shrink, error)
                elif isinstance(error, UnrepeatableError) and self._stage.torchrun and not self._unrepeatable:
                    self._unrepeatable = f"{error.cause}, so a repeated or resumed run may give other bytes."
                elif isinstance(error, TransientError) and retries < self._plan.config.runtime.retries:
                    retries += 1
                    self._say(f"{error.cause}; retry {retries} of {self._plan.config.runtime.retries}.")
                    time.sleep(min(2 ** (retries - 1) - 1, _LONGEST_PAUSE))
                else:
                    raise error from error.__cause__
            except BaseException:
                if step := self._saved_step(generation):
                    self._say(f"Stopped, with a checkpoint at step {step} to carry on from.")
                raise
        if shrink != remembered:
            self._plan.store.storage.write(self._shrink_path(), json.dumps(shrink).encode())
        return manifest

    def _halved(self, shrink: int, error: OutOfMemoryError) -> int:
        """The next attempt's shrink. Raises if no smaller batch is left to try."""
        if self._largest_batch == 1:
            fix = "use shorter samples, a smaller model or more memory"
            raise StagetuneError(f"{error.cause}, even with one sample at a time", fix=fix) from error
        if not self._largest_batch and shrink >= _MOST_BLIND_SHRINK:
            raise error from error.__cause__
        start = " from the newest checkpoint" if self._probe else ""
        self._say(f"Out of memory; starting again{start} with half as many samples at a time.")
        return 2 * shrink

    def _attempt(self, launcher: Launcher, generation: int, shrink: int) -> Manifest:
        notes: dict[str, Any] = {"micro_batch_shrink": shrink} if shrink > 1 else {}
        warnings: list[str] = []
        started_well, self._largest_batch = False, None

        def collect(event: Event) -> None:
            nonlocal started_well
            if event["kind"] == "step" and not started_well:  # the starting model has been read
                watch.check(strictly=True)
                started_well = True
            if event["kind"] == "note":
                notes.update(event["facts"])
            elif event["kind"] == "warning" and event["message"] not in warnings:
                warnings.append(event["message"])
            elif event["kind"] == "resumed":
                self.resumed_from_step = event["step"]
            elif event["kind"] == "batch":
                self._largest_batch = max(event["samples"], self._largest_batch or 0)
            self._emit(event)

        if self._unrepeatable:
            collect({"kind": "warning", "message": self._unrepeatable})
        watch = Watch(source for source in self._stage.inputs.values() if isinstance(source, Source))
        spec = self._spec(generation, shrink)
        checkpoints = Checkpoints(self._plan.store.storage, spec.work)
        earlier = checkpoints.listed()

        def check_sources() -> None:
            try:
                watch.check(strictly=not started_well)
            except (InputError, DamagedError):
                remove(spec.cache)
                for folder in () if started_well else checkpoints.listed().keys() - earlier.keys():
                    checkpoints.delete(folder)
                raise

        try:
            if self._stage.torchrun:
                launcher(spec, collect)
            else:
                spec.function()(spec.job(collect))
            check_sources()
            self._open_upstream()
        except BaseException as error:
            remove(spec.output)
            if not started_well and (isinstance(error, Exception) or checkpoints.listed() != earlier):
                check_sources()  # a file that was being replaced may be the real cause
            raise
        return self._plan.store.artifacts.publish(self._key, generation, spec.output, notes, warnings)

    def _open_upstream(self) -> dict[str, Path]:
        return {role: self._plan.store.artifacts.open(manifest) for role, manifest in self._upstream.items()}

    def _spec(self, generation: int, shrink: int) -> JobSpec:
        plan, stage = self._plan, self._stage
        sources = {role: source for role, source in stage.inputs.items() if isinstance(source, Source)}
        folders = self._folders | {role: source.folder() for role, source in sources.items() if source.folder}
        plan.cache.mkdir(parents=True, exist_ok=True)
        return JobSpec(
            stage=stage.name,
            key=self._key.digest,
            entry=stage.entry,
            config_type=f"{type(plan.config).__module__}:{type(plan.config).__qualname__}",
            config=(stage.config or plan.config).model_dump(mode="json"),
            reads=stage.reads,
            cache=plan.cache,
            jobs=plan.store.cache / "jobs",
            inputs=folders,
            presets={role: source.preset for role, source in sources.items() if source.preset is not None},
            files={role: source.files for role, source in sources.items() if source.files is not None},
            digests={role: entry.digest for role, entry in self._key.inputs.items()},
            work=work_folder(self._key.digest, generation),
            micro_batch_shrink=shrink,
            repeatable=not self._unrepeatable,
            output=plan.store.artifacts.begin(self._key),
        )

    def _saved_step(self, generation: int) -> int:
        with suppress(OSError, StagetuneError):  # the store may be what has failed
            saved = Checkpoints(self._plan.store.storage, work_folder(self._key.digest, generation)).listed()
            return max((checkpoint.step for checkpoint in saved.values() if checkpoint), default=0)
        return 0

    def _shrink_path(self) -> str:
        """Remembered for this stage's shapes on this hardware, whatever the data, so next week's run knows too."""
        plan, runtime = self._plan, self._plan.config.runtime
        shapes = plan.settings(self._probe) if self._probe else plan.settings(self._stage) | hardware.describe(runtime)
        digest = digest_json([self._stage.kind, shapes, runtime.micro_batch])
        return f"names/{plan.config.name}/memory/{digest[:24]}.json"

    def _remembered_shrink(self) -> int:
        if self._has_batches:
            with suppress(FileNotFoundError, ValueError, TypeError):
                return max(1, int(json.loads(self._plan.store.storage.read(self._shrink_path()))))
        return 1

    def _say(self, message: str) -> None:
        self._emit({"kind": "log", "message": message})
