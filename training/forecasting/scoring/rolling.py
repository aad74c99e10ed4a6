"""Forecasts from many origins of a held-out split, shared out among the ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from stagetune.training.engine.world import World
from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.calibration import QUANTILES, Calibration, Floats, walk_spread
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.network import History, Network, Sampling
from stagetune.training.forecasting.volatility import Volatility
from stagetune.training.forecasting.windows.index import WindowIndex
from stagetune.training.forecasting.windows.origins import CLOSE, Origins, choose_origins, typical_move
from stagetune.training.pipeline.errors import StagetuneError
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import SplitName


@dataclass(frozen=True)
class RollingForecasts:
    """As returns since the origin's close: price levels would flatter any forecaster."""

    origins: Origins

    histories: list[History]
    """In prices, with all that was known at each origin."""

    paths: Floats
    """[origin, path, step]; the others are [origin, step]."""

    raw: Floats
    """[quantile, origin, step]: the network's own quantiles."""

    outcomes: Floats

    walk: Floats
    """The spread of a random walk over the history that the model saw, for its bands."""

    @property
    def last_closes(self) -> Floats:
        """[origin, 1]."""
        return np.array([history.values[-1:, CLOSE] for history in self.histories])

    def network(self, calibration: Calibration | None) -> Floats:
        """[quantile, origin, step]: what the network would serve alone."""
        return (calibration.quantiles(self.paths, self.walk) if calibration else self.raw).clip(-1)

    def volatility(self, model: Volatility) -> Floats:
        return model.after(self.histories) / self.last_closes - 1


def rolling_forecasts(
    job: Job[ForecastConfig], world: World, network: Network, split: SplitName, paths: int
) -> RollingForecasts:
    bars, index = Bars(job.inputs["cache-data"]), WindowIndex.read(job.inputs["build-buckets"])
    origins = choose_origins(bars, job.inputs["build-buckets"], split, job.config.validation.origins)
    known = [
        History(
            bars.symbols[symbol],
            bars.times[bars.offsets[symbol] : row + 1],
            bars.values[bars.offsets[symbol] : row + 1],
            bars.times[row + 1 : row + 1 + index.horizon],
        )
        for row, symbol in zip(origins.rows, origins.symbols, strict=True)
    ]
    paths = network.sample_count(paths)
    histories = [network.trimmed(history) for history in known]

    def sample_closes(batch: Sequence[int]) -> tuple[Floats, Floats]:
        made = network.forecast([histories[place] for place in batch], paths, job.config.seed, Sampling())
        return made.samples[..., CLOSE].copy(), made.quantiles

    batches = network.batches(histories, paths, job.micro_batch_shrink)
    closes = np.empty((len(histories), paths, index.horizon))
    raw = np.empty((len(QUANTILES), len(histories), index.horizon))
    sampled = world.map(sample_closes, batches, partial(job.progress, label="forecasts"))
    for batch, values in zip(batches, sampled, strict=True):
        closes[batch], raw[:, batch] = values
    if not np.isfinite(closes).all():
        raise StagetuneError("the model's forecasts are not finite numbers", fix="train it with a lower learning_rate")

    last = bars.values[origins.rows, CLOSE]
    outcomes = bars.values[origins.rows[:, None] + np.arange(1, index.horizon + 1), CLOSE]
    seen = np.array([typical_move(history.values[:, CLOSE]) for history in histories])
    trailing = np.array([typical_move(history.values[-index.lookbacks[-1] :, CLOSE]) for history in known])
    return RollingForecasts(
        origins,
        known,
        closes / last[:, None, None] - 1,
        raw / last[:, None] - 1,
        outcomes / last[:, None] - 1,
        walk_spread(np.where(seen > 0, seen, trailing) / last, index.horizon),
    )
