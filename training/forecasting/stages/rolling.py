"""Forecasts from many origins of a held-out split, shared out among the ranks."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from stagetune.training.base.errors import StagetuneError
from stagetune.training.engine.world import World
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import CLOSE, Floats
from stagetune.training.forecasting.model.forecast import Forecast, Forecaster
from stagetune.training.forecasting.model.network import RawNetwork
from stagetune.training.forecasting.model.targets import TARGETS
from stagetune.training.pipeline.job import Job


def as_known(histories: Histories, bars: Bars) -> Histories:
    """The same origins among `bars`, which a model may read another way, as `predict` would have had them then."""
    series, rows = list(histories.series), np.empty(len(histories), np.int64)
    for theirs, places in histories.by_series():
        own = bars[theirs.symbol]
        rows[places] = np.searchsorted(own.times, histories.origins[places], "right").clip(2) - 1
        ends = np.searchsorted(own.breaks.jumps, rows[places], "right").tolist()
        spliced = {end: own.spliced([*own.breaks.jumps, None][end]) for end in set(ends)}
        for place, end in zip(places.tolist(), ends, strict=True):
            series[place] = spliced[end]
    return Histories(series, rows, histories.future, list(bars))


def forecast_all(
    job: Job[Any],
    world: World,
    forecasters: Mapping[str, Forecaster],
    histories: Histories,
    batches: Sequence[list[int]],
) -> dict[str, Forecast]:
    """Without their samples."""

    def forecast(places: list[int]) -> dict[str, dict[str, Floats]]:
        batch = histories[places]
        made = {name: forecaster.forecast(batch).quantiles for name, forecaster in forecasters.items()}
        return {name: {target.name: values for target, values in own.items()} for name, own in made.items()}

    batches = job.fitted(batches)
    parts, order = world.map(forecast, batches, partial(job.progress, label="forecasts")), _order(batches)
    return {
        name: Forecast(
            histories,
            {TARGETS[target]: _finite(np.hstack([part[name][target] for part in parts])[:, order]) for target in own},
        )
        for name, own in parts[0].items()
    }


def sample_closes(job: Job[Any], world: World, raw: RawNetwork, histories: Histories) -> Floats:
    """[history, path, step]."""

    def sample(places: list[int]) -> Floats:
        samples = raw.forecast(histories[places]).samples
        assert samples is not None
        return samples[..., CLOSE].copy()

    batches = job.fitted(raw.batches(histories))
    return _finite(np.vstack(world.map(sample, batches, partial(job.progress, label="forecasts")))[_order(batches)])


def _order(batches: Sequence[list[int]]) -> np.ndarray:
    return np.concatenate(batches).argsort()


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise StagetuneError("the model's forecasts are not finite numbers", fix="train it with a lower learning_rate")
    return values
