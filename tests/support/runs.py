"""Whole runs inside the test's own process: the real pipeline and trainer, without torchrun's start-up time."""

from stagetune.training.engine.world import World, resolve_precision
from stagetune.training.pipeline.config.loading import load_config
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.run import Run
from stagetune.training.recipes import RECIPES
from tests.support.toy import TOY

EFFECTS = ("promote", "prune-checkpoints")


class _WithToy(dict):
    def __missing__(self, name):
        return RECIPES[name]

    def __iter__(self):
        return iter([*RECIPES, "toy"])

    def values(self):
        return RECIPES.values()


ALL_RECIPES = _WithToy(toy=TOY)


def launch_inline(spec, emit):
    job, world = spec.job(emit), World()
    # `auto` stays fp32, so that expected values hold on every CPU.
    precision = getattr(job.config, "precision", "auto")
    world.precision = "fp32" if precision == "auto" else resolve_precision(precision, world.device)
    spec.function()(job, world)


def plan_of(config, *overrides, committed=False):
    return Plan(*load_config(ALL_RECIPES, config, overrides), committed=committed)


def run_inline(config, *overrides, force=(), observers=(), launcher=launch_inline):
    """Returns a RunResult."""
    run = Run(plan_of(config, *overrides, committed=True), launcher, observers, force)
    run.execute_all()
    return run.result()


def stage(result, name):
    return next(outcome for outcome in result.stages if outcome.name == name)


def ran(result):
    """The stages that did work, apart from the two that run every time."""
    return [outcome.name for outcome in result.stages if outcome.status == "ran" and outcome.name not in EFFECTS]
