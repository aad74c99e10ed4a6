"""What the flow's body does for those who execute it."""

from dataclasses import replace
from pathlib import Path

import pytest
from prefect import Task

import stagetune
from stagetune.flows import sequential_finetune as flow
from stagetune.tasks.runtime.driver import RunDriver
from stagetune.training.recipes import load_plan
from stagetune.training.registry.registry import Registry
from tests.support.runs import launch_inline, ran, run_inline, run_of, stage
from tests.support.toy import RECIPE as TOY
from tests.support.toy import write_rows


def test_each_stage_is_a_task_of_its_own_name(toy):
    tasks = {task.name for task in vars(flow).values() if isinstance(task, Task)}
    run_inline(toy)
    assert {stage["name"] for stage in stagetune.plan(toy)["stages"]} < tasks


def test_training_and_scoring_leave_the_registry_alone(toy, monkeypatch):
    def train_and_score(run):
        data, buckets, _, model = flow.train(run)
        flow.validate(run, data, buckets, model)

    with monkeypatch.context() as patch:
        patch.delattr(Registry, "__init__")
        run = RunDriver(load_plan(toy), None, launch_inline)
        run.execute(train_and_score)
    assert ran(run.result()) == ["cache-data", "probe-batch-size", "finetune-predictor", "validate"]
    assert not list(toy.parent.glob(".stagetune/names/*/events"))
    assert ran(run_inline(toy)) == []


def test_planning_writes_nothing(toy, monkeypatch):
    def files():
        return {path: path.stat().st_mtime_ns for path in toy.parent.rglob("*")}

    monkeypatch.setattr("stagetune.training.sources.listing._CLOCK_TICK", -1)  # so that digests could be kept
    run_inline(toy)
    write_rows(toy.parent, 450)
    before = files()
    assert stagetune.plan(toy, ["warm_start=true"])["stages"][0]["status"] == "pending"
    assert files() == before


def test_the_json_lists_the_report_only_when_it_fails(toy, monkeypatch):
    run = run_of(toy)
    with monkeypatch.context() as patch:
        patch.setattr("stagetune.tasks.report.publish_report", lambda *_: 1 / 0)
        with pytest.raises(stagetune.StagetuneError, match="report: ZeroDivisionError"):
            run.execute(flow.pipeline)
    failed = run.result()
    assert [(it.name, it.status) for it in failed.stages[-3:]] == [
        ("promote", "ran"),
        ("report", "failed"),
        ("prune-checkpoints", "skipped"),
    ]
    assert (failed.version, failed.promoted, failed.report) == (1, True, None)

    planned, done = stagetune.plan(toy)["stages"], run_inline(toy)
    assert [it["name"] for it in planned] == [it.name for it in done.stages]
    assert [it.name for it in done.stages[-2:]] == ["promote", "prune-checkpoints"]
    assert Path(done.report).is_file()


def test_a_config_may_need_neither_the_probe_nor_the_predictor(toy, monkeypatch):
    whole, start = TOY.stages, run_inline(toy).model

    def only_calibrating(*arguments):
        stages = whole(*arguments)
        return replace(
            stages,
            probe_batch_size=replace(stages.probe_batch_size, needless="no network"),
            finetune_predictor=replace(stages.finetune_predictor, needless="no network"),
            calibrate=replace(stages.initial, name="calibrate"),
            initial=None,
            validate=replace(stages.validate, inputs={**stages.validate.inputs, "model": "calibrate"}),
        )

    monkeypatch.setattr(TOY, "stages", only_calibrating)
    result = run_inline(toy, "name=untrained", f"predictor.init={start}")
    assert (stage(result, "calibrate").status, result.promoted) == ("ran", True)
    assert stage(result, "probe-batch-size").status == stage(result, "finetune-predictor").status == "skipped"
