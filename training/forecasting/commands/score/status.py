"""Which forecasts can be scored yet. A forecast is a symbol and an origin, and counts once all its steps are in."""

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.ledger.recording import PAIR
from stagetune.training.forecasting.commands.score.breaks import any_between, those_between, without_bad_prints
from stagetune.training.forecasting.commands.score.corrections import corrections
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.timetable import usual_step
from stagetune.training.forecasting.model.volatility import Volatility
from stagetune.training.forecasting.scoring.outcomes import with_outcomes

LEFT_OUT = {
    "pending": "still waiting for bars",
    "delisted": "of a symbol whose bars stopped first, which may flatter the rest",
    "seen": "from before the last bar that the model was pretrained, trained or calibrated on",
    "unmatched": "with a symbol or an origin that is not among the config's bars",
    "other_size": "for bars of another size than the config's",
    "bad_print": "with a bad print at the origin or at a step; `stagetune inspect` names those bars",
    "corrected": "from a close that has since been corrected",
    "across_jump": "across a jump that may be a split or a real move; say which with data.jumps",
    "unscorable": "without a return: a close nearby is at or below zero, or never moved",
}
_LATE = np.timedelta64(7, "D")  # a symbol that is behind by less may only be waiting for its file
_OTHER_SIZE = 1.4
_MOST_FITTED_STEPS = 100
_NEVER = np.datetime64("NaT", "us")


class Arrivals:
    def __init__(self, table: pd.DataFrame, bars: CachedBars, lookback: int) -> None:
        """Of rows with the same symbol, origin and step, the first counts."""
        table = table[~repeated] if (repeated := table.duplicated([*PAIR, "step"])).any() else table
        self._smooth, self._lookback = without_bad_prints(bars), lookback
        table = table if "expected" in table else table.assign(expected=table.get("timestamp", _NEVER))
        table = with_outcomes(table, self._smooth, lookback, None)
        forecasts, forecast_of = _forecasts(table)
        forecasts = _located(forecasts, bars)
        forecasts = forecasts.join(corrections(forecasts, bars)).fillna({"correction": 1, "assumed": False})
        forecasts["status"] = _status(forecasts, bars)

        self.forecasts = forecasts
        """A row for each: its `status`, which is `scored` or one of LEFT_OUT, and what `corrections` gives."""

        self.counts = {name: int((forecasts["status"] == name).sum()) for name in ("scored", *LEFT_OUT)}

        rows, steps = forecasts.loc[forecasts["status"] == "across_jump", ["row", "steps"]].to_numpy(np.int64).T
        self.jumps = those_between(bars.jumps, rows + 1, rows + steps)
        """The rows of the bars at which the jumps land that keep forecasts from being scored."""

        if "basis" in forecasts:  # elsewhere a wrong last close might be there to handicap the baselines
            table["outcome"] *= forecasts["correction"].where(forecasts["basis"].notna(), 1).to_numpy()[forecast_of]
        is_scored = (forecasts["status"] == "scored").to_numpy()[forecast_of]
        self.table = table if is_scored.all() else table[is_scored]
        """The rows that can be scored, with outcomes."""

    def with_volatility(self) -> pd.DataFrame:
        """`table`, which must have rows, beside a volatility model fitted on the bars up to its first origin."""
        steps, first = min(_MOST_FITTED_STEPS, int(self.table["step"].max())), self.table["origin"].min()
        volatility = Volatility.fit(self._smooth, steps, until=first.to_pydatetime())
        return with_outcomes(self.table, self._smooth, self._lookback, volatility).assign(outcome=self.table["outcome"])


def newest_times(bars: CachedBars) -> np.ndarray:
    """The times of the symbol that has the newest bar, to count bars by."""
    leader = int(np.argmax(bars.times[bars.offsets[1:] - 1]))
    return bars.times[bars.offsets[leader] : bars.offsets[leader + 1]]


def _forecasts(table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each, by symbol and origin, and the place among them of each of the table's rows."""
    forecast_of = table.groupby(PAIR, observed=True).ngroup().to_numpy()
    order = np.lexsort([table["step"].to_numpy(), forecast_of])
    starts = np.flatnonzero(np.diff(forecast_of[order], prepend=-1))
    firsts, lasts = order[starts], order[np.roll(starts, -1) - 1]
    steps, origins, expected = (table[name].to_numpy() for name in ("step", "origin", "expected"))

    def any_step(is_so: object) -> np.ndarray:
        return np.logical_or.reduceat(np.broadcast_to(np.asarray(is_so), len(table))[order], starts)

    # Without steps between them, two expected times say nothing of the size of a bar.
    gaps = np.diff(expected[order], prepend=_NEVER) / np.diff(steps[order], prepend=0).clip(1)
    gaps[starts] = np.timedelta64("NaT", "us")
    forecasts = table.filter([*PAIR, "last_close", "trailing_volatility", "basis", "revision", "flags"]).iloc[firsts]
    return forecasts.reset_index(drop=True).assign(
        steps=steps[lasts],
        seen=any_step(table.get("seen", False)),
        waits=any_step(table["timestamp"].isna()),
        unscorable=any_step(table["outcome"].isna() | (table["last_close"] <= 0)),
        first_gap=(expected[firsts] - origins[firsts]) / steps[firsts],
        later_gap=np.fmin.reduceat(gaps, starts),
        early_by=expected[lasts] - table["timestamp"].to_numpy()[lasts],
    ), forecast_of


def _located(forecasts: pd.DataFrame, bars: CachedBars) -> pd.DataFrame:
    """With the origin's `row` among the bars or -1, its symbol's `first` row, and what only that symbol's bars tell."""
    rows, firsts = np.full((2, len(forecasts)), -1)
    waiting, is_other_size = np.full(len(forecasts), "unmatched", object), np.zeros(len(forecasts), bool)
    origins, steps = forecasts["origin"].to_numpy("datetime64[us]"), forecasts["steps"].to_numpy()
    first_gaps, later_gaps, early_by = (forecasts[name].to_numpy() for name in ("first_gap", "later_gap", "early_by"))
    numbers, calendar = {symbol: number for number, symbol in enumerate(bars.symbols)}, newest_times(bars)
    for symbol, own in forecasts.groupby("symbol", observed=True).indices.items():
        if (number := numbers.get(symbol)) is None:
            continue
        times = np.asarray(bars.times[bars.offsets[number] : bars.offsets[number + 1]])
        places = np.searchsorted(times, origins[own]).clip(max=len(times) - 1)
        is_bar = times[places] == origins[own]
        rows[own[is_bar]], firsts[own] = bars.offsets[number] + places[is_bar], bars.offsets[number]

        missed = len(calendar) - np.searchsorted(calendar, times[-1], side="right")
        reasons = np.where((missed > steps[own]) & (calendar[-1] - times[-1] > _LATE), "delisted", "pending")
        waiting[own] = np.where(is_bar | (origins[own] > times[-1]), reasons, "unmatched")
        if len(known := times[: places.max() + 1]) > 1:
            # One or two steps may all be nights or holidays, so their bars must also have come sooner than expected.
            usual, shortest = usual_step(known), np.fmin(first_gaps[own], later_gaps[own])
            came_early = np.where(np.isnat(early_by[own]), steps[own] > 2, early_by[own] >= usual)
            is_finer = (later_gaps[own] > 0 * usual) & (_OTHER_SIZE * later_gaps[own] < np.diff(times).min())
            is_other_size[own] = is_finer | ((shortest > _OTHER_SIZE * usual) & came_early)
    return forecasts.assign(row=rows, first=firsts, waiting=waiting, other_size=is_other_size)


def _status(forecasts: pd.DataFrame, bars: CachedBars) -> np.ndarray:
    """A small correction, as of a provisional close, leaves a forecast to be scored at the prices that it named."""
    origins, ends = forecasts["row"].to_numpy(), (forecasts["row"] + forecasts["steps"]).to_numpy()
    reasons = [
        (forecasts["seen"], "seen"),
        (forecasts["other_size"], "other_size"),
        (forecasts["waits"], forecasts["waiting"]),
        (any_between(bars.bad_prints, origins, ends), "bad_print"),
        ((forecasts["correction"] - 1).abs() > forecasts["trailing_volatility"], "corrected"),
        (any_between(bars.jumps, origins + 1, ends), "across_jump"),
        (forecasts["unscorable"], "unscorable"),
    ]
    return np.select([applies for applies, _ in reasons], [status for _, status in reasons], "scored")
