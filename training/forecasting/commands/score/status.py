"""Which forecasts can be scored yet. A forecast is a symbol and an origin, and counts once all its steps are in."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.ledger.snapshots import (
    ROUNDING,
    SNAPSHOT,
    correction_of,
    snapshots_at,
    unpacked,
    volume_factor_of,
)
from stagetune.training.forecasting.commands.tables import PAIR
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.jumps import SPLIT_JUMP, leaps
from stagetune.training.forecasting.data.series import Floats, Rows, Series
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.data.timetable import usual_step
from stagetune.training.forecasting.model.targets import VOLUME_TARGET
from stagetune.training.forecasting.scoring.outcomes import quantile_columns_of, with_outcomes

LEFT_OUT = (
    "pending",
    "delisted",
    "seen",
    "unmatched",
    "other_size",
    "bad_print",
    "corrected",
    "across_jump",
    "unscorable",
)
_LATE = np.timedelta64(7, "D")  # a symbol that is behind by less may only be waiting for its file
_OTHER_SIZE = 1.4
_AFTER_A_LEAP = r"\b(?:split|spike)\b"  # among a row's flags
_DIVIDENDS = 1.1
_VOLUMES = list(quantile_columns_of(VOLUME_TARGET).values())
_NEVER = np.datetime64("NaT", "us")


class Statuses:
    def __init__(self, table: pd.DataFrame, bars: Bars, lookback: int) -> None:
        """Of rows with the same symbol, origin and step, the first counts."""
        table = table[~repeated] if (repeated := table.duplicated([*PAIR, "step"])).any() else table
        table = table if "expected" in table else table.assign(expected=table.get("timestamp", _NEVER))
        table = with_outcomes(table, Bars(own.without_bad_prints() for own, _ in bars.rows_of(table)), lookback)
        forecasts, forecast_of = _forecasts(table)
        forecasts = _located(forecasts, bars)
        forecasts = forecasts.join(_corrections(forecasts, bars)).fillna({"correction": 1, "assumed": False})
        forecasts["status"] = _status(forecasts)
        if volumes := list(table.filter(_VOLUMES)):
            forecasts["volume_factor"] = _volume_factors(forecasts, bars, lookback)
            table[volumes] = table[volumes].mul(forecasts["volume_factor"].to_numpy()[forecast_of], axis=0)

        self.forecasts = forecasts
        """A row for each: its `status`, which is `scored` or one of LEFT_OUT, and what `_corrections` gives.

        Where volumes were forecast, also its `volume_factor`.
        """

        self.jumps = list(_jumps_inside(forecasts[forecasts["status"] == "across_jump"], bars))
        """Those that keep forecasts from being scored."""

        if SNAPSHOT in forecasts:  # elsewhere a wrong last close might be there to handicap the baselines
            table["outcome"] *= forecasts["correction"].where(forecasts[SNAPSHOT].notna(), 1).to_numpy()[forecast_of]
        is_scored = (forecasts["status"] == "scored").to_numpy()[forecast_of]
        self.table = table if is_scored.all() else table[is_scored]
        """The rows that can be scored, with outcomes, and with their volumes on today's scale."""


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
    kept = [
        *PAIR,
        "last_close",
        "volume_q50",
        "trailing_volatility",
        SNAPSHOT,
        "provisional",
        "flags",
        "entry",
        "version",
    ]
    forecasts = table.filter(kept).iloc[firsts]
    return forecasts.reset_index(drop=True).assign(
        steps=steps[lasts],
        seen=any_step(table.get("seen", False)),
        waits=any_step(table["timestamp"].isna()),
        unscorable=any_step(table["outcome"].isna() | (table["last_close"] <= 0)),
        first_gap=(expected[firsts] - origins[firsts]) / steps[firsts],
        later_gap=np.fmin.reduceat(gaps, starts),
        early_by=expected[lasts] - table["timestamp"].to_numpy()[lasts],
    ), forecast_of


def _located(forecasts: pd.DataFrame, bars: Bars) -> pd.DataFrame:
    """With the origin's `row` in its series or -1, today's `close` there, and what else only that series tells."""
    rows, closes = np.full(len(forecasts), -1), np.full(len(forecasts), np.nan)
    waiting = np.full(len(forecasts), "unmatched", object)
    is_other_size, has_bad_print, has_jump = np.zeros((3, len(forecasts)), bool)
    origins, steps = forecasts["origin"].to_numpy("datetime64[us]"), forecasts["steps"].to_numpy()
    first_gaps, later_gaps, early_by = (forecasts[name].to_numpy() for name in ("first_gap", "later_gap", "early_by"))
    calendar = bars.newest.times
    for series, own in bars.rows_of(forecasts):
        times, at = series.times, series.rows_at(origins[own])
        rows[own], closes[own] = at, series.closes_at(at)
        has_bad_print[own] = _any_between(series.breaks.bad_prints, at, at + steps[own])
        has_jump[own] = _any_between(series.breaks.jumps, at + 1, at + steps[own])

        reasons = np.where(bars_behind(series, calendar) > steps[own], "delisted", "pending")
        waiting[own] = np.where((at >= 0) | (origins[own] > times[-1]), reasons, "unmatched")
        if len(known := times[: np.searchsorted(times, origins[own].max()) + 1]) > 1:
            # One or two steps may all be nights or holidays, so their bars must also have come sooner than expected.
            usual, shortest = usual_step(known), np.fmin(first_gaps[own], later_gaps[own])
            came_early = np.where(np.isnat(early_by[own]), steps[own] > 2, early_by[own] >= usual)
            is_finer = (later_gaps[own] > 0 * usual) & (_OTHER_SIZE * later_gaps[own] < np.diff(times).min())
            is_other_size[own] = is_finer | ((shortest > _OTHER_SIZE * usual) & came_early)
    return forecasts.assign(
        row=rows, close=closes, waiting=waiting, other_size=is_other_size, bad_print=has_bad_print, jump=has_jump
    )


def bars_behind(series: Series, calendar: Times) -> int:
    """How many of the calendar's bars it has missed at its end, if it is more than just late."""
    last = series.times[-1]
    return len(calendar) - int(np.searchsorted(calendar, last, "right")) if calendar[-1] - last > _LATE else 0


def _corrections(forecasts: pd.DataFrame, bars: Bars) -> pd.DataFrame:
    """Which forecasts start from a close that has since been corrected. They are in order of symbol and origin.

    `correction` is as `correction_of` has it. `assumed` is true where a last close is far from its bar's, and nothing
    shows why: it is then taken as restated.

    Without a snapshot, the neighbouring forecasts tell. A restatement reaches all earlier origins, so a factor that is
    out of line with both the one before and the one after is a correction.
    """
    forecasts = forecasts[(forecasts["row"] >= 0) & (forecasts["last_close"] > 0)]
    factors = (forecasts["close"] / forecasts["last_close"]).where(lambda factor: factor > 0)
    by_symbol = factors.groupby(forecasts["symbol"], observed=True)
    before, after = by_symbol.shift(), by_symbol.shift(-1).fillna(1)
    in_line = factors.clip(np.minimum(before, after), np.maximum(before, after))

    # The first has nothing before it, but its flags may say that its bars had a leap of about that size.
    is_first = before.isna()
    is_flagged = forecasts["flags"].str.contains(_AFTER_A_LEAP) if "flags" in forecasts else False
    in_line = in_line.mask(is_first, after.where(is_flagged & leaps(factors, after, SPLIT_JUMP), factors))
    correction = factors / in_line
    correction = correction.where((correction - 1).abs() > ROUNDING, 1)
    assumed = is_first & (correction == 1) & leaps(factors, after, _DIVIDENDS)

    if SNAPSHOT in forecasts and (known := forecasts[SNAPSHOT].notna()).any():
        correction[known], assumed[known] = correction_of(*_then_and_now(forecasts[known], bars)), False
    return pd.DataFrame({"correction": correction, "assumed": assumed})


def _volume_factors(forecasts: pd.DataFrame, bars: Bars, lookback: int) -> Floats:
    """What brings each forecast's volumes to today's scale, as `volume_factor_of` has it.

    Without a snapshot, only the last close shows a split, and not every vendor restates volumes with the prices. They
    are taken as restated if that brings the symbol's medians closer to the volumes before their origins.
    """
    factors, rows = np.ones(len(forecasts)), forecasts["row"].to_numpy()
    lasts, closes = (forecasts["last_close"] * forecasts["correction"]).to_numpy(), forecasts["close"].to_numpy()
    medians = forecasts.reindex(columns=["volume_q50"])["volume_q50"].to_numpy(np.float64)
    is_split = leaps(lasts, closes, _DIVIDENDS) & (medians > 0)
    for series, own in bars.rows_of(forecasts):
        if len(own := own[is_split[own]]):
            splits = lasts[own] / closes[own]
            usual = np.array([np.median(series.volume[: row + 1][-lookback:]) for row in rows[own]])
            gaps = np.log(medians[own] / np.where(usual > 0, usual, np.nan))
            if np.nansum(np.abs(gaps + np.log(splits))) < np.nansum(np.abs(gaps)):
                factors[own] = splits
    if SNAPSHOT in forecasts and (known := (forecasts[SNAPSHOT].notna() & (rows >= 0)).to_numpy()).any():
        factors[known] = volume_factor_of(*_then_and_now(forecasts[known], bars))
    return factors


def _then_and_now(forecasts: pd.DataFrame, bars: Bars) -> tuple[Floats, Floats]:
    """Their snapshots, and the same bars as they are today."""
    then, rows = unpacked(forecasts[SNAPSHOT]), forecasts["row"].to_numpy()
    now = np.empty_like(then)
    for series, own in bars.rows_of(forecasts):
        now[own] = snapshots_at(series, rows[own])
    return then, now


def _status(forecasts: pd.DataFrame) -> np.ndarray:
    """A small correction, as of a provisional close, leaves a forecast to be scored at the prices that it named."""
    reasons = [
        (forecasts["seen"], "seen"),
        (forecasts["other_size"], "other_size"),
        (forecasts["waits"], forecasts["waiting"]),
        (forecasts["bad_print"], "bad_print"),
        ((forecasts["correction"] - 1).abs() > forecasts["trailing_volatility"], "corrected"),
        (forecasts["jump"], "across_jump"),
        (forecasts["unscorable"], "unscorable"),
    ]
    return np.select([applies for applies, _ in reasons], [status for _, status in reasons], "scored")


def _any_between(rows: Rows, firsts: Rows, lasts: Rows) -> np.ndarray:
    """For each span, ends included: whether one of the sorted `rows` lies in it."""
    return np.searchsorted(rows, firsts) < np.searchsorted(rows, lasts, "right")


def _jumps_inside(forecasts: pd.DataFrame, bars: Bars) -> Iterator[tuple[Series, int]]:
    for series, own in bars.rows_of(forecasts):
        origins, steps = forecasts[["row", "steps"]].iloc[own].to_numpy().T
        yield from ((series, row) for row in series.breaks.jumps if ((origins < row) & (row <= origins + steps)).any())
