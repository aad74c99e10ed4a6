"""Whether the bars still arrive, and whether the schedule keeps up with them."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np

from stagetune.training.forecasting.commands.ledger.loading import all_rows
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.spacing import PAST_YEAR, longest_pause, overdue_by, stale_warning
from stagetune.training.forecasting.data.splits import trading_calendar
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.reading.summary import counted, some
from stagetune.training.store.ledger import Ledger

_RECENT_ENTRIES = 10  # a symbol that is in none of these has joined, or come back, and has skipped nothing
_NEWS = timedelta(days=14)  # after that, a symbol that has stopped is taken as delisted


class Stopped(NamedTuple):
    warning: str

    are_many: bool
    """Half of the symbols that were trading, which is a feed and no delisting."""


def stale_feed(config: ForecastConfig, bars: Bars) -> str | None:
    """A warning, as of now. Bars that data.until cuts short are old on purpose."""
    if config.data.until:
        return None
    since = bars.newest.times[-1] - PAST_YEAR
    recent = [own.times[max(0, int(own.times.searchsorted(since)) - 1) :] for own in bars if own.times[-1] >= since]
    return stale_warning(bars.newest.end, longest_pause(trading_calendar(recent)))


def stopped_symbols(bars: Bars) -> Stopped | None:
    """Those that have lately stopped while others go on. A tick does not forecast them, so no flag tells of it."""
    newest = bars.newest.end
    behind = [own for own in bars if own.end < newest]
    overdue = {own.symbol: overdue_by(own.end, longest_pause(own.times), newest) for own in behind}
    if not (stopped := [symbol for symbol, time in overdue.items() if timedelta(0) < time <= _NEWS]):
        return None
    trading = len(bars) - sum(time > _NEWS for time in overdue.values())
    last = format_time(max(bars[symbol].end for symbol in stopped))
    warning = (
        f"No bar has come after {last} for {some(stopped)}, while others reach {format_time(newest)}, so there is no "
        "new forecast either. If trading goes on, check whatever updates data.path."
    )
    return Stopped(warning, 2 * len(stopped) >= trading)


def skipped_bars(ledger: Ledger, bars: Bars) -> str | None:
    """Before a tick: a warning of the bars between each symbol's last recorded origin and its newest bar."""
    recorded = all_rows(ledger, ledger.entries()[-_RECENT_ENTRIES:]).groupby("symbol")["origin"].max()
    skipped = {
        symbol: times
        for symbol, origin in zip(recorded.index, recorded.to_numpy("datetime64[us]"), strict=True)
        if symbol in bars and len(times := bars[symbol].times[bars[symbol].times.searchsorted(origin, "right") : -1])
    }
    if not skipped:
        return None
    times = np.concatenate(list(skipped.values()))
    period = " to ".join(dict.fromkeys(format_time(end) for end in (times.min(), times.max())))
    whose = next(iter(skipped)) if len(skipped) == 1 else counted(len(skipped), "symbol")
    return (
        f"Skipped {counted(len(times), 'bar')} of {whose} ({period}): a later bar had arrived before a tick came, "
        "and a forecast is made only from the newest."
    )
