"""When the portfolio is decided, and on which forecasts.

Bars are counted on the timetable of what is held, so a symbol that is never held moves no date.
"""

import numpy as np

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.commands.backtest.market import Market
from stagetune.training.forecasting.commands.backtest.strategy import Rule
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.reading.rules.not_bars import Mask

_LONG_WEEKEND = np.timedelta64(4, "D")
_UNEVEN = 0.25  # how far weeks, or months, differ in their number of bars


def spacing_of(fresh: Floats, market: Market, quantile: float) -> int:
    """A quantile of the bars from one of the table's origins to the next. A few symbols with more origins add none."""
    counts = np.count_nonzero(~np.isnan(fresh), axis=1)
    gaps = (np.diff(np.flatnonzero((2 * counts > counts.max())[own])) for own in market.has_bar.T)
    spacings = [np.quantile(own, quantile, method="lower") for own in gaps if len(own)]
    return int(np.quantile(spacings or [1], 0.5, method="lower"))


def _own_spacing(is_origin: Mask, usual: int) -> int:
    """In a symbol's bars. One that only turns up now and then, as in a daily shortlist, has no timetable of its own."""
    if not len(gaps := np.sort(np.diff(np.flatnonzero(is_origin)))):
        return 1
    is_regular = len(gaps) >= 5 and gaps[-1 - len(gaps) // 10] <= gaps[len(gaps) // 10] * (1 + _UNEVEN)
    return int(gaps[len(gaps) // 4] if is_regular else min(gaps[len(gaps) // 4], usual))


class Schedule:
    def __init__(self, fresh: Floats, market: Market, rule: Rule, bars_held: int) -> None:
        """`fresh` is [session, symbol]: the signal at each origin, and NaN elsewhere."""
        self._market, self._bars_held = market, bars_held
        self._fewest = min(2, len(market.symbols))
        self._is_fresh = ~np.isnan(fresh)
        self._bars = [np.flatnonzero(own) for own in market.has_bar.T]
        usual = spacing_of(fresh, market, 0.5)
        self._spacings = np.array([_own_spacing(self._is_fresh[own, n], usual) for n, own in enumerate(self._bars)])
        standing = self._standing(fresh, np.minimum(self._spacings, max(bars_held, usual)))

        self.signals: dict[int, Floats] = {}
        self.weights: dict[int, Floats] = {}
        """Both by the session at whose close they are decided."""

        decided, due, lapses = -1, 0, False
        held, ever = np.empty(0, int), np.zeros(len(market.symbols), bool)
        for at in self._rankings(fresh, standing).tolist():
            if at < due and not lapses:
                continue
            weights = rule.weights(standing[at])
            chosen = np.flatnonzero(weights if weights.any() else ~np.isnan(standing[at]))
            if not self._is_fresh[at, np.union1d(held, chosen)].any():
                continue
            # What is halted or delisted has no bars to count, so those of its successors tell.
            if at < due and at < min(self._last_bar(decided, column) for column in chosen.tolist()):
                continue
            last = self._end_of_the_files(chosen)
            if last is not None and last <= at:
                break
            self.signals[at], self.weights[at] = standing[at], weights
            decided, held, ever[chosen] = at, chosen, True
            due, lapses = self._due(at, chosen, last)
        if lapses:  # and has no successor
            ahead = decided + 1 + np.flatnonzero(market.has_bar[decided + 1 :, ever].any(axis=1))
            due = min(due, int(ahead[bars_held - 1]) if len(ahead) >= bars_held else decided + bars_held)
        self.end = min(due, len(market.moments) - 1)

        is_made = ~np.isnan(fresh) & (np.arange(len(fresh))[:, None] < market.last_bars)
        self.unranked = int(
            np.count_nonzero(~np.isnan(fresh[: min(self.signals, default=0)])) + is_made[self.end :].sum()
        )
        """Forecasts from before or after the time in which there were symbols to choose among."""

    def _standing(self, fresh: Floats, lives: Ids) -> Floats:
        """A forecast stands while its market is closed, and in a sparse table until the symbol's next one is due."""
        market, sessions = self._market, np.arange(len(fresh))
        standing = np.full(fresh.shape, np.nan)
        for column, life in enumerate(lives):
            is_fresh, has_bar = self._is_fresh[:, column], market.has_bar[:, column]
            made, traded = (np.maximum.accumulate(np.where(when, sessions, -1)) for when in (is_fresh, has_bar))
            count = has_bar.cumsum()
            gaps = np.append(np.diff(count[is_fresh]), life)
            lasts = np.where(gaps <= life * (1 + _UNEVEN), gaps, life)[is_fresh.cumsum() - 1]
            stands = (made >= 0) & (count - count[made] < lasts) & (sessions < market.last_bars[column])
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

    def _due(self, at: int, chosen: Ids, last: int | None) -> tuple[int, bool]:
        """When the first of them has had its bars, and whether one is halted or delisted before it has."""
        market, held = self._market, self._bars_held
        if self._spacings[chosen].max() == 1 and market.has_bar[at + 1 : at + held + 1, chosen].sum(0).max() == held:
            return at + held, False
        due, lapses = len(market.moments) if last is None else last, False
        for column in chosen:
            own, waits = self._last_bar(at, column), np.diff(market.moments[[at, *self._ahead(at, column)[:held]]])
            is_delisted = own == len(market.moments) and market.last_bars[column] != last
            if is_delisted or (waits > market.longest_closure).any():
                lapses = True
            else:
                due = min(due, own)
        return due, lapses

    def _last_bar(self, at: int, column: int) -> int:
        """Of a holding that is decided at `at`. Holidays shorten a week, so a sparse table's origin may come sooner."""
        ahead, count = self._ahead(at, column), self._bars_held
        if self._spacings[column] > 1:
            origins = 1 + np.flatnonzero(self._is_fresh[ahead[: 2 * count], column])[::-1]
            if len(near := origins[origins >= count * (1 - _UNEVEN)]):
                count = min(count, near[np.abs(near - count).argmin()])
        return int(ahead[count - 1]) if count <= len(ahead) else len(self._market.moments)

    def _ahead(self, at: int, column: int) -> Ids:
        return self._bars[column][np.searchsorted(self._bars[column], at, "right") :]
