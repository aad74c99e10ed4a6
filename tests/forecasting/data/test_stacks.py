"""Series that are worked on together do not touch each other."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import PRICES, VOLUME
from stagetune.training.forecasting.head.inputs import Reader
from stagetune.training.forecasting.model.statistical import Statistical
from tests.forecasting.made_up import cached, walk


def test_a_symbol_in_a_stack_gets_what_it_gets_alone(tmp_path):
    frames = {f"S{number}": walk(150, seed=number) for number in range(5)}
    frames["S1"]["volume"] *= 1 + 9 * (frames["S1"]["timestamp"].dt.day_of_week == 0)
    frames["S1"]["timestamp"] += pd.Timedelta(hours=9)  # so that it has seasons of its own
    bars = cached(tmp_path, frames)
    reader = Reader(Statistical.fit(bars, ["close", "range", "volume"], 3, datetime(2030, 1, 1)), 20, [], None)
    series = list(bars)
    for place, rows, columns, factor in ((2, slice(60), VOLUME, 0), (3, 70, PRICES, -1), (0, ..., VOLUME, 1e15)):
        values = np.array(series[place].values)
        values[rows, columns] *= factor
        series[place] = replace(series[place], values=values)

    def numbers(histories):
        quantiles, inputs = reader.statistical.forecast(histories).quantiles, reader.inputs(histories)
        return [*(each.swapaxes(0, 1) for each in quantiles.values()), inputs.own, inputs.ahead]

    parts = [Histories.within(own, np.array([3, 80, 140]), 3) for own in series]
    together = Histories.joining(parts)
    assert [len(stack.symbols) for stack in together.stacks(1000)] == [5]
    for ours, *alone in zip(numbers(together), *map(numbers, parts), strict=True):
        np.testing.assert_allclose(ours, np.concatenate(alone), rtol=1e-9)
