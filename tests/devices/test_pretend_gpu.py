"""Every model's step and forecast on a pretended GPU: no tensor on the wrong device, the CPU's results, few waits."""

import pytest
import torch

from stagetune.training.engine import world
from stagetune.training.engine.world import World
from stagetune.training.forecasting.families.kronos import inputs, objective
from stagetune.training.forecasting.families.kronos.model import blocks
from stagetune.training.text.translation.model import Recurrent
from tests.devices.every_model import WAITS, assert_same_prediction, head_losses, predict, steps, with_every_weight
from tests.devices.pretend_gpu import GPU, DeviceMistake, pretend_gpu

pytestmark = pytest.mark.xdist_group("devices")


def steps_on_the_gpu(run, **options):
    with pretend_gpu() as waits:
        return steps(run, World(GPU, "bf16"), waits, **options)


@pytest.mark.parametrize("name", WAITS)
def test_a_step_gives_the_cpus_numbers_and_seldom_waits(trained, name):
    expected = steps(trained(name), World())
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
    assert_same_prediction(found, expected)


def test_the_heads_stage_gives_the_cpus_losses(trained, tmp_path):
    expected = head_losses(trained("kronos"), World(), tmp_path / "cpu")
    with pretend_gpu():
        found = head_losses(trained("kronos"), World(GPU, "bf16"), tmp_path / "gpu")
    assert expected
    assert found == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["kronos", "chronos2"])
def test_the_whole_ladder_serves_the_cpus_forecast(trained, name, tmp_path):
    run = with_every_weight(trained(name), tmp_path / "model")
    with pretend_gpu():
        found = predict(run, GPU)
    assert_same_prediction(found, predict(run, torch.device("cpu")))


def test_each_batch_is_made_before_the_last_step_is_waited_for_and_the_model_is_the_same(
    trained, tmp_path, monkeypatch
):
    spec, batch = trained("kronos").specs["finetune-predictor"], objective.PredictorObjective.batch

    def train(prefetches):
        order, output = [], tmp_path / str(prefetches)
        output.mkdir()
        monkeypatch.setattr(objective.PredictorObjective, "prefetches", prefetches)
        monkeypatch.setattr(objective.PredictorObjective, "batch", lambda *given: order.append("made") or batch(*given))
        job = spec.model_copy(update={"output": output, "work": f"work/{prefetches}"}).job(
            lambda event: order.append(event["kind"])
        )
        with pretend_gpu():
            spec.function()(job, World(GPU))
        return [kind for kind in order if kind in ("made", "step")], (output / "model.safetensors").read_bytes()

    (early, model), (late, expected) = train(True), train(False)
    assert early == ["made", "made", "step", "made", "step"]
    assert late == ["made", "step", "made", "step"]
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
