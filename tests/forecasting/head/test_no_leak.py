"""A forecast rests on the last 1,001 bars of each symbol up to its origin, and on nothing else."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from stagetune.training.forecasting.data.clock import Clock
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.model.targets import TARGETS
from tests.forecasting.head.support import from_rows, scrambled, series_of
from tests.forecasting.made_up import market

BARS, ORIGIN = 1400, 1300
TOKYO, NEW_YORK = Clock("Asia/Tokyo"), Clock("America/New_York")


def hourly(clocks=(None, None, None)):
    """Each has a bar at the same instants."""
    series = [series_of(symbol, frame) for symbol, frame in market(3, BARS).items()]
    return [
        replace(own, times=clock.from_utc(own.times), clock=clock) if clock else own
        for own, clock in zip(series, clocks, strict=True)
    ]


def daily(symbol="DAILY", seed=1, clock=None):
    """Its bar at ORIGIN is stamped with the midnight that starts the day of the hourly origin."""
    last = pd.Timestamp(hourly()[0].times[ORIGIN]).normalize() + pd.Timedelta(days=BARS - 1 - ORIGIN)
    frame = market(1, BARS, seed)["S0"].assign(timestamp=pd.date_range(end=last, periods=BARS))
    return series_of(symbol, frame, clock)


def late_volume():
    first, *others = hourly()
    first.values[: ORIGIN + 1, 4] = 0
    return [first, *others]


PANELS = {
    "one clock": hourly,
    "three zones": lambda: hourly((TOKYO, NEW_YORK, Clock("UTC"))),
    "daily": lambda: [daily(f"D{seed}", seed) for seed in range(3)],
    "volume that starts later": late_volume,
}


@pytest.fixture(scope="module")
def forecasts(small_run):
    """Every rung's quantiles of every target, as [rung and target, quantile, origin, step]."""
    ladder = scrambled(small_run[1].model)

    def forecast(histories):
        rungs = ladder.statistical, ladder.head, ladder.backbone
        return np.array([rung.forecast(histories).quantiles[each] for rung in rungs for each in TARGETS.values()])

    return forecast


def changed(series, rows):
    values = series.values.copy()
    values[rows, :4] *= 1.05
    values[rows, 4] = 3 * values[rows, 4] + 500
    return replace(series, values=values)


@pytest.mark.parametrize("panel", PANELS)
def test_no_later_bar_of_any_symbol_reaches_a_forecast_although_later_origins_share_its_batch(forecasts, panel):
    rows, series = np.array([30, ORIGIN, ORIGIN + 1, BARS - 5]), PANELS[panel]()
    later = [changed(own, slice(ORIGIN + 1, None)) for own in series]
    before, after = (forecasts(from_rows(each, rows, each)) for each in (series, later))
    is_early = np.tile(rows <= ORIGIN, len(series))
    np.testing.assert_allclose(before[:, :, is_early], after[:, :, is_early], rtol=1e-11)
    assert (before != after).any((1, 3))[:, ~is_early].all()


@pytest.mark.parametrize("panel", ["one clock", "three zones"])
def test_the_head_reads_the_others_bars_at_the_very_instant_of_the_origin(forecasts, panel):
    first, *others = PANELS[panel]()
    moved = [changed(own, slice(ORIGIN, None)) for own in others]
    before, after = (forecasts(from_rows([first], np.array([ORIGIN]), [first, *each])) for each in (others, moved))
    assert (before != after).any((1, 2, 3)).tolist() == [False] * 3 + [True] * 6


@pytest.mark.parametrize("panel", PANELS)
def test_the_last_1001_bars_suffice(forecasts, panel):
    series = PANELS[panel]()
    whole, cut = from_rows(series, np.array([ORIGIN]), series), [own[ORIGIN - 1000 : ORIGIN + 1] for own in series]
    np.testing.assert_allclose(forecasts(Histories.at_ends(cut, whole.future, cut)), forecasts(whole), rtol=1e-4)


def test_a_daily_bar_is_no_company_for_the_hours_of_its_day(forecasts):
    series = hourly()
    rows = np.flatnonzero(series[0].times == daily().times[ORIGIN])
    np.testing.assert_array_equal(*(forecasts(from_rows(series, rows, series + more)) for more in ([], [daily()])))


@pytest.mark.parametrize("clocks", [(TOKYO, NEW_YORK), (None, None)], ids=["zones are known", "zones are not"])
def test_tokyos_close_is_not_forecast_from_new_yorks_of_the_same_date(forecasts, clocks):
    """New York closes 15 hours later, and Tokyo follows it: that would be skill which nobody could trade on."""
    tokyo, new_york = daily("TOKYO", 1, clocks[0]), daily("NEW YORK", 2, clocks[1])
    before, after, day_before = (
        forecasts(from_rows([tokyo], np.array([ORIGIN]), [tokyo, other]))
        for other in (new_york, *(changed(new_york, slice(first, None)) for first in (ORIGIN, ORIGIN - 1)))
    )
    np.testing.assert_array_equal(before, after)
    assert (before != day_before).any()
