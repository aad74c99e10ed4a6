"""Every kind of model on three real ranks, and short of memory."""

import json
import shutil
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import stagetune
from stagetune.tasks.runtime.launch.launcher import launch
from stagetune.training.engine.world import World
from stagetune.training.recipes import RECIPES
from tests.forecasting.families.chronos.conftest import bolt, chronos2  # noqa: F401
from tests.forecasting.made_up import walk, write_data
from tests.recipes.ranks import SCORING, SPLITS, gradients
from tests.support.charts import blank_charts
from tests.support.runs import launch_inline, run_inline, stage
from tests.support.toy import write_toy
from tests.text.causal_lm.chats import ANSWER, questions, turns, write_records

pytestmark = pytest.mark.xdist_group("every-model")

PACKAGES = {
    name: type(recipe).__module__.removeprefix("stagetune.training.").removesuffix(".recipe")
    for name, recipe in RECIPES.items()
}
LORA = "predictor.lora.rank=2"
MODELS = {
    **{name: (package, []) for name, package in PACKAGES.items()},
    "bolt": ("forecasting", ["predictor.init={bolt}", "predictor.fresh=false"]),
    "chronos2": ("forecasting", ["predictor.init={chronos2}", "predictor.fresh=false", LORA]),
    "causal-lm-lora": ("text.causal_lm", [LORA]),
    "chat": ("text.causal_lm", ["data.path={chats}", "data.weights=null", "data.context=64", "validate.answers=6"]),
    "own": (None, []),
}
SHORT = ["predictor.steps=2", "predictor.batch_size=7", "predictor.validate_every=2", "precision=fp32"]
SHORTER = {
    "forecasting": [
        *("tokenizer.steps=2", "tokenizer.batch_size=7", "head.steps=2", "head.batch_size=7"),
        *("validate.origins=12", "data.split.validation=0.04"),
    ],
    "text.translation": ["validate.pairs=6"],
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, bolt, chronos2):  # noqa: F811
    """By model: a run in one process, and the specs of its stages under torchrun."""
    chats = tmp_path_factory.mktemp("chats") / "chats.jsonl"
    write_records(chats, ({"messages": turns(question, ANSWER)} for question in questions(60)))

    def run(name, package, overrides):
        folder, specs = tmp_path_factory.mktemp(name), {}
        config = import_module(f"tests.{package}.case").CASE.write(folder) if package else write_toy(folder)
        overrides = [
            *SHORT,
            *SHORTER.get(package, []),
            *(it.format(bolt=bolt, chronos2=chronos2, chats=chats) for it in overrides),
        ]

        def launcher(spec, emit):
            specs[spec.stage] = spec
            launch_inline(spec, emit)

        result = run_inline(config, *overrides, launcher=launcher)
        return SimpleNamespace(package=package, config=config, overrides=overrides, specs=specs, result=result)

    with blank_charts():
        yield {name: run(name, *model) for name, model in MODELS.items()}


@pytest.fixture(scope="module")
def on_ranks(runs, tmp_path_factory):
    """The folder that they wrote to."""
    folder = tmp_path_factory.mktemp("ranks")
    models = {
        name: (run.package, {stage: spec.model_dump(mode="json") for stage, spec in run.specs.items()})
        for name, run in runs.items()
    }
    (folder / "models.json").write_text(json.dumps(models))
    update = {"entry": "tests.recipes.ranks:every_model", "digests": {"folder": str(folder)}}
    spec = runs["own"].specs["finetune-predictor"].model_copy(update=update, deep=True)
    spec.config["runtime"] |= {"processes": 3, "device": "cpu", "stall_timeout": "2m"}
    launch(spec, print)
    return folder


def files(folder):
    found = [file for file in Path(folder).rglob("*") if file.is_file() and "_log" not in file.parts]
    assert found
    return {file.relative_to(folder): file.read_bytes() for file in found}


@pytest.mark.parametrize("name", MODELS)
def test_ranks_and_micro_batches_do_not_change_the_gradient(runs, on_ranks, name):
    run = runs[name]
    splits = [(5, 2), *{(samples, samples) for samples, _ in SPLITS}]
    alone = gradients(run.package, run.specs["probe-batch-size"].job(print), World(), splits)
    for found in (alone, *(torch.load(on_ranks / f"{name}-{rank}.pt") for rank in range(3))):
        assert found
        for (section, samples, _, step), (loss, gradient) in found.items():
            whole_loss, whole_gradient = alone[section, samples, samples, step]
            assert loss == pytest.approx(whole_loss, rel=1e-4)
            assert (gradient - whole_gradient).norm() < 1e-4 * whole_gradient.norm()


@pytest.mark.parametrize("name", MODELS)
def test_ranks_with_uneven_shares_resume_to_the_same_bytes(runs, on_ranks, name):
    for training in (it for it in runs[name].specs if it.startswith("finetune")):
        assert files(on_ranks / name / "resumed" / training) == files(on_ranks / name / training)


def test_ranks_train_the_head_of_one_process(runs, on_ranks):
    folders = on_ranks / "forecast/finetune-head", stage(runs["forecast"].result, "finetune-head").path
    ours, theirs = (load_file(Path(folder, "model.safetensors")) for folder in folders)
    assert theirs["steps.output.weight"].any()  # so it is not the start that was kept
    for name in (name for name in theirs if not name.startswith("view")):  # that branch has dropout
        assert (ours[name] - theirs[name]).norm() <= 1e-3 * theirs[name].norm()


SCORED_ON_RANKS = [name for name in MODELS if name != "own"]


def scoring_stages(run):
    return [name for name in run.specs if name in SCORING]


@pytest.mark.parametrize("name", SCORED_ON_RANKS)
def test_ranks_calibrate_and_validate_to_the_bytes_of_one_process(runs, on_ranks, name):
    for scoring in scoring_stages(runs[name]):
        assert files(on_ranks / name / scoring) == files(stage(runs[name].result, scoring).path)


def with_room_for(samples, stages, tried):
    """A launcher under which those stages run out of memory on a larger batch."""
    share_out = World.map

    def cramped(world, function, batches, *rest):
        if any(len(batch[1] if isinstance(batch, tuple) else batch) > samples for batch in batches):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return share_out(world, function, batches, *rest)

    def launcher(spec, emit):
        with pytest.MonkeyPatch.context() as patch:
            if spec.stage in stages:
                tried.append((spec.stage, spec.micro_batch_shrink))
                patch.setattr(World, "map", cramped)
            launch_inline(spec, emit)

    return launcher


def rerun(run, folder, *overrides, **options):
    """In a copy of its folder, unless `folder` is one already."""
    if not (folder / run.config.name).exists():
        shutil.copytree(run.config.parent, folder, dirs_exist_ok=True)
    return run_inline(folder / run.config.name, *run.overrides, *overrides, **options)


@pytest.mark.parametrize("name", [*PACKAGES, "chat"])
def test_scoring_takes_less_when_out_of_memory(runs, tmp_path, name):
    run, tried = runs[name], []
    stages = scoring_stages(run)
    cramped = rerun(run, tmp_path, force=stages, launcher=with_room_for(2, stages, tried))
    assert cramped.metrics["model"] == pytest.approx(run.result.metrics["model"], rel=1e-4)
    assert stages == [name for name, shrink in tried if shrink == 2]


def test_later_runs_remember_what_scoring_had_room_for(runs, tmp_path):
    first, second = [], []
    for tried in (first, second):
        rerun(runs["grapher"], tmp_path, force=["validate"], launcher=with_room_for(2, ["validate"], tried))
    assert second == first[-1:] != first


def test_scoring_gives_up_at_one_sample(runs, tmp_path):
    tried = []
    with pytest.raises(stagetune.StagetuneError, match=r"validate: out of memory.*even with one sample"):
        rerun(runs["grapher"], tmp_path, force=["validate"], launcher=with_room_for(0, ["validate"], tried))
    assert 1 < len(tried) < 10


@pytest.mark.parametrize("needed", [4, 1000])
def test_a_users_own_validate_is_retried_with_less_but_not_for_ever(toy, monkeypatch, needed):
    from examples.regression import recipe

    def validate(job, real=recipe.validate):
        tried.append(job.micro_batch_shrink)
        if job.micro_batch_shrink < needed:
            raise MemoryError
        real(job)

    tried = []
    monkeypatch.setattr(recipe, "validate", validate)
    if needed == 4:
        assert run_inline(toy, *SHORT).promoted
    else:
        with pytest.raises(stagetune.StagetuneError, match="validate: out of memory"):
            run_inline(toy, *SHORT)
    assert tried == [1, 2, 4, 8, 16][: 3 if needed == 4 else 5]


def test_a_refits_calibration_takes_less_although_its_training_cannot(runs, tmp_path):
    run, served, tried = runs["forecast"], [], []
    shutil.copytree(run.config.parent, tmp_path, dirs_exist_ok=True)
    alone = ("name=alone", "calibrate.blend=false", "promote.confidence=1")  # only a served backbone is refitted
    twin = rerun(run, tmp_path, *alone).model
    write_data(tmp_path, {"AAA": walk(320, seed=1, end="2025-01-28")})
    assert not rerun(run, tmp_path, *alone).promoted
    settings = (*alone, "promote.refit=true", "runtime.micro_batch=1")
    for launcher in (launch_inline, with_room_for(2, ["refit"], tried)):
        refit = stage(rerun(run, tmp_path, *settings, force=["refit"], launcher=launcher), "refit")
        assert "calibration renewed" in refit.summary
        served.append(Path(refit.path, "predictor/model.safetensors").read_bytes())
    assert len(tried) > 2
    assert served[0] == served[1] != Path(twin, "predictor/model.safetensors").read_bytes()
