"""Every model's step and forecast on a pretended GPU: no tensor on the wrong device, the CPU's results, few waits."""

from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import stagetune
from stagetune.training.engine import world
from stagetune.training.engine.learner import Learner, Tuning
from stagetune.training.engine.objective import Draw
from stagetune.training.engine.world import World
from stagetune.training.forecasting.families.kronos import inputs, objective
from stagetune.training.forecasting.families.kronos.model import blocks
from stagetune.training.text.translation.model import Recurrent
from tests.forecasting.case import CASE as FORECASTING
from tests.forecasting.families.chronos.conftest import bolt, chronos2  # noqa: F401
from tests.forecasting.made_up import walk
from tests.recipes.gradients import switch_off_dropout
from tests.support.pretend_gpu import GPU, DeviceMistake, pretend_gpu
from tests.support.runs import launch_inline, run_inline
from tests.text.causal_lm.case import CASE as CAUSAL_LM
from tests.text.grapher.case import CASE as GRAPHER
from tests.text.translation.case import CASE as TRANSLATION

CASES = {"causal-lm": CAUSAL_LM, "translation": TRANSLATION, "grapher": GRAPHER}
WAITS = {"kronos": 1, "bolt": 7, "chronos2": 1, "causal-lm": 2, "translation": 2, "grapher": 5}
"""The most in a step of one micro-batch. Those of Bolt and the language model are transformers' own, but for one."""

pytestmark = pytest.mark.xdist_group("devices")


@pytest.fixture(scope="module")
def trained(request, tmp_path_factory):
    """By name: a model's folder, and its stages' specs."""

    @cache
    def train(name):
        case, specs = CASES.get(name, FORECASTING), {}
        overrides = ["predictor.steps=2"]
        if case is FORECASTING:
            overrides += ["calibrate.blend=false", "tokenizer.steps=2"]
        if name in ("bolt", "chronos2"):
            overrides += [f"predictor.init={request.getfixturevalue(name)}", "predictor.fresh=false"]

        def launcher(spec, emit):
            specs[spec.stage] = spec
            launch_inline(spec, emit)

        result = run_inline(case.write(tmp_path_factory.mktemp(name)), *overrides, launcher=launcher)
        return SimpleNamespace(case=case, specs=specs, model=Path(result.model))

    return train


def steps(run, device, waits=(), micro_batch=5):
    """By section: the second step's metrics, the held-out sums after it, and its waits."""
    place, found = World(device, "bf16" if device == GPU else "fp32"), {}
    torch.manual_seed(0)
    for section, (goal, _) in run.case.objectives(run.specs["probe-batch-size"].job(print), place).items():
        learner = Learner(goal, place, 0, Tuning())
        for module in learner.model.modules():
            switch_off_dropout(module)
        for seed in range(2):
            before = len(waits)
            draw = Draw(max(goal.buckets, key=lambda bucket: bucket.size), np.arange(5), seed, progress=0.9)
            learner.update(result := learner.gradient(draw, micro_batch, lambda: (False, True)), 1.0)
        waited = waits[before:]
        with torch.no_grad():
            held_out = goal.evaluate(learner.model.eval(), goal.held_out[0], np.arange(1))
        found[section] = SimpleNamespace(numbers={**held_out, **result.metrics}, waits=waited)
    return found


def steps_on_the_gpu(run, **options):
    with pretend_gpu() as waits:
        return steps(run, GPU, waits, **options)


def predict(run, device):
    with pytest.MonkeyPatch.context() as patch:
        for module in (
            "forecasting.predicting.forecaster",
            "text.causal_lm.predict",
            "text.translation.predict",
            "text.grapher.extraction.extractor",
        ):
            patch.setattr(f"stagetune.training.{module}.resolve_device", lambda _: device)
        model = stagetune.load(run.model)
    if run.case is FORECASTING:
        return model.predict(walk(40, seed=3), paths=4)
    options = {"greedy": True} if run.case is CAUSAL_LM else {}
    return model.predict(
        ["Ada works in Paris .", "One"], **options | ({} if run.case is GRAPHER else {"max_new_tokens": 4})
    )


@pytest.mark.parametrize("name", WAITS)
def test_a_step_gives_the_cpus_numbers_and_seldom_waits(trained, name):
    expected = steps(trained(name), torch.device("cpu"))
    for section, step in steps_on_the_gpu(trained(name)).items():
        assert step.numbers == pytest.approx(expected[section].numbers, rel=1e-3)
        assert 1 <= len(step.waits) <= WAITS[name], step.waits


def test_kronos_waits_once_however_many_micro_batches_it_takes(trained):
    assert [len(step.waits) for step in steps_on_the_gpu(trained("kronos"), micro_batch=2).values()] == [1, 1]


@pytest.mark.parametrize("name", WAITS)
def test_a_prediction_is_the_cpus(trained, name):
    expected = predict(trained(name), torch.device("cpu"))
    with pretend_gpu() as waits:
        found = predict(trained(name), GPU)
    assert waits
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4)
    else:
        assert found == expected


def test_each_batch_is_made_before_the_last_step_is_waited_for_and_the_model_is_the_same(
    trained, tmp_path, monkeypatch
):
    spec, batch = trained("kronos").specs["finetune-predictor"], objective.PredictorObjective.batch

    def train(prefetches):
        order, output = [], tmp_path / str(prefetches)
        output.mkdir()
        monkeypatch.setattr(objective.PredictorObjective, "prefetches", prefetches)
        monkeypatch.setattr(
            objective.PredictorObjective, "batch", lambda *given: order.append("batch") or batch(*given)
        )
        job = spec.model_copy(update={"output": output, "work": f"work/{prefetches}"}).job(
            lambda event: order.append(event["kind"])
        )
        with pretend_gpu():
            spec.function()(job, World(GPU))
        return [kind for kind in order if kind in ("batch", "step")], (output / "model.safetensors").read_bytes()

    (early, model), (late, expected) = train(True), train(False)
    assert early == ["batch", "batch", "step", "batch", "step"]
    assert late == ["batch", "step", "batch", "step"]
    assert model == expected


def left_on_the_cpu(tensor, device):
    return tensor


@pytest.mark.parametrize("module", [inputs, objective, blocks], ids=["bars", "random numbers", "rotary tables"])
def test_a_planted_tensor_on_the_cpu_is_caught(trained, monkeypatch, module):
    run = trained("kronos")
    monkeypatch.setattr(blocks, "rotary_angles", blocks.rotary_angles.__wrapped__)
    monkeypatch.setattr(module, "to_device", left_on_the_cpu)
    with pytest.raises(DeviceMistake, match="on the GPU and on the CPU"):
        steps_on_the_gpu(run)


def test_a_planted_lstm_under_autocast_is_caught(trained, monkeypatch):
    run = trained("translation")
    monkeypatch.setattr(Recurrent, "forward", lambda self, *given: self.lstm(*given))
    with pytest.raises(DeviceMistake, match="LSTM in fp16"):
        steps_on_the_gpu(run)


@pytest.mark.parametrize(
    ("code", "count"),
    [
        (lambda x: world.to_device(torch.ones(3), GPU) * x + torch.tensor(2.0), 0),
        (lambda x: torch.ones(3).to(GPU, non_blocking=True), 1),
        (lambda x: x.new_tensor([1.0]), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x[[0, 1]], 1),
        (lambda x: bool(x.any()) and x.sum().item() and x.tolist(), 3),
    ],
    ids=["pinned", "not pinned", "from a list", "a mask", "a list of indices", "reading"],
)
def test_planted_waits_are_counted(code, count):
    with pretend_gpu() as waits:
        code(torch.ones(3, device=GPU))
    assert len(waits) == count
