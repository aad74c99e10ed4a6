"""The back-test: a strategy beside equal weight, on the same dates and at the same cost."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.backtest import strategy
from stagetune.training.forecasting.commands.backtest.breakdown import Ranking, monthly_returns
from stagetune.training.forecasting.commands.backtest.foresight import refuse_foresight
from stagetune.training.forecasting.commands.backtest.market import Market
from stagetune.training.forecasting.commands.backtest.performance import (
    Performance,
    break_even_bps,
    chance_of_edge,
    performance,
    sessions_a_year,
)
from stagetune.training.forecasting.commands.backtest.portfolio import Portfolio
from stagetune.training.forecasting.commands.backtest.schedule import Schedule, spacing_of
from stagetune.training.forecasting.commands.backtest.strategy import Options
from stagetune.training.forecasting.commands.tables.checks import refuse_jumps
from stagetune.training.forecasting.commands.tables.reading import NEEDED
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Series
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.reading.rules.not_bars import Mask
from stagetune.training.forecasting.reading.summary import counted


class Backtest:
    def __init__(self, forecasts: pd.DataFrame, bars: Bars, options: Options) -> None:
        """`forecasts` are as `matched` gives them."""
        self.options = options
        self.left_out: list[str] = []
        """A sentence for each kind of row that is not traded."""

        if forecasts["seen"].all():
            raise InputError(
                "every forecast is flagged `seen`: its model, or a published one that it started from, had already"
                " learnt from the bars that followed",
                place="forecasts",
                fix="forecast dates after the model's cutoff, as `stagetune walk-forward` does with a later --from",
            )
        self.by_signal = strategy.ranks_by_signal(forecasts)
        held = options.rebalance or (int(forecasts["step"].max()) if "step" in forecasts else None)
        if (usable := self._usable(forecasts, bars)).empty:
            raise self._nothing_to_trade()
        self.scores = strategy.scores_of(usable, held)
        if not (rows := dict(bars.rows_of(self.scores))):
            raise self._nothing_to_trade()
        # The origins of a whole forecast have been checked by the close that it started from.
        if not options.trust_signal and not set(NEEDED) <= set(forecasts):
            refuse_foresight(self.scores, bars)
        origins = self.scores["origin"].to_numpy("datetime64[us]")
        self.market = market = Market(list(rows), origins[[own[0] for own in rows.values()]])
        fresh = np.full(market.opens.shape, np.nan)
        for column, own in enumerate(rows.values()):
            sessions = market.sessions_of(column, origins[own])
            fresh[sessions[sessions >= 0], column] = self.scores["score"].to_numpy()[own[sessions >= 0]]
        if halted := len(self.scores) - int(np.count_nonzero(~np.isnan(fresh))):
            self._warn_of(halted, len(self.scores), "forecast", "their origin is a bar without trading, as in a halt")

        self.rule = options.rule_for(len(rows))
        self.rebalance = held or spacing_of(fresh, market, 0)  # the least, to trade at each origin
        self.schedule = schedule = Schedule(fresh, market, self.rule, self.rebalance)
        if not schedule.signals:
            raise self._nothing_to_trade()
        self.start, self.end = min(schedule.signals), schedule.end
        self.period = slice(self.start, self.end + 1)
        self.times = market.times[self.period]
        self.decisions = len(schedule.signals)
        self.portfolio = Portfolio(market, schedule.weights, self.end, options.borrow_bps)
        equal = {at: strategy.equal_weight(own) for at, own in schedule.signals.items()}
        self.benchmark = Portfolio(market, equal, self.end, options.borrow_bps)
        refuse_jumps(self._jumps_held_through(rows))

        self.net, self.benchmark_net = (each.net(options.cost_bps) for each in (self.portfolio, self.benchmark))
        self.ours, self.theirs = self._performance(self.portfolio), self._performance(self.benchmark)
        reach = self._reach(np.ones(len(self.times), bool))
        self.chance_of_edge = chance_of_edge(self.net, self.benchmark_net, reach)
        self.chance_of_profit = chance_of_edge(self.net, np.ones(len(self.net)), reach)
        self.break_even_bps = break_even_bps(self.portfolio, self.benchmark)
        self.monthly_returns = monthly_returns(self.net, self.times)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.schedule.signals, self.market, self.end)

    def pace_of(self, portfolio: Portfolio) -> tuple[Mask, float]:
        """The period's sessions in which something that it ever held has a bar, and how many of them a year has."""
        market, is_held = self.market, portfolio.holds.any(axis=0)
        columns = np.flatnonzero(is_held | ~is_held.any())
        own = np.array(market.has_bar[self.period, columns].any(axis=1))
        own[0] = True
        return own, sessions_a_year(market.moments[self.period][own], [market.history[column] for column in columns])

    def positions(self) -> pd.DataFrame:
        """The weights right after each open at which it traded. What is missing from 1 is cash."""
        weights, symbols = self.portfolio.weights, pd.Index(self.market.symbols, name="symbol")
        times = pd.Index(self.market.times[list(weights)], name="timestamp")
        table = pd.DataFrame(np.reshape(list(weights.values()), (-1, len(symbols))), times, symbols)
        rows = table.stack().rename("weight").reset_index()
        return rows[rows["weight"] != 0]

    def equity(self) -> pd.DataFrame:
        """Returns since the start, at each close."""
        columns = {
            "timestamp": self.times,
            "gross_return": self.portfolio.gross - 1,
            "net_return": self.net - 1,
            "benchmark_return": self.benchmark_net - 1,
            "turnover": self.portfolio.traded,
        }
        return pd.DataFrame(columns)

    def signal(self) -> pd.DataFrame:
        """Indexed as Qlib indexes its predictions."""
        return self.scores.set_index(["origin", "symbol"]).rename_axis(["datetime", "instrument"])

    def _usable(self, forecasts: pd.DataFrame, bars: Bars) -> pd.DataFrame:
        """An origin that is not a bar's own time could fall before the open of the very bar that it has seen."""
        has_bar, origins = np.zeros(len(forecasts), bool), forecasts["origin"].to_numpy("datetime64[us]")
        for series, own in bars.rows_of(forecasts):
            has_bar[own] = series.rows_at(origins[own]) >= 0
        is_seen = forecasts["seen"].to_numpy()
        reasons = {
            "their symbol has no bar at their origin": ~has_bar,
            "their model, or one that it started from, had already seen the bars that followed": is_seen,
        }
        for reason, rows in reasons.items():
            if rows.any():
                first = forecasts.iloc[rows.argmax()]
                example = f"The first is {first['symbol']} at {format_time(origins[rows.argmax()])}"
                self._warn_of(int(rows.sum()), len(rows), "row", f"{reason}. {example}")
        usable = forecasts[~np.any(list(reasons.values()), axis=0)]
        keys = [name for name in ("symbol", "origin", "step") if name in usable]
        if repeats := int(usable.duplicated(keys).sum()):
            self._warn_of(repeats, len(forecasts), "row", "an earlier row has the same symbol and origin")
        return usable.drop_duplicates(keys) if repeats else usable

    def _warn_of(self, count: int, total: int, thing: str, reason: str) -> None:
        self.left_out.append(f"{count:,} of {counted(total, thing)} are left out: {reason}.")

    def _jumps_held_through(self, panel: Iterable[Series]) -> Iterator[tuple[Series, int]]:
        """By either portfolio."""
        for column, series in enumerate(panel):
            jumps = series.breaks.jumps
            for row, before in zip(jumps, self.market.sessions_before(column, jumps), strict=True):
                if 0 <= before < self.end and (self.portfolio.holds[before] | self.benchmark.holds[before])[column]:
                    yield series, row

    def _performance(self, portfolio: Portfolio) -> Performance:
        own, per_year = self.pace_of(portfolio)
        return performance(portfolio, self.options.cost_bps, own, per_year, self._reach(own))

    def _reach(self, own: Mask) -> int:
        """How many of these sessions a holding usually lasts."""
        decided = own.cumsum()[np.array(list(self.schedule.signals)) - self.start]
        return max(self.rebalance, round(np.median(np.diff(decided)))) if len(decided) > 1 else self.rebalance

    def _nothing_to_trade(self) -> InputError:
        cause = (
            "no forecast can be traded: each needs a bar at its origin, a later bar, and others to be ranked against"
        )
        return InputError(
            ". ".join([cause, *(warning.removesuffix(".") for warning in self.left_out)]),
            place="forecasts",
            fix="check its symbols and origins against the config's data; `walk-forward` makes past forecasts",
        )
