"""A portfolio that is told its weights at a session's close, and fills each order at its own symbol's next open."""

from collections.abc import Mapping

import numpy as np

from stagetune.training.forecasting.commands.backtest.market import Market
from stagetune.training.forecasting.data.bar_times import is_intraday
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.reading.rules.not_bars import Mask

YEAR = np.timedelta64(8766, "h")
_TINY = 1e-12


class Portfolio:
    def __init__(self, market: Market, targets: Mapping[int, Floats], end: int, borrow_bps: float) -> None:
        """`targets` are weights, by the session that decides them. Curves run from the first of those up to `end`."""
        self._market = market
        self._shares, self._cash = np.zeros(len(market.symbols)), 1.0
        self._gross, self._traded, self._short = np.ones(end + 1), np.zeros(end + 1), np.zeros(end + 1)
        self._valued = start = min(targets)
        self._is_trading = np.asarray(market.has_bar[:, np.any(list(targets.values()), axis=0)].any(axis=1))

        self.holds = np.zeros((end + 1, len(market.symbols)), bool)
        """[session, symbol], at the close."""

        self.weights: dict[int, Floats] = {}
        """After each session's trades."""

        self.ruin: int | None = None
        """The session in which all was lost, and trading stopped."""

        self.unfilled = 0
        """New positions that could not be opened before the next decision."""

        self.delayed = 0
        """Orders that met a locked bar or a bad print, and were filled at a later one."""

        for (decided, wanted), following in zip(targets.items(), [*list(targets)[1:], end], strict=True):
            self._work(decided, wanted, following)
            if self.ruin is not None:
                break
        ended = np.flatnonzero((market.last_bars >= 0) & (market.last_bars < end))
        self.delisted = int(self.holds[market.last_bars[ended], ended].sum())

        self.gross: Floats = self._gross[start:]
        """Its value at each close before costs, from 1."""

        self.traded: Floats = self._traded[start:]
        """At each open: purchases and sales together, as a share of its value."""

        years = np.diff(market.moments[start : end + 1]) / YEAR
        self._after_borrowing = np.exp(-borrow_bps / 1e4 * np.append(0, self._short[start:-1] * years).cumsum())

    def net(self, cost_bps: float) -> Floats:
        """Costs come out of all holdings alike, so they change no weight. Nor do they lessen a debt."""
        kept = self._after_borrowing * np.cumprod((1 - self.traded * cost_bps / 1e4).clip(_TINY))
        return np.where(self.gross > 0, self.gross * kept, self.gross)

    def _work(self, decided: int, wanted: Floats, following: int) -> None:
        """An order waits until its symbol can be traded, or until the next decision replaces it."""
        market = self._market
        waiting = (wanted != 0) | (self._shares != 0)
        lacked_cash, was_blocked = np.zeros((2, len(wanted)), bool)
        for session in range(decided + 1, following + 1):
            if not waiting.any():
                break
            is_open = market.has_bar[session]
            if is_intraday(market.bar_size) and (
                market.moments[session] - market.moments[decided] < np.timedelta64(market.bar_size, "us")
            ):  # a bar on another grid opens before the deciding one has closed
                is_open = is_open & market.has_bar[decided]
            is_gone = market.last_bars < session
            if not self._is_trading[session] or not (waiting & (is_open | is_gone)).any():
                continue
            self._value_until(session - 1)
            if self.ruin is not None:
                return
            filled, cut = self._trade(session, wanted, waiting, lacked_cash, is_open)
            self.delayed += int(np.count_nonzero(filled & was_blocked & waiting))
            was_blocked |= waiting & is_open & ~filled
            waiting, lacked_cash = waiting & ~filled & ~is_gone, (lacked_cash & ~filled) | cut
        self._value_until(following)
        self.unfilled += int(np.count_nonzero((wanted != 0) & (np.sign(self._shares) != np.sign(wanted))))

    def _trade(
        self, session: int, wanted: Floats, waiting: Mask, lacked_cash: Mask, is_open: Mask
    ) -> tuple[Mask, Mask]:
        """Returns the orders that were filled, and those of them that got less, as other holdings could not be sold."""
        market = self._market
        has_price = is_open & ~np.isnan(market.opens[session])
        prices = np.where(has_price, market.opens[session], np.nan_to_num(market.closes[session - 1]))
        value = self._cash + self._shares @ prices
        if value <= 0:
            self._stop(session, value)
            return waiting, np.zeros_like(waiting)
        held = self._shares * prices / value
        # A delisted holding is closed at its last close. No position is opened at a price of zero or less.
        is_gone = market.last_bars < session
        weights = np.where(is_gone | (prices <= 0), 0, wanted)
        side = np.where(prices > 0, np.sign(weights - held), -np.sign(self._shares))
        is_locked = (market.locks[session] != 0) & (market.locks[session] == side)
        can_trade = (has_price & ~is_locked) | (is_gone & (self._shares != 0))
        if not (waiting & can_trade).any():
            return np.zeros_like(waiting), np.zeros_like(waiting)
        filled = (waiting | lacked_cash) & can_trade
        weights, cut = np.where(filled, weights, held), np.zeros_like(filled)
        for sign in (1, -1):
            book = sign * weights > 0
            asked, room = sign * weights[book & filled].sum(), max(0, 1 - sign * weights[book & ~filled].sum())
            if asked > room + _TINY:
                weights[book & filled] *= room / asked
                cut |= book & filled
        shares = np.divide(value * weights, prices, out=np.zeros(len(prices)), where=prices > 0)
        self._shares = np.where(filled, shares, self._shares)
        self._cash = value - self._shares @ prices
        self.weights[session], self._traded[session] = weights, np.abs(weights - held).sum()
        return filled, cut

    def _value_until(self, session: int) -> None:
        if self.ruin is not None or session <= self._valued:
            return
        span, own = slice(self._valued + 1, session + 1), np.flatnonzero(self._shares)
        positions = self._market.closes[span, own] * self._shares[own]
        self._gross[span] = values = self._cash + positions.sum(axis=1)
        self.holds[span, own] = True
        self._short[span] = np.abs(positions[:, self._shares[own] < 0]).sum(axis=1) / values.clip(_TINY)
        if (values <= 0).any():
            self._stop(span.start + int(np.argmax(values <= 0)), values[values <= 0][0])
        self._valued = session

    def _stop(self, session: int, value: float) -> None:
        self.ruin = session
        self._gross[session:], self._short[session:], self.holds[session:] = value, 0, False
