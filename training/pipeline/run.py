"""One run of a plan. The flow calls `execute` for each stage, in order; nothing here knows about Prefect."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stagetune.training.pipeline.attempts import Attempts
from stagetune.training.pipeline.conclusion import conclude
from stagetune.training.pipeline.errors import InputError, explain
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.keys import Ingredients
from stagetune.training.pipeline.launch import Launcher
from stagetune.training.pipeline.observer import Observer
from stagetune.training.pipeline.outcome import INTERRUPTED, Outcome, RunResult
from stagetune.training.pipeline.plan import EVERY_TIME, PROBE_NOT_NEEDED, Plan
from stagetune.training.pipeline.redaction import redact, redact_all
from stagetune.training.pipeline.stage import PROMOTE, PRUNE, Stage
from stagetune.training.store.artifacts import Manifest
from stagetune.training.store.collector import collect, wait_for_collector
from stagetune.training.store.records import DamagedError
from stagetune.training.store.runs import RunRecord


class Run:
    def __init__(
        self, plan: Plan, launcher: Launcher, observers: Sequence[Observer] = (), force: Sequence[str] = ()
    ) -> None:
        self.plan = plan
        self.done: dict[str, Manifest] = {}
        self._launcher = launcher
        self.observers = list(observers)
        self._record = RunRecord()
        self._outcomes: dict[str, Outcome] = {}
        self._conclusion: dict[str, Any] = {}
        self._error: str | None = None
        self._warnings: list[str] = []
        self._force = set(plan.stages) if "all" in force else set(force)
        if unknown := sorted(self._force - set(self.graph)):
            fix = f"choose all, or from: {', '.join(plan.stages)}"
            raise InputError(f"this run has no stage {unknown[0]!r}", place="force", fix=fix)

    @property
    def graph(self) -> dict[str, list[str]]:
        """Each stage, in running order, with the ones it needs."""
        needs = {name: stage.needs for name, stage in self.plan.stages.items()}
        needed = {name for names in needs.values() for name in names}
        return needs | {PROMOTE: [name for name in needs if name not in needed], PRUNE: [PROMOTE]}

    @property
    def has_news(self) -> bool:
        """Whether any stage has done work, or the champion has changed."""
        ran = {name for name, outcome in self._outcomes.items() if outcome.status == "ran"}
        return bool(ran - {PROMOTE, PRUNE} or self._conclusion.get("promoted"))

    @contextmanager
    def active(self) -> Iterator[None]:
        """Surrounds all calls of `execute`. While it lasts, the collector leaves this run's artifacts alone."""
        with self.plan.store.leases.hold(self._record.lease):
            try:
                self._notify(lambda observer: observer.run_started(self.plan))
                yield
            except BaseException as error:
                self._error = redact(str(explain(error))) if isinstance(error, Exception) else INTERRUPTED
                raise
            finally:
                self._notify(lambda observer: observer.run_finished(self.result()))

    def execute(self, name: str) -> Outcome:
        started = time.monotonic()
        outcome = Outcome(name=name, status="failed", reason=INTERRUPTED)
        try:
            outcome = self._effect(name) if name in (PROMOTE, PRUNE) else self._produce(self.plan.stages[name])
            return outcome
        except Exception as raw:
            error = explain(raw)
            error.place = error.place or name
            outcome.reason = redact(error.cause)
            raise error from error.__cause__
        finally:
            outcome.seconds = round(time.monotonic() - started, 2)
            self._outcomes[name] = outcome
            self._notify(lambda observer: observer.stage_finished(outcome))

    def execute_all(self) -> None:
        with self.active():
            for name in self.graph:
                self.execute(name)

    def result(self) -> RunResult:
        unreached = {name: Outcome(name=name, status="skipped", reason="the run stopped") for name in self.graph}
        stages = list((unreached | self._outcomes).values())
        result = RunResult(name=self.plan.config.name, stages=stages, error=self._error, **self._conclusion)
        result.warnings = [*result.warnings, *self._warnings]
        return result

    def warn(self, message: str) -> None:
        """About this run alone, so it is in the result and not in the report."""
        self._warnings.append(redact(message))

    def folder(self, name: str) -> Path:
        """A finished stage's files, digests checked. If they are damaged, the stage is first run again."""
        try:
            return self.plan.store.artifacts.open(self.done[name])
        except DamagedError as error:
            self._emit(name, {"kind": "log", "message": f"{error.place} is damaged; running {name} again."})
            before = self.done[name].digest
            self.execute(name)
            if self.done[name].digest != before:  # as on a GPU, or with another layout
                self._refresh_dependants(name)
            return self.plan.store.artifacts.open(self.done[name])

    def pin(self, key: str) -> None:
        """Write, then look: the collector does the same the other way round, so one always sees the other."""
        self._record.keys.append(key)
        self.plan.runs.save(self._record)
        wait_for_collector(self.plan.store)

    def _refresh_dependants(self, name: str) -> None:
        for later in [later for later in self.done if name in self.plan.stages[later].inputs.values()]:
            self.execute(later)
            self._refresh_dependants(later)

    def _produce(self, stage: Stage) -> Outcome:
        if self.plan.is_skipped(stage):
            return Outcome(name=stage.name, status="skipped", reason=PROBE_NOT_NEEDED)
        forced = stage.name in self._force
        ingredients = self.plan.ingredients(stage, self.done)
        self.pin(ingredients.key)
        found = self.plan.assess(stage, ingredients)
        if found.manifest and not forced:
            return self._finish(stage, found.manifest, "cached", found.reason)

        for name in filter(self.done.__contains__, stage.needs):
            self.folder(name)
        if self.plan.ingredients(stage, self.done).key != ingredients.key:  # an input was rebuilt, and differs
            return self._produce(stage)
        self._force.discard(stage.name)
        return self._compute(stage, ingredients, forced)

    def _compute(self, stage: Stage, ingredients: Ingredients, forced: bool) -> Outcome:
        def emit(event: Event) -> None:
            self._emit(stage.name, event)

        waiting = {"kind": "log", "message": f"Another run is working on {stage.name}; waiting for it."}
        with self.plan.store.leases.hold(ingredients.key, lambda: emit(waiting)):
            found = self.plan.assess(stage, ingredients)
            if found.manifest and not forced:
                return self._finish(stage, found.manifest, "cached", "another run has just done it")
            reason = "forced" if forced else found.reason
            attempts = Attempts(self.plan, stage, ingredients, found.next_generation, emit)
            self._notify(lambda observer: observer.stage_started(stage.name, attempts.work, reason))
            manifest = attempts.until_done(self._launcher, self.done)
        outcome = self._finish(stage, manifest, "ran", reason)
        outcome.resumed_from_step = attempts.resumed_from_step
        return outcome

    def _finish(self, stage: Stage, manifest: Manifest, status: str, reason: str) -> Outcome:
        self.done[stage.name] = manifest
        self._record.stages[stage.name] = manifest.ref
        return self.plan.outcome(stage, manifest, status, reason)

    def _effect(self, name: str) -> Outcome:
        self._notify(lambda observer: observer.stage_started(name, name, EVERY_TIME))
        if name == PROMOTE:
            conclusion = conclude(self.plan, self.done, self.folder, self.pin)
            self._conclusion = conclusion.fields
            self._record.stages["report"] = conclusion.report
            return Outcome(name=name, status="ran", reason=EVERY_TIME, summary=conclusion.summary)
        self._record.finished = True
        self.plan.runs.save(self._record)
        freed = collect(self.plan.store, self.plan.config)
        return Outcome(name=name, status="ran", reason=EVERY_TIME, summary=freed.describe())

    def _emit(self, stage: str, event: Event) -> None:
        shown = redact_all(event) if "message" in event else event
        self._notify(lambda observer: observer.event(stage, shown))

    def _notify(self, call: Callable[[Observer], None]) -> None:
        for observer in self.observers:
            call(observer)
