"""Forecasts from many origins of a held-out split, shared out among the ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from stagetune.training.base.errors import StagetuneError
from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.origins import Origins, typical_move
from stagetune.training.forecasting.data.series import CLOSE, Floats
from stagetune.training.forecasting.data.unbroken import spliced
from stagetune.training.forecasting.model.calibration import Calibration
from stagetune.training.forecasting.model.network import History, Network, Sampling
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.model.targets import walk_spread
from stagetune.training.forecasting.model.volatility import Volatility
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.stage import CACHE_DATA, CACHE_DATA_CHAMPION


@dataclass(frozen=True)
class RollingForecasts:
    """As returns since the origin's close: price levels would flatter any forecaster."""

    origins: Origins

    histories: list[History]
    """In prices as the model reads them, with all that was known at each origin."""

    last_closes: Floats
    """[origin, 1], among the bars that it is scored on."""

    paths: Floats
    """[origin, path, step]; the others are [origin, step]."""

    raw: Floats
    """[quantile, origin, step]: the network's own quantiles."""

    outcomes: Floats

    walk: Floats
    """The spread of a random walk over the history that the model saw, for its bands."""

    def network(self, calibration: Calibration | None) -> Floats:
        """[quantile, origin, step]: what the network would serve alone."""
        return (calibration.quantiles(self.paths, self.walk) if calibration else self.raw).clip(-1)

    def volatility(self, model: Volatility) -> Floats:
        return model.after(self.histories) / _last_closes(self.histories) - 1


def rolling_forecasts(
    job: Job[ForecastConfig], world: World, network: Network, origins: Origins, paths: int
) -> RollingForecasts:
    bars, index = CachedBars(job.inputs[CACHE_DATA]), WindowIndex.read(job.inputs["build-buckets"])
    own = CachedBars(job.inputs[CACHE_DATA_CHAMPION]) if CACHE_DATA_CHAMPION in job.inputs else bars
    known = _histories(bars, own, origins, index.horizon)
    paths = network.sample_count(paths)
    histories = [network.trimmed(history) for history in known]

    def sample_closes(batch: Sequence[int]) -> tuple[Floats, Floats]:
        made = network.forecast([histories[place] for place in batch], paths, job.config.seed, Sampling())
        return made.samples[..., CLOSE].copy(), made.quantiles

    batches = job.fitted(network.batches(histories, paths))
    closes = np.empty((len(histories), paths, index.horizon))
    raw = np.empty((len(QUANTILES), len(histories), index.horizon))
    sampled = world.map(sample_closes, batches, partial(job.progress, label="forecasts"))
    for batch, values in zip(batches, sampled, strict=True):
        closes[batch], raw[:, batch] = values
    if not np.isfinite(closes).all():
        raise StagetuneError("the model's forecasts are not finite numbers", fix="train it with a lower learning_rate")

    closes_then = bars.values[origins.rows[:, None] + np.arange(index.horizon + 1), CLOSE]
    last = _last_closes(known)
    seen = np.array([typical_move(history.values[:, CLOSE]) for history in histories])
    trailing = np.array([typical_move(history.values[-index.lookbacks[-1] :, CLOSE]) for history in known])
    return RollingForecasts(
        origins,
        known,
        closes_then[:, :1],
        closes / last[:, None] - 1,
        raw / last - 1,
        closes_then[:, 1:] / closes_then[:, :1] - 1,
        walk_spread(np.where(seen > 0, seen, trailing) / last[:, 0], index.horizon),
    )


def _histories(bars: CachedBars, own: CachedBars, origins: Origins, horizon: int) -> list[History]:
    """From `own`, which are the same files as the model reads them. Earlier jumps are spliced, as `predict` does."""
    numbers = {symbol: number for number, symbol in enumerate(own.symbols)}

    @cache
    def series(start: int, end: int) -> Floats:
        return spliced(own.values[start:end], own.jumps[(start < own.jumps) & (own.jumps < end)] - start)

    histories = []
    for row, number in zip(origins.rows, origins.symbols, strict=True):
        symbol = bars.symbols[number]
        start, end = own.offsets[numbers[symbol] : numbers[symbol] + 2]
        count = max(2, int(np.searchsorted(own.times[start:end], bars.times[row], side="right")))
        values = series(start, own.jumps[own.jumps >= start + count].min(initial=end))
        future = bars.times[row + 1 : row + 1 + horizon]
        histories.append(History(symbol, own.times[start : start + count], values[:count], future))
    return histories


def _last_closes(histories: Sequence[History]) -> Floats:
    return np.array([history.values[-1:, CLOSE] for history in histories])
