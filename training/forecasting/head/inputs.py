"""What the head reads. Every number is free of the symbol's scale, and known at the origin."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stagetune.training.forecasting.data.histories import Histories, Stack
from stagetune.training.forecasting.data.series import CLOSE, HIGH, LOW, Floats, Rows, Series
from stagetune.training.forecasting.data.times import DAY, Times
from stagetune.training.forecasting.model.forecast import once
from stagetune.training.forecasting.model.quantiles import BANDS, MEDIAN
from stagetune.training.forecasting.model.state import State
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.model.targets import SIZES
from stagetune.training.forecasting.model.volatility import MEMORY

_RECENT_BARS = 24
_BARS_FOR_A_SIZE = 1000
_COMPANY_SIZE = 12
_LONGEST_CLOSURE = 4 * DAY
_LARGEST = 6

SIGNED_OWN, SIGNED_COMPANY = 5 + _RECENT_BARS + 4, 4
"""So many of the first numbers in `own` and `company` change their sign if prices fall instead of rising."""


class Inputs(NamedTuple):
    """Arrays or tensors, with a row for each origin."""

    own: Any
    """Moving averages, the last bars, and the covariates that have effects."""

    company: Any
    """The other symbols' mean state, and last a 1. All 0 for a symbol that is alone."""

    symbol: Any
    """From 1, or 0 for one that the head does not know."""

    kinds: Any
    """[origin, step, 3]: each coming bar's time of day, weekday, and the pause before it."""

    ahead: Any
    """[origin, step, number]: its seasons, the same slot of earlier days, what the statistical model says, and
    the known covariates."""


class Base(NamedTuple):
    """The statistical model's forecast, on the scale of the loss. NaN where a target has none."""

    quantiles: Floats
    """[target, quantile, origin, step]."""

    references: Floats
    """[target, origin, 1]."""

    @property
    def units(self) -> Floats:
        """[target, origin, step]: half of the 90% band."""
        low, high = BANDS[90]
        halves = (self.quantiles[:, high] - self.quantiles[:, low]) / 2
        return np.where(halves > 0, halves, np.nan)


@dataclass(frozen=True, eq=False)
class Reader:
    statistical: Statistical
    lookback: int
    symbols: Sequence[str]

    least_company: int | None
    """With fewer other symbols than this at its origin, a symbol counts as alone: their mean would be too noisy.
    None for a head that has not learnt to read company."""

    @once
    def base(self, histories: Histories) -> Base:
        made = self.statistical.forecast(histories)
        references = np.stack([made.references(target, self.lookback) for target in self.statistical.targets])
        references[~(references > 0)] = np.nan  # a close at or below zero has no returns
        scored = zip(self.statistical.targets, references, strict=True)
        return Base(np.stack([target.scored(made.quantiles[target], own) for target, own in scored]), references)

    @once
    def inputs(self, histories: Histories) -> Inputs:
        own, kinds, ahead, order = [], [], [], []
        for state, places in self.statistical.states(histories):
            coming = state.kinds_ahead(histories.future[places])
            own.append(_own(state))
            kinds.append(np.moveaxis(coming, 0, -1))
            ahead.append(_ahead(state, coming))
            order.append(places)
        places, base = np.concatenate(order).argsort(), self.base(histories)
        steps = np.sqrt(np.arange(1, histories.steps + 1))
        shifts = base.quantiles[1:, MEDIAN] - np.log(base.references[1:]) - 3  # a size's, from the lookback's mean
        spreads = np.log(base.units)
        spreads[0] -= np.log(
            steps * np.concatenate([_usual_range(state) for state, _ in self.statistical.states(histories)])[places]
        )
        said = np.moveaxis(np.concatenate([shifts, spreads]), 0, -1)

        numbers = {symbol: number for number, symbol in enumerate(self.symbols, 1)}
        of_origin, of_bars = (
            [_tamed(np.concatenate(own)[places])],
            [_tamed(np.concatenate(ahead)[places]), _tamed(said)],
        )
        for features in (each.features(histories) for each in self.statistical.covariates if each.effects):
            of_origin.append(_tamed(features.origin))  # one at a time, since half precision takes a quarter of the room
            of_bars.append(_tamed(features.bars[:, 1:]))
        return Inputs(
            np.hstack(of_origin),
            self.company(histories),
            np.array([numbers.get(symbol, 0) for symbol in histories.symbols]),
            np.concatenate(kinds)[places],
            np.concatenate(of_bars, 2),
        )

    def company(self, histories: Histories) -> np.ndarray:
        if not self.least_company:
            return _tamed(np.zeros((len(histories), _COMPANY_SIZE + 1)))
        whole, within = histories.part_of or (histories, slice(None))
        means, counts = company_of(self.statistical, whole)
        has_company = counts[within, None] >= self.least_company
        return _tamed(np.hstack([means[within], has_company]) * has_company)


class _Timetable(NamedTuple):
    bar_size: int | None

    is_zoned: bool
    """Whether its times can be told in UTC. Dates are compared as they are."""


def _timetable(series: Series) -> _Timetable:
    size = series[:_BARS_FOR_A_SIZE].bar_size
    return _Timetable(size, series.clock is not None and (size or DAY) < DAY)


def _instants(series: Series, times: Times, group: _Timetable) -> Times:
    return series.clock.to_utc(times) if series.clock and group.is_zoned else times


@once
def company_of(statistical: Statistical, histories: Histories) -> tuple[Floats, Floats]:
    """For each origin: the mean state of the other symbols that have bars of its size at that instant, and their
    number. Comparing local times instead would show Tokyo's morning what New York does the night after."""
    origins, groups = histories.origins, {series.symbol: _timetable(series) for series in histories.company}
    instants, by_group = origins.copy(), defaultdict(list)
    for series, places in histories.by_series():
        if group := groups.get(series.symbol):
            instants[places] = _instants(series, origins[places], group)
            by_group[group].append((series.symbol, places))
    totals = np.zeros((len(histories), _COMPANY_SIZE + 1))
    for group, members in by_group.items():
        times = np.unique(np.concatenate([instants[places] for _, places in members]))
        sums = np.zeros((len(times), _COMPANY_SIZE + 1))
        own: dict[str, list[int]] = defaultdict(list)
        for symbol, places in members:
            own[symbol] += places.tolist()
        company = [series for series in histories.company if groups[series.symbol] == group]
        for symbol, states in _states_at(statistical, company, times, group):
            sums += states
            totals[own[symbol]] -= states[np.searchsorted(times, instants[own[symbol]])]
        places = np.concatenate([places for _, places in members])
        totals[places] += sums[np.searchsorted(times, instants[places])]
    counts = totals[:, -1].round()
    return totals[:, :-1] / counts.clip(1)[:, None], counts


def _states_at(
    statistical: Statistical, company: Sequence[Series], instants: Times, group: _Timetable
) -> Iterator[tuple[str, Floats]]:
    """By symbol, with a 1 after each. All 0 where it has no bar, or too few before it."""
    found = ((series, _closed_rows(series, instants, group)) for series in company)
    parts = ((own.spliced(), rows[at], at) for own, rows in found if len(at := np.flatnonzero(rows >= _RECENT_BARS)))
    for stack in Stack.of(parts, MEMORY):
        averages = statistical.state(stack).averages[:, [3, 0, 1], :4]
        known = np.column_stack([averages.reshape(len(averages), -1), np.ones(len(averages))])
        ends = np.flatnonzero(np.diff(stack.at[0])) + 1
        for symbol, places, own in zip(stack.symbols, np.split(stack.places, ends), np.split(known, ends), strict=True):
            states = np.zeros((len(instants), _COMPANY_SIZE + 1))
            states[places] = own
            yield symbol, states


def _closed_rows(series: Series, instants: Times, group: _Timetable) -> Rows:
    """Its newest bar that has surely closed when a bar of each instant does, or -1.

    A date does not say when its market closes: New York's Monday ends 15 hours after Tokyo's, and foretells Tokyo's
    Tuesday. So of bars that last a day or more, it is the one before.
    """
    if (size := group.bar_size or DAY) < DAY:
        return series.rows_at(series.clock.from_utc(instants) if series.clock and group.is_zoned else instants)
    latest = instants - np.timedelta64(size, "us")
    rows = np.searchsorted(series.times, latest, "right") - 1
    return np.where(latest - series.times[rows] <= np.timedelta64(size + _LONGEST_CLOSURE, "us"), rows, -1)


def _own(state: State) -> Floats:
    high, low, close = (state.last(state.stack.values[..., column], 4) for column in (HIGH, LOW, CLOSE))
    closed_at = (2 * close - high - low) / np.where(high > low, high - low, np.inf)
    signed = [state.averages[:, 3], state.last(state.returns, _RECENT_BARS), closed_at]
    sizes = [part for target in SIZES for part in (state.residuals(target, _RECENT_BARS), state.roughness[target] + 1)]
    return np.hstack([*signed, state.averages[:, :3].reshape(len(state), -1), *sizes])


def _ahead(state: State, kinds: np.ndarray) -> Floats:
    days, weeks = state.same_slots(kinds, count=20), state.same_slots(kinds, weekly=True, count=4)
    seasons = np.stack([state.season(target, kinds) for target in SIZES], -1)
    return np.concatenate([seasons, days[..., 0], days[..., :5].mean(3), days.mean(3), weeks.mean(3)], 2)


def _usual_range(state: State) -> Floats:
    return np.exp(state.level(SIZES[0]))


def _tamed(values: Floats) -> np.ndarray:
    """In half precision, which is how training keeps them."""
    return np.nan_to_num(values).clip(-_LARGEST, _LARGEST).astype(np.float16)
