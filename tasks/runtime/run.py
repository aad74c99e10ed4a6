"""A walk that does the work: it skips what is stored, computes the rest, and tells its observers."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from stagetune.tasks.runtime.journal import Journal
from stagetune.tasks.runtime.launch.attempts import Attempts
from stagetune.tasks.runtime.launch.job_process import warm_torchrun
from stagetune.tasks.runtime.walk import Artifact, Body, Effect, Preview, Walk
from stagetune.training.base.errors import InputError, StagetuneError, explain
from stagetune.training.base.redaction import redact, redact_all
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.launch import Launcher
from stagetune.training.pipeline.observer import Observer
from stagetune.training.pipeline.outcome import EVERY_TIME, INTERRUPTED, Outcome, RunResult, Status
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.recipe import Finished
from stagetune.training.pipeline.runs import RunRecord
from stagetune.training.pipeline.stage import CACHE_DATA, PROMOTE, PRUNE, VALIDATE, Stage
from stagetune.training.registry.collector import wait_for_collector
from stagetune.training.registry.gate import Decision
from stagetune.training.registry.incumbents import Incumbents, VersionLost
from stagetune.training.registry.name_clash import check_name_clash
from stagetune.training.report.page import REPORT_FILE
from stagetune.training.report.standings import Standings
from stagetune.training.store.artifacts import Manifest
from stagetune.training.store.checkpoints import work_folder
from stagetune.training.store.keys import CacheKey
from stagetune.training.store.records import DamagedError


class InputDamaged(Exception):
    """A stage found its input damaged. A second walk rebuilds it, or does without a version that was set aside."""


class Run(Walk):
    def __init__(
        self,
        plan: Plan,
        incumbents: Incumbents | None,
        launcher: Launcher,
        observers: Sequence[Observer] = (),
        force: Sequence[str] = (),
    ) -> None:
        super().__init__(plan, incumbents)
        self.observers = list(observers)
        self.done: dict[str, Manifest] = {}
        self.outline: list[str] = []  # the names of all its stages, in order, once it has started
        self.standings: Standings | None = None  # once the gate has decided
        self._launcher = launcher
        self._force = set(force)
        self._record = RunRecord()
        self._journal = Journal(plan.runs, self._record, lambda: self.outline)
        self._outcomes: dict[str, Outcome] = {}
        self._result = RunResult(name=plan.config.name, stages=[])
        self._warnings: list[str] = []
        self._mended: set[str] = set()

    def walk(self, body: Body) -> None:
        """While it lasts, the collector leaves this run's artifacts alone."""
        self._start(body)
        with self.plan.store.leases.hold(self._record.lease), warm_torchrun():
            try:
                parent = self.incumbents.parent.number if self.incumbents and self.incumbents.parent else None
                self._notify(lambda observer: observer.run_started(self.plan, parent))
                while True:
                    with suppress(InputDamaged):
                        body(self)
                        break
                    self.outline = self._preview(body)  # which rivals are scored may have changed
            except BaseException as error:
                self._result.error = redact(str(explain(error))) if isinstance(error, Exception) else INTERRUPTED
                raise
            finally:
                self._mark_stopped()
                self._notify(lambda observer: observer.run_finished(self.result()))

    def _preview(self, body: Body) -> list[str]:
        return [outcome.name for outcome in Preview(self.plan, self.incumbents).walk(body)]

    def _start(self, body: Body) -> None:
        outline = self._preview(body)
        if unknown := sorted(self._force - {"all", *outline}):
            fix = f"choose all, or from: {', '.join(name for name in outline if name not in (PROMOTE, PRUNE))}"
            raise InputError(f"this run has no stage {unknown[0]!r}", place="force", fix=fix)
        self.outline = outline
        self._force = set(outline) if "all" in self._force else self._force
        self.plan.commit()
        if self.incumbents:
            self.incumbents.commit()

    def _produce(self, stage: Stage, before: Artifact, probed: bool) -> Artifact:
        key = self.plan.key(stage, before.manifests)
        with self._step(stage.name, before):
            self.pin(key.digest)
            found = self.plan.assess(stage, key)
            if found.manifest is None or stage.name in self._force:
                self._compute(stage, key, before, probed)
            elif found.manifest != self.done.get(stage.name):  # on a second walk, the first one's outcome stands
                self._keep(stage, found.manifest, "cached", found.reason)
            incumbents = self.incumbents if stage.name == CACHE_DATA else None
            if incumbents and (warning := check_name_clash(self.plan, incumbents, self.done[stage.name])):
                self.warn(warning)
        return before.followed_by(self._outcomes[stage.name], self.done[stage.name])

    def _compute(self, stage: Stage, key: CacheKey, before: Artifact, probed: bool) -> None:
        def emit(event: Event) -> None:
            self._emit(stage.name, event)

        probe = self.stages.probe_batch_size if probed else None
        attempts = Attempts(self.plan, stage, key, before.manifests, probe, emit)
        forced = stage.name in self._force
        waiting = {"kind": "log", "message": f"Another run is working on {stage.name}; waiting for it."}
        with self.plan.store.leases.hold(key.digest, lambda: emit(waiting)):
            found = self.plan.assess(stage, key)
            if found.manifest and not forced:
                self._keep(stage, found.manifest, "cached", "another run has just done it")
                return
            reason, changes = ("forced", []) if forced else (found.reason, found.changes)
            work = work_folder(key.digest, found.next_generation)
            self._notify(lambda observer: observer.stage_started(stage.name, work, reason))
            if changes:
                emit({"kind": "changes", "changes": changes})
            manifest = attempts.until_done(self._launcher, found.next_generation)
        self._force.discard(stage.name)
        outcome = self._keep(stage, manifest, "ran", reason)
        outcome.resumed_from_step, outcome.changes = attempts.resumed_from_step, changes

    def _keep(self, stage: Stage, manifest: Manifest, status: Status, reason: str) -> Outcome:
        self.done[stage.name] = manifest
        self._record.stages[stage.name] = manifest.ref
        self._outcomes[stage.name] = self.plan.outcome(stage, manifest, status, reason)
        return self._outcomes[stage.name]

    def _skip(self, name: str, reason: str) -> Outcome:
        with self._step(name, Artifact({})):
            return self._outcomes.setdefault(name, Outcome(name=name, status="skipped", reason=reason))

    def every_time(self, name: str, effect: Effect, *upstream: Artifact) -> Artifact:
        before = Artifact.joining(*upstream)
        with self._step(name, before):
            self._notify(lambda observer: observer.stage_started(name, name, EVERY_TIME))
            self._outcomes[name] = Outcome(name=name, status="ran", reason=EVERY_TIME, summary=effect(self, before))
        return before.followed_by(self._outcomes[name])

    def then(self, effect: Callable[["Run", Artifact], None], done: Artifact) -> Artifact:
        assert done.outcome is not None
        with self._step(done.outcome.name, done):
            effect(self, done)
        return done

    @contextmanager
    def _step(self, name: str, before: Artifact) -> Iterator[None]:
        """Times the stage, records a failure, and shows the outcome if there is a new one."""
        started, earlier = time.monotonic(), self._outcomes.get(name)
        try:
            yield
        except Exception as raw:
            if isinstance(raw, DamagedError) and (damaged := self._damaged(before)):
                self._mended.add(damaged)
                self._emit(damaged, {"kind": "log", "message": f"{raw.place} is damaged; running {damaged} again."})
                raise InputDamaged(f"{damaged} has to be run again first") from None
            if isinstance(raw, VersionLost) and self.incumbents:
                self.warn(self.incumbents.set_aside(raw.number))
                self._take_incumbents()
                self._outcomes[name] = Outcome(name=name, status="skipped", reason=raw.cause)
                raise InputDamaged(raw.cause) from None
            error = explain(raw)
            error.place = error.place or name
            self._outcomes[name] = Outcome(name=name, status="failed", reason=redact(error.cause))
            raise error from error.__cause__
        except BaseException:
            self._outcomes[name] = Outcome(name=name, status="failed", reason=INTERRUPTED)
            raise
        finally:
            if (outcome := self._outcomes.get(name)) and outcome is not earlier:
                outcome.seconds = round(time.monotonic() - started, 2)
                self._notify(lambda observer: observer.stage_finished(outcome))

    def _damaged(self, before: Artifact) -> str | None:
        """A stage is mended once. If its new files are damaged too, the disk is at fault."""
        lookup = self.plan.store.artifacts.lookup
        suspects = ((name, manifest) for name, manifest in before.manifests.items() if name not in self._mended)
        return next((name for name, manifest in suspects if not lookup(manifest.ref.kind, manifest.key).manifest), None)

    def pin(self, key: str) -> None:
        """Write, then look: the collector does the same the other way round, so one always sees the other."""
        self._record.keys.append(key)
        self.plan.runs.save(self._record)
        wait_for_collector(self.plan.store)

    def finished(self, last: Artifact) -> Finished[Any]:
        return Finished(self.plan, self.stages, last.manifests)

    def keep_decision(self, decision: Decision) -> None:
        self._result.version, self._result.champion = decision.version, decision.champion
        self._result.promoted |= decision.promoted_now

    def keep_report(self, finished: Finished[Any], standings: Standings, report: Manifest) -> None:
        self._record.stages["report"] = report.ref
        self._result.model = str(finished.folder(self.stages.model))
        self._result.report = str(self.plan.store.artifacts.open(report) / REPORT_FILE)
        self._result.trained_until = standings.trained_until
        self._result.verdict = standings.verdict(self.recipe)
        self._result.metrics, self._result.rival = standings.metrics, standings.champion
        self._result.versus = {name: comparison.verdict for name, comparison in standings.comparisons.items()}
        self._result.seen = finished.notes[VALIDATE].get("seen")
        self._result.warnings = standings.warnings

    def mark_finished(self) -> None:
        """From here on the collector keeps what this run used, and not all that it may have needed."""
        self._record.finished = True
        self.plan.runs.save(self._record)

    def _mark_stopped(self) -> None:
        """Unfinished work is kept for a week from now, however long ago the run began."""
        if self._record.keys and not self._record.finished:
            self._record.stopped = time.time()
            with suppress(OSError, StagetuneError):  # then the collector does it
                self.plan.runs.save(self._record)

    def warn(self, message: str) -> None:
        """About this run alone, so it is in the result and not in the report."""
        if redact(message) not in self._warnings:
            self._warnings.append(redact(message))

    @property
    def has_news(self) -> bool:
        """Whether any stage has done work, or the champion has changed."""
        ran = {name for name, outcome in self._outcomes.items() if outcome.status == "ran"}
        return bool(ran - {PROMOTE, PRUNE}) or self._result.promoted

    def result(self) -> RunResult:
        unreached = {name: Outcome(name=name, status="skipped", reason="the run stopped") for name in self.outline}
        stages = list((unreached | self._outcomes).values())
        return self._result.model_copy(update={"stages": stages, "warnings": self._result.warnings + self._warnings})

    def document(self) -> dict[str, Any]:
        return self.result().document()

    def conclusion(self) -> str:
        """The gate's decision, or what the last stage did in a flow that has no gate."""
        last = self._outcomes.get(PROMOTE) or self.result().stages[-1]
        return last.summary or last.reason

    def _emit(self, stage: str, event: Event) -> None:
        shown = redact_all(event) if "message" in event else event
        self._notify(lambda observer: observer.event(stage, shown))

    def _notify(self, call: Callable[[Observer], None]) -> None:
        for observer in (*self.observers, self._journal):
            call(observer)
