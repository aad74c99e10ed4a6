"""When the portfolio is decided, and on which forecasts.

Bars are counted on the timetable of what is held, so a symbol that is never held moves no date.
"""

import numpy as np

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.backtest.market import Market
from stagetune.training.forecasting.backtest.strategy import Rule
from stagetune.training.forecasting.calibration import Floats

_LONG_WEEKEND = np.timedelta64(4, "D")


def spacing_of(fresh: Floats, market: Market) -> Ids:
    """For each symbol, the fewest of its bars from one forecast to the next. 0 if it has just one."""
    places = (np.flatnonzero(~np.isnan(own[has_bar])) for own, has_bar in zip(fresh.T, market.has_bar.T, strict=True))
    return np.array([np.diff(own).min() if len(own) > 1 else 0 for own in places])


class Schedule:
    def __init__(self, fresh: Floats, market: Market, rule: Rule, bars_held: int) -> None:
        """`fresh` is [session, symbol]: the signal at each origin, and NaN elsewhere."""
        self._market, self._bars_held = market, bars_held
        self._fewest = min(2, len(market.symbols))
        self._bars = [np.flatnonzero(own) for own in market.has_bar.T]
        standing = self._standing(fresh)
        possible = self._rankings(fresh, standing)

        self.signals: dict[int, Floats] = {}
        self.weights: dict[int, Floats] = {}
        """Both by the session at whose close they are decided."""

        self.end = 0
        while (place := np.searchsorted(possible, self.end)) < len(possible):
            at = int(possible[place])
            weights = rule.weights(standing[at])
            chosen = np.flatnonzero(weights if weights.any() else ~np.isnan(standing[at]))
            last = self._end_of_the_files(chosen)
            if last is not None and last <= at:
                break
            self.signals[at], self.weights[at] = standing[at], weights
            self.end = min(self._due(at, chosen, last), len(market.moments) - 1)

        is_made = ~np.isnan(fresh) & (np.arange(len(fresh))[:, None] < market.last_bars)
        self.unranked = int(
            np.count_nonzero(~np.isnan(fresh[: min(self.signals, default=0)])) + is_made[self.end :].sum()
        )
        """Forecasts from before or after the time in which there were symbols to choose among."""

    def _standing(self, fresh: Floats) -> Floats:
        """A forecast stands while its market is closed, and in a sparse table until the symbol's next one is due."""
        market, sessions = self._market, np.arange(len(fresh))
        standing = np.full(fresh.shape, np.nan)
        for column, life in enumerate(spacing_of(fresh, market).clip(1, self._bars_held)):
            is_fresh, has_bar = ~np.isnan(fresh[:, column]), market.has_bar[:, column]
            made, traded = (np.maximum.accumulate(np.where(when, sessions, -1)) for when in (is_fresh, has_bar))
            count = has_bar.cumsum()
            stands = (made >= 0) & (count - count[made] < life) & (sessions < market.last_bars[column])
            stands &= market.moments - market.moments[traded] <= market.longest_closure
            standing[:, column] = np.where(
                (stands | is_fresh) & (market.closes[:, column] > 0), fresh[made, column], np.nan
            )
        return standing

    def _rankings(self, fresh: Floats, standing: Floats) -> Ids:
        """The sessions with a new forecast, and with symbols to choose among that have a bar to come."""
        market = self._market
        breadth = (~np.isnan(standing) & (np.arange(len(fresh))[:, None] < market.last_bars)).sum(axis=1)
        sessions = np.flatnonzero(~np.isnan(fresh).all(axis=1) & (breadth >= self._fewest))
        if len(sessions) < 2:
            return sessions
        # A few stale files leave an island of forecasts, long before those of the others.
        gaps = np.diff(market.moments[sessions])
        usual = np.median(gaps) if len(gaps) > 1 else np.timedelta64(0)
        islands = np.split(sessions, 1 + np.flatnonzero(gaps > max(market.longest_closure, 5 * usual)))
        while 2 * breadth[islands[0]].max() <= breadth.max():
            del islands[0]
        return np.concatenate(islands)

    def _end_of_the_files(self, chosen: Ids) -> int | None:
        """The last bar of these symbols, unless the market goes on without them. Coins have a weekend more."""
        last_bars, moments = self._market.last_bars, self._market.moments
        last = int(last_bars[chosen].max())
        together = np.count_nonzero(last_bars == last) > 1 and moments[-1] - moments[last] <= _LONG_WEEKEND
        return last if together or np.count_nonzero(last_bars > last) < self._fewest else None

    def _due(self, at: int, chosen: Ids, last: int | None) -> int:
        """When the first of them has had its bars. For one that is halted or delisted, every session counts."""
        moments, held = self._market.moments, self._bars_held
        if self._market.has_bar[at + 1 : at + held + 1, chosen].sum(axis=0).max() == held:
            return at + held
        due = len(moments) if last is None else last
        for column in chosen:
            ahead = self._bars[column][np.searchsorted(self._bars[column], at, "right") :][:held]
            is_halted = (np.diff(moments[[at, *ahead]]) > self._market.longest_closure).any()
            if is_halted or (len(ahead) < held and self._market.last_bars[column] != last):
                due = min(due, at + held)
            elif len(ahead) == held:
                due = min(due, int(ahead[-1]))
        return due
