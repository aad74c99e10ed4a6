"""A run produces stages: it skips what is stored, and computes the rest. A dry run only asks the store."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.journal import Journal
from stagetune.tasks.runtime.launch.attempts import Attempts
from stagetune.tasks.runtime.launch.launcher import launch
from stagetune.training.base.errors import explain
from stagetune.training.pipeline.launch import Launcher
from stagetune.training.pipeline.outcome import EVERY_TIME, INTERRUPTED, Outcome, Status
from stagetune.training.pipeline.stage import Stage
from stagetune.training.registry.incumbents import Incumbents, VersionLost
from stagetune.training.store.artifacts import Manifest
from stagetune.training.store.checkpoints import work_folder
from stagetune.training.store.keys import CacheKey
from stagetune.training.store.records import DamagedError


class InputDamaged(Exception):
    """A stage found its input damaged. A second pass rebuilds it, or does without a version that was set aside."""


class Run:
    """One pass through a flow's body. Without `incumbents` it can train and score, and never touches the registry."""

    def __init__(
        self,
        journal: Journal,
        incumbents: Incumbents | None,
        launcher: Launcher = launch,
        force: set[str] | None = None,
        label: str = "",
        in_flow_run: bool = False,
    ) -> None:
        self.journal, self.incumbents = journal, incumbents
        self.plan, self.recipe, self.config = journal.plan, journal.plan.recipe, journal.plan.config
        self.stages = self.plan.stages(
            incumbents.model_of(incumbents.parent) if incumbents and incumbents.parent else None
        )
        self.label, self.in_flow_run = label, in_flow_run
        self._launcher = launcher
        self._force = force or set()  # shared between passes, so that a stage is forced once

    def produce(self, stage: Stage | None, *inputs: Artifact | None, micro_batch: Artifact | None = None) -> Artifact:
        """The stage's artifact, from the store if it is there. `micro_batch` stays out of its key."""
        before = Artifact.joining(*inputs, micro_batch)
        if stage is None or stage.needless:
            return self.skip(stage, stage.needless, before) if stage else before
        return self._produce(stage, before, probed=micro_batch is not None)

    def skip(self, stage: Stage, reason: str, before: Artifact) -> Artifact:
        with self.step(stage.name, before):
            skipped = Outcome(name=stage.name, status="skipped", reason=reason)
            return before.followed_by(self.journal.outcomes.setdefault(stage.name, skipped))

    @contextmanager
    def uncached(self, name: str, before: Artifact) -> Iterator[Outcome]:
        """The block is a stage that the store cannot answer for, such as the gate. It may set the summary."""
        with self.step(name, before):
            self.journal.stage_started(name, name, EVERY_TIME)
            yield (outcome := Outcome(name=name, status="ran", reason=EVERY_TIME))
            self.journal.outcomes[name] = outcome

    @contextmanager
    def step(self, name: str, before: Artifact) -> Iterator[None]:
        """The block is part of this stage: it is timed, its failure is the stage's, and a new outcome is shown."""
        journal, outcomes = self.journal, self.journal.outcomes
        started, earlier = time.monotonic(), outcomes.get(name)
        try:
            yield
        except Exception as raw:
            if isinstance(raw, DamagedError) and (damaged := self._damaged(before)):
                journal.rebuilt.add(damaged)
                journal.event(damaged, {"kind": "log", "message": f"{raw.place} is damaged; running {damaged} again."})
                raise InputDamaged(f"{damaged} has to be run again first") from None
            if isinstance(raw, VersionLost) and self.incumbents:
                journal.warn(self.incumbents.set_aside(raw.number))
                outcomes[name] = Outcome(name=name, status="skipped", reason=raw.cause)
                raise InputDamaged(raw.cause) from None
            error = explain(raw)
            error.place = error.place or name
            outcomes[name] = Outcome(name=name, status="failed", reason=error.cause)
            raise error from error.__cause__
        except BaseException:
            outcomes[name] = Outcome(name=name, status="failed", reason=INTERRUPTED)
            raise
        finally:
            if (outcome := outcomes.get(name)) and outcome is not earlier:
                outcome.seconds = round(time.monotonic() - started, 2)
                journal.stage_finished(outcome)

    def _produce(self, stage: Stage, before: Artifact, probed: bool) -> Artifact:
        key, journal = self.plan.key(stage, before.manifests), self.journal
        with self.step(stage.name, before):
            journal.pin(key.digest)
            found = self.plan.assess(stage, key)
            if found.manifest is None or stage.name in self._force:
                self._compute(stage, key, before, probed)
            elif found.manifest != journal.done.get(stage.name):  # on a second pass, the first one's outcome stands
                self._keep(stage, found.manifest, "cached", found.reason)
        return before.followed_by(journal.outcomes[stage.name], journal.done[stage.name])

    def _compute(self, stage: Stage, key: CacheKey, before: Artifact, probed: bool) -> None:
        emit = partial(self.journal.event, stage.name)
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
            self.journal.stage_started(stage.name, work_folder(key.digest, found.next_generation), reason)
            if changes:
                emit({"kind": "changes", "changes": changes})
            manifest = attempts.until_done(self._launcher, found.next_generation)
        self._force.discard(stage.name)
        outcome = self._keep(stage, manifest, "ran", reason)
        outcome.resumed_from_step, outcome.changes = attempts.resumed_from_step, changes

    def _keep(self, stage: Stage, manifest: Manifest, status: Status, reason: str) -> Outcome:
        self.journal.keep(stage.name, manifest)
        outcome = self.journal.outcomes[stage.name] = self.plan.outcome(stage, manifest, status, reason)
        return outcome

    def _damaged(self, before: Artifact) -> str | None:
        """A stage is rebuilt once. If its new files are damaged too, the disk is at fault."""
        lookup = self.plan.store.artifacts.lookup
        suspects = ((name, it) for name, it in before.manifests.items() if name not in self.journal.rebuilt)
        return next((name for name, manifest in suspects if not lookup(manifest.ref.kind, manifest.key).manifest), None)


class DryRun(Run):
    """What a run would do now. It writes nothing, and has only two statuses: cached and pending."""

    def pending(self, name: str) -> Outcome:
        """In place of an `uncached` stage."""
        return self._note(Outcome(name=name, status="pending", reason=EVERY_TIME))

    def skip(self, stage: Stage, reason: str, before: Artifact) -> Artifact:
        return before.followed_by(self._note(Outcome(name=stage.name, status="cached", reason=f"not needed: {reason}")))

    def _produce(self, stage: Stage, before: Artifact, probed: bool) -> Artifact:
        if waiting := [name for name in stage.needs if name not in before.manifests]:
            reason = self.plan.why_pending(stage, waiting[-1])
            return before.followed_by(self._note(Outcome(name=stage.name, status="pending", reason=reason)))
        key = self.plan.key(stage, before.manifests)
        found = self.plan.assess(stage, key)
        if found.manifest:
            return before.followed_by(self._keep(stage, found.manifest, "cached", found.reason), found.manifest)
        outcome = Outcome(name=stage.name, status="pending", reason=found.reason, key=key.digest, changes=found.changes)
        return before.followed_by(self._note(outcome))

    def _note(self, outcome: Outcome) -> Outcome:
        self.journal.outcomes[outcome.name] = outcome
        return outcome
