import numpy as np
import pytest
import torch
from torch.nn import functional as F

from stagetune.training.engine.objective import Draw
from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Job
from stagetune.training.text.translation.config import PredictorSettings
from stagetune.training.text.translation.demo import sentences
from stagetune.training.text.translation.objective import Batch, TranslationObjective, target_logits
from stagetune.training.text.translation.tokenizer import BOS, PAD
from tests.text.translation.case import write_pairs
from tests.text.translation.stages import prepare


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objective")
    write_pairs(folder / "pairs.tsv", sentences(100))
    done = prepare(folder, data={"path": "pairs.tsv"})

    def build(**settings):
        config = done.config.model_copy(update={"predictor": PredictorSettings(width=16, dropout=0, **settings)})
        objective = TranslationObjective(Job(config, folder, folder, done.folders, {"init": "small"}), World())
        torch.manual_seed(0)
        return objective, objective.build_model()

    return build


def draw(objective, ids, progress=1.0):
    return objective.batch(Draw(objective.buckets[0], np.array(ids), seed=5, progress=progress))


def test_the_loss_is_a_sum_over_real_tokens(build):
    objective, model = build(teacher_forcing=0.5)
    batch = draw(objective, range(6))
    together = objective.loss(model, batch)
    assert together.weight == (batch.target != PAD).sum() < batch.target.numel()
    torch.testing.assert_close(together.total, sum(objective.loss(model, draw(objective, [n])).total for n in range(6)))


def test_label_smoothing_is_for_training_only(build):
    (plain, model), (smooth, _) = build(label_smoothing=0), build(label_smoothing=0.5)
    bucket, ids = plain.held_out[0], np.arange(2)
    assert plain.evaluate(model, bucket, ids) == smooth.evaluate(model, bucket, ids)
    assert plain.loss(model, draw(plain, [0])).total != smooth.loss(model, draw(smooth, [0])).total


@pytest.mark.parametrize(("progress", "share"), [(0, 0), (0.5, 0.3), (1, 0.6)])
def test_teacher_forcing_falls_with_progress(build, progress, share):
    objective, _ = build(teacher_forcing=0.4)
    assert draw(objective, range(60), progress).own.float().mean() == pytest.approx(share, abs=0.05)


def test_own_guesses_give_what_a_step_by_step_decoder_gives(build):
    objective, model = build(teacher_forcing=0.5)
    batch = draw(objective, range(4))
    memory, states, steps = model.encode(batch.source), None, []
    previous = torch.full((4,), BOS)
    for position, own in enumerate(F.pad(batch.own[:, 1:], (0, 1)).T):
        features, states = model.decode(previous[:, None], memory, states)
        steps.append(model.logits(features))
        previous = torch.where(own, steps[-1][:, 0].argmax(-1), batch.target[:, position])
    logits, _ = target_logits(model, batch)
    torch.testing.assert_close(logits, torch.cat(steps, 1)[batch.target != PAD], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(logits, target_logits(model, Batch(batch.source, batch.target))[0], atol=0.01)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_reaches_every_weight(build, precision):
    objective, model = build(teacher_forcing=0.5)
    with World(precision=precision).autocast():
        loss = objective.loss(model, draw(objective, range(3)))
    loss.total.backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in model.parameters())
