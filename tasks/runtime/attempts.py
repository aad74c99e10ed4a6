"""Gets one stage computed and published, retrying what is worth retrying."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stagetune.training.pipeline.errors import InputError, OutOfMemoryError, TransientError, explain
from stagetune.training.pipeline.hashing import digest_json
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.keys import CacheKey
from stagetune.training.pipeline.launch import Emit, JobSpec, Launcher
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.sources.resolver import changed_files
from stagetune.training.pipeline.sources.source import Source
from stagetune.training.pipeline.stage import PROBE, Stage
from stagetune.training.store.artifacts import Manifest
from stagetune.training.store.checkpoints import work_folder
from stagetune.training.store.storage import remove

_LONGEST_PAUSE = 30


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
        self._folders = {role: plan.store.artifacts.open(done[n]) for role, n in given.items() if isinstance(n, str)}
        self.resumed_from_step: int | None = None

    def until_done(self, launcher: Launcher, generation: int) -> Manifest:
        shrink = remembered = self._remembered_shrink()
        retries = 0
        while True:
            try:
                manifest = self._attempt(launcher, generation, shrink)
                break
            except Exception as raw:
                error = explain(raw)
                if isinstance(error, OutOfMemoryError) and self._probe:
                    shrink *= 2  # ends when the engine refuses to go below one sample
                    self._say("Out of memory; starting again from the newest checkpoint with half the micro-batch.")
                elif isinstance(error, TransientError) and retries < self._plan.config.runtime.retries:
                    retries += 1
                    self._say(f"{error.cause}; retry {retries} of {self._plan.config.runtime.retries}.")
                    time.sleep(min(2 ** (retries - 1) - 1, _LONGEST_PAUSE))
                else:
                    raise error from error.__cause__
        if shrink != remembered:
            self._plan.store.storage.write(self._shrink_path(), json.dumps(shrink).encode())
        return manifest

    def _attempt(self, launcher: Launcher, generation: int, shrink: int) -> Manifest:
        notes: dict[str, Any] = {}
        warnings: list[str] = []

        def collect(event: Event) -> None:
            if event["kind"] == "note":
                notes.update(event["facts"])
            elif event["kind"] == "warning" and event["message"] not in warnings:
                warnings.append(event["message"])
            elif event["kind"] == "resumed":
                self.resumed_from_step = event["step"]
            self._emit(event)

        spec = self._spec(generation, shrink)
        try:
            if self._stage.torchrun:
                launcher(spec, collect)
            else:
                spec.function()(spec.job(collect))
            self._check_data_held_still(spec)
        except BaseException:
            remove(spec.output)
            raise
        return self._plan.store.artifacts.publish(self._key, generation, spec.output, notes, warnings)

    def _check_data_held_still(self, spec: JobSpec) -> None:
        """Otherwise the new bytes would be stored under the old bytes' key, and served whenever those come back."""
        if changed := changed_files([file for files in spec.files.values() for file in files]):
            remove(spec.cache)
            fix = "run the same command again"
            raise InputError("it changed while it was being read", place=changed[0].name, fix=fix)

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
            output=plan.store.artifacts.begin(self._key),
        )

    def _shrink_path(self) -> str:
        """Remembered for this stage's shapes on this hardware, whatever the data, so next week's run knows too."""
        plan, runtime = self._plan, self._plan.config.runtime
        assert self._probe is not None
        shapes = plan.settings(self._probe)
        return (
            f"names/{plan.config.name}/memory/{digest_json([self._stage.kind, shapes, runtime.micro_batch])[:24]}.json"
        )

    def _remembered_shrink(self) -> int:
        if self._probe:
            with suppress(FileNotFoundError, ValueError, TypeError):
                return max(1, int(json.loads(self._plan.store.storage.read(self._shrink_path()))))
        return 1

    def _say(self, message: str) -> None:
        self._emit({"kind": "log", "message": message})
