"""What the pipeline promises whatever the model: reruns skip what is done, and a killed run ends
with the same bytes."""

import os
import shutil
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import _StageTask
from stagetune.tasks.runtime.run import Run
from stagetune.training.recipes import RECIPES
from tests.support.commands import imported_by
from tests.support.faults import killed_and_resumed
from tests.support.runs import EFFECTS, files_of, plan_of, ran, run_inline, stage

PROBE, PREDICTOR = "probe-batch-size", "finetune-predictor"


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in RECIPES])
def first_run(request, tmp_path_factory):
    package = type(RECIPES[request.param]).__module__.removeprefix("stagetune.training.").removesuffix(".recipe")
    case = import_module(f"tests.{package}.case").CASE
    config = case.write(tmp_path_factory.mktemp(package))
    result = run_inline(config)
    return SimpleNamespace(case=case, config=config, result=result, stages=ran(result))


@pytest.fixture
def config(first_run, tmp_path):
    """The first run's folder, store and all, moved to another place."""
    return shutil.copytree(first_run.config.parent, tmp_path / "moved") / first_run.config.name


def rerun(config, *overrides):
    """Returns the stages that ran, with their reasons, having checked that `plan` foresaw them."""
    planned = {outcome.name: outcome for outcome in plan_of(config, *overrides).preview()}
    result = run_inline(config, *overrides)
    assert all(outcome.reason for outcome in [*result.stages, *planned.values()])
    pending = [name for name, outcome in planned.items() if outcome.status == "pending" and name not in EFFECTS]
    assert set(ran(result)) <= set(pending)
    assert pending[:1] == ran(result)[:1]
    assert [planned[name].reason for name in pending[:1]] == [stage(result, name).reason for name in pending[:1]]
    return {name: stage(result, name).reason for name in ran(result)}


def test_touching_and_moving_files_reruns_nothing(config, monkeypatch, tmp_path):
    assert rerun(config) == {}
    for file in (config.parent / "data").iterdir():
        os.utime(file)
    assert rerun(config) == {}
    (config.parent / "data").rename(config.parent / "elsewhere")
    config.write_text(config.read_text().replace("data/", "elsewhere/").replace("path: data", "path: elsewhere"))
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "new"))
    assert rerun(config) == {}


def test_a_rerun_with_nothing_to_do_imports_no_torch_and_draws_nothing(config):
    run_inline(config)  # the first with a champion to meet
    assert not {"torch", "matplotlib"} & imported_by("run", config)


def test_the_learning_rate_reruns_the_predictor_and_what_follows(config, first_run):
    reasons = rerun(config, "predictor.learning_rate=2e-5")
    assert list(reasons) == first_run.stages[first_run.stages.index(PREDICTOR) :]
    assert reasons[PREDICTOR].startswith("predictor.learning_rate: ")
    assert reasons[PREDICTOR].endswith(" -> 2e-05")


def test_the_window_reruns_the_buckets_and_not_the_data(config, first_run):
    reasons = rerun(config, first_run.case.window_override)
    assert "cache-data" not in reasons
    assert reasons["build-buckets"].startswith(first_run.case.window_override.partition("=")[0])
    assert PREDICTOR in reasons


def test_one_edited_value_reruns_everything_that_reads_it(config, first_run):
    first_run.case.edit_data(config.parent)
    reasons = rerun(config)
    assert set(first_run.stages) <= set(reasons)
    assert reasons["cache-data"].endswith(" changed")


def test_runtime_settings_rerun_at_most_the_probe(config):
    assert rerun(config, "runtime.checkpoint_every=1", "runtime.micro_batch=2", "runtime.retries=0") == {}
    assert list(rerun(config, "runtime.memory_limit=9GB", "runtime.processes=2")) == [PROBE]


def test_a_deleted_artifact_is_rebuilt_alone_when_its_bytes_are_the_same(config, first_run):
    for name in first_run.stages:
        shutil.rmtree(next(outcome.path for outcome in plan_of(config).preview() if outcome.name == name))
        reasons = rerun(config)
        assert list(reasons) == [name]
        assert "missing" in reasons[name]


def test_a_deleted_artifact_takes_its_dependants_along_when_its_bytes_differ(config, first_run):
    shutil.rmtree(config.parent / ".stagetune/artifacts" / PREDICTOR)
    shutil.rmtree(config.parent / ".stagetune/work")
    reasons = rerun(config, "runtime.micro_batch=2")  # another layout draws other dropout
    assert list(reasons) == first_run.stages[first_run.stages.index(PREDICTOR) :]
    assert reasons[PREDICTOR] == "its artifact is missing"


def test_a_killed_run_resumes_and_ends_with_the_same_bytes(first_run, tmp_path):
    settings = ("runtime.checkpoint_every=3", "runtime.device=cpu", "precision=fp32")
    resumed = killed_and_resumed(first_run.case.write(tmp_path), PREDICTOR, 8, *settings)
    assert files_of(resumed, *first_run.stages) == files_of(first_run.result, *first_run.stages)
    assert Path(resumed.model, "stagetune.json").is_file()


def test_a_task_is_given_each_stage_that_it_reads(first_run, monkeypatch):
    """Directly, and not only through another, so that the flow and the UI's graph show what depends on what."""
    call, produce, given, unmet = _StageTask.__call__, Run.produce, set(), {}

    def calling(task, run, *inputs):
        given.clear()
        # A task that has nothing to do, such as a translator's calibrate, hands on its last input.
        given.update(
            it.outcome.name if it.outcome else [*it.manifests][-1] for it in inputs if isinstance(it, Artifact)
        )
        return call(task, run, *inputs)

    def producing(run, stage, *inputs, **named):
        if stage and not stage.needless:
            unmet[stage.name] = set(stage.needs) - given
        return produce(run, stage, *inputs, **named)

    monkeypatch.setattr(_StageTask, "__call__", calling)
    monkeypatch.setattr(Run, "produce", producing)
    plan_of(first_run.config).preview()
    assert unmet.keys() >= set(first_run.stages)
    assert not any(unmet.values()), unmet
