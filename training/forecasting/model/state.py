"""A symbol's recent bars with their seasons and level taken out. The statistical model and the networks read these."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stagetune.training.forecasting.data.histories import Stack
from stagetune.training.forecasting.data.series import CLOSE, Floats, Rows
from stagetune.training.forecasting.data.times import Times, without_repeats
from stagetune.training.forecasting.model.seasons import KIND_COUNTS, Kinds, LogSeasons, kinds_of
from stagetune.training.forecasting.model.targets import RANGE_TARGET, SIZES, Size, trailing_mean

_FLOOR_BARS, LEVEL_BARS, _LONG_BARS = 400, 90, 500  # together they reach back less than the volatility model's MEMORY
_SPANS, _KERNEL_BARS = np.array([1, 3, 8, 24]), 96
_KERNELS = (1 - 2 / (_SPANS + 1)) ** np.arange(_KERNEL_BARS)[::-1, None]
_KERNELS /= _KERNELS.sum(0)
_DAYS, _WEEK_SLOTS = 5, 7 * KIND_COUNTS[0]
_LARGEST = 5.0
_ORIGINS_AT_ONCE = 4096


def floored_logs(target: Size, bars: Floats) -> tuple[Floats, Floats]:
    """The log of each bar's value above a floor, and the floor, which is NaN where the bars before it were all 0."""
    values = target.of_bars(bars)
    means = trailing_mean(values, _FLOOR_BARS)
    floors = np.where(means > 0, target.floor_share * means, np.nan)
    return _filled(np.log(values + floors)), floors


def _filled(values: Floats) -> Floats:
    """A blank takes the value before it. Those at the start take the first, and nothing is forecast from them."""
    if (known := np.isfinite(values)).all():
        return values
    rows = np.maximum.accumulate(np.where(known, np.arange(values.shape[-1]), known.argmax(-1)[..., None]), -1)
    return np.where(known.any(-1, keepdims=True), np.take_along_axis(values, rows, -1), 0)


class State:
    """At the origins of a stack. Each reads nothing after it. What is given for each bar is [series, bar]."""

    def __init__(self, stack: Stack, seasons: Mapping[str, LogSeasons]) -> None:
        self.stack, self._seasons, self._at, times = stack, seasons, stack.at, without_repeats(stack.times)
        self._kinds = kinds_of(np.hstack([times[:, :1] - (times[:, :2][:, -1:] - times[:, :1]), times]))
        self.logs: dict[Size, Floats] = {}
        """For each bar, without its season."""

        self.floors: dict[Size, Floats] = {}
        self._levels: dict[Size, Floats] = {}
        for target in SIZES:
            logs, floors = floored_logs(target, stack.values)
            self.logs[target] = logs - self._bar_seasons(target)
            self.floors[target], self._levels[target] = floors[self._at], trailing_mean(self.logs[target], LEVEL_BARS)

    def __len__(self) -> int:
        return len(self.stack.places)

    def level(self, target: Size) -> Floats:
        """[origin, 1]."""
        level: Floats = self._levels[target][self._at][:, None]
        return level

    def season(self, target: Size, kinds: Kinds) -> Floats:
        """[origin, step]."""
        return self._season(target, self._at[0], kinds)

    def _bar_seasons(self, target: Size) -> Floats:
        return self._season(target, np.arange(len(self.stack.symbols)), self._kinds)

    def _season(self, target: Size, owners: Rows, kinds: Kinds) -> Floats:
        seasons = self._seasons.get(target.name)
        return seasons.of(self.stack.symbols, owners, kinds) if seasons else np.zeros(kinds.shape[1:])

    def kinds_ahead(self, future: Times) -> Kinds:
        return kinds_of(np.column_stack([self.stack.times[self._at], future]))

    @cached_property
    def returns(self) -> Floats:
        """For each bar, over the range that was usual for it."""
        closes = self.stack.values[..., CLOSE]
        logs = np.log(np.where(closes > 0, closes, np.nan))
        usual = np.exp(self._levels[RANGE_TARGET] + self._bar_seasons(RANGE_TARGET))
        returns: Floats = (np.diff(logs, prepend=logs[:, :1]) / usual).clip(-_LARGEST, _LARGEST)
        return np.where(np.isnan(returns), 0, returns)

    def last(self, values: Floats, count: int) -> Floats:
        """[origin, bar]: the last values up to each origin. The first stands in for those that there are not."""
        windows: Floats = _windows(values, count)[self._at]
        return windows

    def residuals(self, target: Size, count: int) -> Floats:
        """[origin, bar]: the last logs, without their seasons and the origin's level."""
        return self.last(self.logs[target], count) - self.level(target)

    @cached_property
    def averages(self) -> Floats:
        """[origin, channel, span]: of the range, the volume and the return's size less their levels; of returns."""
        sizes = np.log(np.abs(self.returns) + 0.1)
        channels = [
            *((self.logs[target], self.level(target)) for target in SIZES),
            (sizes, self._means(sizes, LEVEL_BARS)),
            (self.returns, np.zeros(1)),
        ]
        averages = [np.hstack([self._moving(own), self._means(own, _LONG_BARS)]) - level for own, level in channels]
        return np.stack(averages, 1).clip(-_LARGEST, _LARGEST)

    def _moving(self, values: Floats) -> Floats:
        windows, (owners, rows) = _windows(values, _KERNEL_BARS), self._at
        parts = (slice(first, first + _ORIGINS_AT_ONCE) for first in range(0, len(self), _ORIGINS_AT_ONCE))
        return np.concatenate([windows[owners[part], rows[part]] @ _KERNELS for part in parts])

    def _means(self, values: Floats, *counts: int) -> Floats:
        """[origin, count]: `trailing_mean` at the origins alone, of values without blanks."""
        owners, rows = (each[:, None] for each in self._at)
        totals, before = values.cumsum(1), rows - np.array(counts)
        sums = totals[owners, rows] - np.where(before < 0, 0, totals[owners, before.clip(0)])
        means: Floats = sums / np.minimum(rows + 1, counts)
        return means

    @cached_property
    def roughness(self) -> dict[Size, Floats]:
        """[origin, span]: the log of how far bars have lately been from those just before them."""
        roughness = {}
        for target, logs in self.logs.items():
            errors = np.abs(logs - np.hstack([logs[:, :1], trailing_mean(logs, 8)[:, :-1]]))
            roughness[target] = np.log(self._means(errors, 24, LEVEL_BARS, _LONG_BARS) + 0.05)
        return roughness

    def same_slots(self, kinds: Kinds, weekly: bool = False, count: int = _DAYS) -> Floats:
        """[origin, step, target, day]: the residuals of the last bars at each coming bar's time of day, newest first.

        0 where there is none. With `weekly`, on its weekday too.
        """
        (series, length), (owners, origins) = self.stack.times.shape, (each[:, None] for each in self._at)
        own, ahead = (each[0] + weekly * KIND_COUNTS[0] * each[1] for each in (self._kinds, kinds))
        own, ahead = own + _WEEK_SLOTS * np.arange(series)[:, None], ahead + _WEEK_SLOTS * owners
        keys = np.append(np.sort(own * length + np.arange(length)), -1)
        ends = np.searchsorted(keys[:-1], ahead * length + origins, "right")
        slots, rows = np.divmod(keys[(ends[..., None] - 1 - np.arange(count)).clip(-1)], length)
        is_found = (slots == ahead[..., None]) & (origins[..., None] - rows < _LONG_BARS)
        bars = owners[..., None] * length + rows
        residuals = [(self.logs[target] - self._levels[target]).take(bars) for target in SIZES]
        found: Floats = np.stack(residuals, 2).clip(-_LARGEST, _LARGEST) * is_found[:, :, None]
        return found


def _windows(values: Floats, count: int) -> Floats:
    return sliding_window_view(np.hstack([values[:, :1].repeat(count - 1, 1), values]), count, 1)
