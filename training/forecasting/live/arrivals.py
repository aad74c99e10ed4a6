"""Which forecasts can be scored yet. A forecast is a symbol and an origin, and counts once all its steps are in."""

import numpy as np
import pandas as pd

from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.live.recording import PAIR
from stagetune.training.forecasting.scoring.outcomes import with_outcomes

LEFT_OUT = {
    "pending": "still wait for bars",
    "delisted": "are of symbols whose bars stopped first, which may flatter the rest",
    "seen": "start before the last bar that their model trained or was calibrated on",
    "unmatched": "have a symbol or an origin that is not among the config's bars",
    "unscorable": "have no return: a close near them is at or below zero, or never moved",
}
_LATE = np.timedelta64(7, "D")  # a symbol that is behind by less may only be waiting for its file


def arrived(table: pd.DataFrame, bars: Bars, lookback: int) -> tuple[pd.DataFrame, dict[str, int]]:
    """The rows that can be scored, with outcomes, and how many forecasts are `scored` and each of LEFT_OUT.

    Of rows with the same symbol, origin and step, the first counts.
    """
    table = table[~repeated] if (repeated := table.duplicated([*PAIR, "step"])).any() else table
    table = with_outcomes(table, bars, lookback, None)
    faults = table[[*PAIR, "step"]].assign(
        seen=table.get("seen", False),
        waits=table["timestamp"].isna(),
        unscorable=table["outcome"].isna() | (table["last_close"] <= 0),
    )
    grouped = faults.groupby(PAIR, sort=False, observed=True)
    pairs = grouped.max().reset_index()
    status = np.select([pairs["seen"], pairs["waits"], pairs["unscorable"]], ["seen", "", "unscorable"], "scored")
    status = status.astype(object)
    status[status == ""] = _why_waiting(pairs[status == ""], bars)
    counts = {name: int((status == name).sum()) for name in ("scored", *LEFT_OUT)}
    is_scored = (status == "scored")[grouped.ngroup()]
    return table if is_scored.all() else table[is_scored], counts


def newest_times(bars: Bars) -> np.ndarray:
    """The times of the symbol that has the newest bar, to count bars by."""
    leader = int(np.argmax(bars.times[bars.offsets[1:] - 1]))
    return bars.times[bars.offsets[leader] : bars.offsets[leader + 1]]


def _why_waiting(pairs: pd.DataFrame, bars: Bars) -> np.ndarray:
    reasons, calendar = np.full(len(pairs), "unmatched", object), newest_times(bars)
    origins, steps = pairs["origin"].to_numpy("datetime64[us]"), pairs["step"].to_numpy()
    numbers = {symbol: number for number, symbol in enumerate(bars.symbols)}
    for symbol, own in pairs.groupby("symbol", observed=True).indices.items():
        if (number := numbers.get(symbol)) is not None:
            times = bars.times[bars.offsets[number] : bars.offsets[number + 1]]
            own = own[np.isin(origins[own], times) | (origins[own] > times[-1])]
            missed = len(calendar) - np.searchsorted(calendar, times[-1], side="right")
            reasons[own] = np.where((missed > steps[own]) & (calendar[-1] - times[-1] > _LATE), "delisted", "pending")
    return reasons
