"""Whole runs inside the test's own process: the real pipeline and trainer, without torchrun's start-up time."""

from pathlib import Path

import pytest

from stagetune.flows.sequential_finetune import pipeline
from stagetune.tasks.runtime.driver import RunDriver
from stagetune.tasks.runtime.journal import Journal, Observer
from stagetune.tasks.runtime.run import DryRun
from stagetune.training.engine.world import World, resolve_precision
from stagetune.training.pipeline.loading import load_config
from stagetune.training.pipeline.plan import Plan
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.incumbents import Incumbents

EFFECTS = ("promote", "prune-checkpoints")


def launch_inline(spec, emit):
    job, world = spec.job(emit), World()
    # `auto` stays fp32, so that expected values hold on every CPU.
    precision = getattr(job.config, "precision", "auto")
    world.precision = "fp32" if precision == "auto" else resolve_precision(precision, world.device)
    spec.function()(job, world)


class Planned(Plan):
    """A plan, with what a run would meet and do."""

    def __init__(self, recipe, config, file=None):
        super().__init__(recipe, config)
        self.incumbents = Incumbents(self, file)
        self.registry, self.champion = self.incumbents.registry, self.incumbents.champion
        self.dry_run = DryRun(Journal(self), self.incumbents)

    def preview(self):
        pipeline(self.dry_run)
        return self.dry_run.journal.result().stages


def plan_of(config, *overrides, committed=False):
    plan = Planned(*load_config(RECIPES, config, overrides), config)
    if committed:
        plan.commit()
    return plan


def run_of(config, *overrides, force=(), observers=(), launcher=launch_inline):
    plan = plan_of(config, *overrides)
    return RunDriver(plan, plan.incumbents, launcher, observers, force)


def run_inline(config, *overrides, **options):
    """Returns a RunResult."""
    run = run_of(config, *overrides, **options)
    run.execute(pipeline)
    return run.result()


def stage(result, name):
    return next(outcome for outcome in result.stages if outcome.name == name)


def ran(result):
    """The stages that did work, apart from the two that run every time."""
    return [outcome.name for outcome in result.stages if outcome.status == "ran" and outcome.name not in EFFECTS]


def files_of(result, *names):
    """The bytes of these stages' outputs, without the timings in their logs."""
    folders = {name: Path(stage(result, name).path) for name in names}
    files = [(name, file) for name, folder in folders.items() for file in sorted(folder.rglob("*")) if file.is_file()]
    return {
        f"{name}/{file.relative_to(folders[name])}": file.read_bytes()
        for name, file in files
        if "_log" not in file.parts
    }


class Recorder(Observer):
    """Keeps a run's events, and can act on one."""

    def __init__(self, on_event=lambda stage, event: None):
        self.events = []
        self._on_event = on_event

    def event(self, stage, event):
        self.events.append(event)
        self._on_event(stage, event)

    def of_kind(self, kind):
        return [event for event in self.events if event["kind"] == kind]


class Interruption(BaseException):
    pass


def interrupted_at(step, config, *overrides):
    """Runs until that step of the predictor has been taken."""

    def interrupt(stage, event):
        if stage == "finetune-predictor" and event["kind"] == "step" and event["step"] == step:
            raise Interruption

    with pytest.raises(Interruption):
        run_inline(config, *overrides, observers=[Recorder(interrupt)])


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)
