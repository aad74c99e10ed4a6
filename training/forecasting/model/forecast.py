"""A forecast, and what makes one: the naive baseline, the statistical model, a network, or a blend of two."""

from bisect import bisect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, wraps
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.histories import Histories, by_column
from stagetune.training.forecasting.data.series import CLOSE, Floats, Rows
from stagetune.training.forecasting.model.candles import Recent, candles
from stagetune.training.forecasting.model.paths import Dealer, paths_through
from stagetune.training.forecasting.model.quantiles import QUANTILES, between_quantiles, closes_between, sizes_between
from stagetune.training.forecasting.model.targets import (
    CLOSE_TARGET,
    RANGE_TARGET,
    SIZES,
    TARGETS,
    VOLUME_TARGET,
    Target,
)

if TYPE_CHECKING:
    import pandas as pd

Owner = TypeVar("Owner")
Made = TypeVar("Made")

_RECENT_BARS = 1000
_BARS_AT_ONCE = 50_000


@dataclass(frozen=True)
class Forecast:
    histories: Histories

    quantiles: Mapping[Target, Floats]
    """[quantile, history, step], at each of QUANTILES."""

    samples: Floats | None = None
    """[history, path, step, column]: a network's own bars."""

    signal: Floats | None = None
    """[history, step]: higher ranks first. NaN for a symbol with too little company."""

    def __getitem__(self, places: Rows) -> "Forecast":
        quantiles = {target: values[:, places] for target, values in self.quantiles.items()}
        samples, signal = (None if each is None else each[places] for each in (self.samples, self.signal))
        return Forecast(self.histories[places], quantiles, samples, signal)

    def quantile(self, level: float, target: Target, lookback: int) -> Floats:
        """[history, step], at any level between 0 and 1. The paths are spread the same way."""
        score = NormalDist().inv_cdf(level)
        weights, known = between_quantiles(score), self.quantiles[target]
        if target is CLOSE_TARGET:
            closes = closes_between(np.array([score]), weights[None], known)[:, 0]
            values = np.maximum(closes, price_floors(self.histories, lookback))
        else:
            values = sizes_between(np.array([score]), weights[None], known, target is RANGE_TARGET)[:, 0]
        place = bisect(QUANTILES, 100 * level)  # rounding must not take it past its neighbours
        bounded: Floats = values.clip(known[:place].max(0, initial=-np.inf), known[place:].min(0, initial=np.inf))
        return bounded

    def references(self, target: Target, lookback: int) -> Floats:
        """[history, 1]: what `Target.scored` measures against."""
        if (key := (target, lookback)) not in self.histories.made:
            references = self.histories.made[key] = np.empty((len(self.histories), 1))
            for stack in self.histories.stacks(lookback):
                references[stack.places, 0] = target.reference(stack, lookback)
        return cast(Floats, self.histories.made[key]).copy()

    def paths(self, dealer: Dealer, lookback: int) -> Iterator[tuple[Rows, Floats]]:
        """A few places at a time, and their bars: [history, path, step, column]. Its samples, if it has any."""
        if self.samples is not None:
            yield np.arange(len(self.histories)), self.samples
            return
        whole, floors = self._with_sizes(lookback), price_floors(self.histories, lookback)
        for places, in_logs in self._batches(dealer.count, floors[:, 0] == 0):
            part = whole[places]
            draws = dealer.draws(part.histories)
            closes = np.maximum(paths_through(part.quantiles[CLOSE_TARGET], draws.shocks), floors[places, None])
            yield places, part._candles(closes, draws.ages, lookback, in_logs)

    def table(self) -> "pd.DataFrame":
        """A row for each history and step."""
        import pandas as pd

        histories, steps = self.histories, self.histories.steps
        columns = {
            "symbol": np.repeat(histories.symbols, steps),
            "timestamp": histories.future.ravel(),
            "origin": np.repeat(histories.origins, steps),
            "step": np.tile(np.arange(1, steps + 1), len(histories)),
            "last_close": np.repeat(histories.last_closes, steps),
        }
        for target, quantiles in self.quantiles.items():
            columns |= {
                f"{target.name}_q{level:02}": quantiles[QUANTILES.index(level)].ravel() for level in target.levels
            }
        if self.signal is not None and np.isfinite(self.signal).any():
            columns["signal"] = self.signal.ravel()
        return pd.DataFrame(columns)

    def _with_sizes(self, lookback: int) -> "Forecast":
        """The naive forecast stands in for a size that it lacks."""
        lacking = tuple(target for target in SIZES if target not in self.quantiles)
        naive = Naive(lookback, lacking).forecast(self.histories).quantiles
        return replace(self, quantiles={**self.quantiles, **{size: np.nan_to_num(own) for size, own in naive.items()}})

    def _batches(self, count: int, in_logs: NDArray[np.bool_]) -> Iterator[tuple[Rows, bool]]:
        """Places of histories that have equally many recent bars, and whether their prices all have logs or none."""
        lengths = self.histories.rows.clip(max=_RECENT_BARS)
        for length, has_logs in sorted(set(zip(lengths.tolist(), in_logs.tolist(), strict=True))):
            places = np.flatnonzero((lengths == length) & (in_logs == has_logs))
            size = max(1, _BARS_AT_ONCE // (count * self.histories.steps + length))
            yield from ((part, has_logs) for part in np.split(places, range(size, len(places), size)))

    def _candles(self, closes: Floats, ages: Rows, lookback: int, in_logs: bool) -> Floats:
        last = [history.last(_RECENT_BARS + 1) for history in self.histories]
        recent = Recent(np.stack([own.times for own in last]), by_column([own.values for own in last]))
        ranges = self.quantiles[RANGE_TARGET] if in_logs else recent.range_quantiles(lookback)
        return candles(recent, self.histories.future, closes, (ranges, self.quantiles[VOLUME_TARGET]), in_logs, ages)


class Forecaster(Protocol):
    def forecast(self, histories: Histories) -> Forecast: ...


def once(method: Callable[[Owner, Histories], Made]) -> Callable[[Owner, Histories], Made]:
    """For costly work that several forecasters build on, such as a network's pass under its blend."""

    @wraps(method)
    def remembered(owner: Owner, histories: Histories) -> Made:
        if (key := (id(owner), method)) not in histories.made:
            made: Any = method(owner, histories)
            # Kept with its histories, a forecast would make a cycle, and hold every batch until the collector came.
            if isinstance(made, Forecast) and made.histories is histories:
                made = partial(Forecast, quantiles=made.quantiles, samples=made.samples, signal=made.signal)
            histories.made[key] = owner, made  # the owner is kept, so that its id stays its own
        _, kept = histories.made[key]
        return cast(Made, kept(histories) if isinstance(kept, partial) else kept)

    return remembered


@dataclass(frozen=True)
class Naive:
    """Each target's baseline, from the lookback alone."""

    lookback: int
    targets: tuple[Target, ...] = tuple(TARGETS.values())

    def forecast(self, histories: Histories) -> Forecast:
        made = {target: np.empty((len(QUANTILES), *histories.future.shape)) for target in self.targets}
        for series, places in histories.by_series():
            for target, quantiles in made.items():
                quantiles[:, places] = target.naive(series, histories.rows[places], self.lookback, histories.steps)
        return Forecast(histories, made)


def price_floors(histories: Histories, lookback: int) -> Floats:
    """[history, 1]: prices that have stayed above zero are not forecast below it."""
    is_positive = np.array([history.values[-lookback:, CLOSE].min() > 0 for history in histories])
    return np.where(is_positive, 0, -np.inf)[:, None]
