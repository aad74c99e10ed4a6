import numpy as np
import pytest
import torch

from stagetune.training.engine.objective import Draw
from stagetune.training.forecasting.data.windows import TrainingData
from stagetune.training.forecasting.families.kronos.inputs import normalised
from stagetune.training.forecasting.families.kronos.model.files import load_tokenizer
from stagetune.training.forecasting.families.kronos.objective import PredictorObjective, token_losses
from stagetune.training.forecasting.model.family import Start
from tests.forecasting.data.support import DAYS, Built
from tests.forecasting.made_up import PARITY

CPU = torch.device("cpu")


@pytest.mark.parametrize("training", [True, False])
def test_a_bar_after_the_lookback_changes_nothing_before_it(tmp_path, training):
    changed = 27

    def jump(values):
        values[changed] *= 3

    def look(built):
        windows, tokenizer = built.windows("train"), load_tokenizer(PARITY)
        objective = PredictorObjective(TrainingData(windows, windows, CPU), Start(PARITY), tokenizer)
        model, draw = objective.build_model().train(training), Draw(windows.buckets[0], np.array([0]), 0, 0.0)
        bars, batch = normalised(windows.gather(draw.bucket, draw.ids), CPU).bars, objective.batch(draw)
        hidden = model(batch.tokens[:, :-1], batch.calendar[:, :-1])
        earlier = [bars, batch.tokens.coarse, batch.tokens.fine, model.coarse_head(hidden)]
        earlier += tokenizer.train(training).reconstruct(tokenizer.latent(bars))
        # Position i of these is about bar i + 1.
        about_next = [model.fine_logits(hidden, batch.tokens.coarse[:, 1:]), *token_losses(model, batch)]
        return [(t[0, :changed], t[0, changed:]) for t in earlier] + [
            (t[0, : changed - 1], t[0, changed - 1 :]) for t in about_next
        ]

    plain = look(Built(tmp_path / "plain", [DAYS], lookback=24, horizon=6))
    jumped = look(Built(tmp_path / "jumped", [DAYS], jump, lookback=24, horizon=6))
    for (before, after), (jumped_before, jumped_after) in zip(plain, jumped, strict=True):
        assert torch.equal(before, jumped_before)
        assert not torch.equal(after, jumped_after)


def test_the_loss_can_leave_out_the_lookback(tmp_path):
    windows = Built(tmp_path, [DAYS], lookback=24, horizon=6).windows("train")
    draw = Draw(windows.buckets[0], np.array([0, 5]), 0, 0.0)
    whole, horizon = (
        PredictorObjective(TrainingData(windows, windows, CPU, only), Start(PARITY), load_tokenizer(PARITY))
        for only in (False, True)
    )
    model = whole.build_model().eval()
    coarse, fine = token_losses(model, whole.batch(draw))
    loss = horizon.loss(model, horizon.batch(draw))
    assert (loss.weight, coarse.shape) == (2 * 7, (2, 30))
    torch.testing.assert_close(loss.total, (coarse + fine)[:, -7:].sum() / 2)
