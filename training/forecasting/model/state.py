"""A symbol's recent bars with their seasons and level taken out. The statistical model and the networks read these."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stagetune.training.forecasting.data.series import Floats, Rows, Series
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.model.seasons import Kinds, LogSeasons, kinds_of
from stagetune.training.forecasting.model.targets import RANGE_TARGET, SIZES, Size, trailing_mean
from stagetune.training.forecasting.model.volatility import MEMORY

_FLOOR_BARS, _LEVEL_BARS, _LONG_BARS = 400, 90, 500  # together they reach back less than MEMORY
_SPANS, _KERNEL_BARS = np.array([1, 3, 8, 24]), 96
_KERNELS = (1 - 2 / (_SPANS + 1)) ** np.arange(_KERNEL_BARS)[::-1, None]
_KERNELS /= _KERNELS.sum(0)
_DAYS = 5
_LARGEST = 5.0
_ORIGINS_AT_ONCE = 4096


def floored_logs(target: Size, series: Series) -> tuple[Floats, Floats]:
    """The log of each bar's value above a floor, and the floor, which is NaN where the bars before it were all 0."""
    values = target.values(series)
    means = trailing_mean(values, _FLOOR_BARS)
    floors = np.where(means > 0, target.floor_share * means, np.nan)
    return _filled(np.log(values + floors)), floors


def _filled(values: Floats) -> Floats:
    """A blank takes the value before it. Those at the start take the first, and nothing is forecast from them."""
    known = np.flatnonzero(np.isfinite(values))
    if not len(known):
        return np.zeros(len(values))
    filled: Floats = values[known[(np.searchsorted(known, np.arange(len(values)), "right") - 1).clip(0)]]
    return filled


class State:
    """At some origins of one series. Each reads the last MEMORY bars at most, and nothing after it."""

    def __init__(self, series: Series, origins: Rows, seasons: Mapping[str, LogSeasons]) -> None:
        first = max(0, int(origins.min()) - MEMORY)
        self.series, self.rows, self._seasons = series[first : int(origins.max()) + 1], origins - first, seasons
        times = self.series.times
        self._kinds = kinds_of(
            np.concatenate([2 * times[:1].view(np.int64) - times[:2][-1:].view(np.int64), times.view(np.int64)]).view(
                times.dtype
            )
        )
        self.logs: dict[Size, Floats] = {}
        """For each bar, without its season."""

        self.floors: dict[Size, Floats] = {}
        self.levels: dict[Size, Floats] = {}
        for target in SIZES:
            logs, floors = floored_logs(target, self.series)
            self.logs[target] = logs - self.season(target, self._kinds)
            self.floors[target], self.levels[target] = floors[self.rows], trailing_mean(self.logs[target], _LEVEL_BARS)

    def season(self, target: Size, kinds: Kinds) -> Floats:
        seasons = self._seasons.get(target.name)
        return seasons.of(self.series.symbol, kinds) if seasons else np.zeros(kinds.shape[1:])

    def kinds_ahead(self, future: Times) -> Kinds:
        return kinds_of(np.column_stack([self.series.times[self.rows], future]))

    @cached_property
    def returns(self) -> Floats:
        """For each bar, over the range that was usual for it."""
        closes = np.log(np.where(self.series.close > 0, self.series.close, np.nan))
        usual = np.exp(self.levels[RANGE_TARGET] + self.season(RANGE_TARGET, self._kinds))
        returns: Floats = np.nan_to_num(np.diff(closes, prepend=closes[0]) / usual).clip(-_LARGEST, _LARGEST)
        return returns

    def last(self, values: Floats, count: int) -> Floats:
        """[origin, bar]: the last values up to each origin. The first stands in for those that there are not."""
        windows: Floats = sliding_window_view(np.pad(values, (count - 1, 0), "edge"), count)[self.rows]
        return windows

    def residuals(self, target: Size, count: int) -> Floats:
        """[origin, bar]: the last logs, without their seasons and the origin's level."""
        return self.last(self.logs[target], count) - self.levels[target][self.rows, None]

    @cached_property
    def averages(self) -> Floats:
        """[origin, channel, span]: of the range, the volume and the return's size less their levels; of returns."""
        sizes = np.log(np.abs(self.returns) + 0.1)
        channels = [
            *((self.logs[target], self.levels[target]) for target in SIZES),
            (sizes, trailing_mean(sizes, _LEVEL_BARS)),
            (self.returns, np.zeros(len(sizes))),
        ]
        averages = [
            np.column_stack([self._moving(values), trailing_mean(values, _LONG_BARS)[self.rows]])
            - level[self.rows, None]
            for values, level in channels
        ]
        return np.stack(averages, 1).clip(-_LARGEST, _LARGEST)

    def _moving(self, values: Floats) -> Floats:
        windows = sliding_window_view(np.pad(values, (_KERNEL_BARS - 1, 0), "edge"), _KERNEL_BARS)
        parts = np.array_split(self.rows, 1 + len(self.rows) // _ORIGINS_AT_ONCE)
        return np.concatenate([windows[rows] @ _KERNELS for rows in parts])

    def roughness(self, target: Size) -> Floats:
        """[origin, span]: the log of how far bars have lately been from those just before them."""
        logs = self.logs[target]
        errors = np.abs(logs - np.concatenate([logs[:1], trailing_mean(logs, 8)[:-1]]))
        means = [trailing_mean(errors, count)[self.rows] for count in (24, _LEVEL_BARS, _LONG_BARS)]
        return np.log(np.column_stack(means) + 0.05)

    def same_slots(self, kinds: Kinds, weekly: bool = False, count: int = _DAYS) -> Floats:
        """[origin, step, target, day]: the residuals of the last bars at each coming bar's time of day, newest first.

        0 where there is none. With `weekly`, on its weekday too.
        """
        own, ahead = (each[0] + weekly * 1000 * each[1] for each in (self._kinds, kinds))
        length = len(own)
        keys = np.append(np.sort(own * length + np.arange(length)), -1)
        ends = np.searchsorted(keys[:-1], ahead * length + self.rows[:, None], "right")
        slots, rows = np.divmod(keys[(ends[..., None] - 1 - np.arange(count)).clip(-1)], length)
        is_found = (slots == ahead[..., None]) & (self.rows[:, None, None] - rows < _LONG_BARS)
        residuals = [
            (self.logs[target] - self.levels[target]).clip(-_LARGEST, _LARGEST)[rows] * is_found for target in SIZES
        ]
        return np.stack(residuals, 2)
