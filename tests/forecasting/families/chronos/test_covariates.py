"""Chronos-2 reads the covariates that have effects, and Bolt has no use for them."""

from pathlib import Path

import numpy as np
import torch

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.folder import Ladder, Model
from stagetune.training.forecasting.reading.covariates.read import with_covariates
from stagetune.training.forecasting.reading.read import load_bars, units_of
from stagetune.training.forecasting.reading.settings import Reading
from tests.forecasting.covariates.support import BARS, EXTRA, HORIZON, warned, write
from tests.support.runs import plan_of, run_inline

COLUMNS = {"past": ["warning"], "known": ["event"], "at_close": ["warning"]}
HALF = np.random.default_rng(4).random(len(EXTRA)) < 0.5  # so that both columns help
GIVEN = warned(EXTRA).assign(event=EXTRA["event"].where(HALF, 0))
ORIGIN = 700


def test_chronos_2_reads_known_values_ahead_and_past_ones_up_to_the_origin(tmp_path, chronos2, bolt):
    predictor = {"init": str(chronos2), "fresh": True, "steps": 2, "batch_size": 4}
    config = write(tmp_path, COLUMNS, extra=GIVEN, predictor=predictor, validate={"origins": 20})
    reads = [
        plan_of(config, f"predictor.init={init}").stages(None).finetune_predictor.needs for init in (chronos2, bolt)
    ]
    assert ["choose-covariates" in needs for needs in reads] == [True, False]
    result = run_inline(config, "runtime.micro_batch=4")
    forecaster, bars = Ladder(Model.load(Path(result.model), torch.device("cpu"))).own, load_bars(BARS)

    def forecast(name, row):
        changed = GIVEN.assign(**{name: GIVEN[name].mask(GIVEN.index == row, 1 - GIVEN[name].round())})
        series = with_covariates(bars, [units_of(changed)], Reading(covariates=COLUMNS))["S0"]
        made = forecaster.forecast(Histories.within(series, np.array([ORIGIN]), HORIZON))
        return np.stack(list(made.quantiles.values()))

    untouched = forecast("event", -1)
    for name, last in {"warning": ORIGIN, "event": ORIGIN + HORIZON}.items():
        assert (forecast(name, last) != untouched).any((1, 2, 3)).all()
        np.testing.assert_array_equal(forecast(name, last + 1), untouched)
