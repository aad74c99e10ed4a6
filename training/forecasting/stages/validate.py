"""The validate stage: scores any forecasting model on the config's held-out origins, beside both baselines."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import torch

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.randomness import Ids
from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.origins import choose_origins
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.data.windows import HELD_OUT_WINDOWS, Windows
from stagetune.training.forecasting.folder import forecasters_of, load_network
from stagetune.training.forecasting.model.forecast import Forecast
from stagetune.training.forecasting.model.lineage import latest
from stagetune.training.forecasting.model.network import Network, RawNetwork
from stagetune.training.forecasting.model.quantiles import BANDS, quantile_columns
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.scoring.evaluation import Evaluation
from stagetune.training.forecasting.scoring.fans import Fan
from stagetune.training.forecasting.scoring.outcomes import with_baselines, with_outcomes
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.forecasting.scoring.verdict import network_verdict
from stagetune.training.forecasting.stages.rolling import as_known, forecast_all
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import CACHE_DATA_CHAMPION

_FANS = 6
_BARS_AT_ONCE = 2048


def rank(job: Job[ForecastConfig], world: World) -> None:
    validate(job, world, "validation")


def validate(job: Job[ForecastConfig], world: World, split: Literal["test", "validation"] | None = None) -> None:
    bars, buckets = CachedBars(job.inputs["cache-data"]), job.inputs["build-buckets"]
    index, network = WindowIndex.read(buckets), load_network(job.inputs["model"], world.device)
    is_ranking, split, card = split is not None, split or index.scored_split, network.card
    # Without a test split every model has used the scored bars to choose and to calibrate, and the run says so.
    used_here = card.lineage.used_until if split == "test" else card.lineage.trained_until
    network_saw = latest(used_here, card.lineage.pretrained_until)
    used_until = network_saw if card.uses_network else used_here  # the volatility model knows only the user's bars

    losses = {}
    reads_these_bars = CACHE_DATA_CHAMPION not in job.inputs
    if reads_these_bars and (not network_saw or network_saw < index.periods[split].first):
        losses = _held_out_losses(job, world, network, Windows(bars, buckets, split, HELD_OUT_WINDOWS))
    origins = choose_origins(bars, buckets, split, job.config.validation.origins)
    assert origins  # build-buckets has seen to that
    own = bars if reads_these_bars else CachedBars(job.inputs[CACHE_DATA_CHAMPION])
    known, raw = as_known(origins.histories, own), RawNetwork(network, job.config.validation.paths, job.config.seed)
    made = forecast_all(job, world, forecasters_of(raw), known, raw.batches(known))
    if not world.is_main:
        return

    if is_ranking and origins.later_than(network_saw).any():
        used_until = network_saw  # a sweep's trials must meet the same origins, whether or not they earned a weight
    fair = origins.later_than(used_until)
    if (fair != origins.later_than(network_saw)).any():
        del made["network"], made["raw"]
    made = {name: _rebased(forecast, origins.histories)[np.flatnonzero(fair)] for name, forecast in made.items()}
    lookback = index.lookbacks[-1]
    table = with_baselines(with_outcomes(_table(made), bars, lookback), bars, lookback)
    evaluation = Evaluation(
        split=split,
        lineage=card.lineage,
        uses_network=card.uses_network,
        origins=len(fair),
        left_out=int((~fair).sum()),
        fans=_fans(made["model"]),
    )
    evaluation.write(job.output, table)
    if is_ranking:
        job.note(seen=evaluation.left_out)
    if used_until and not fair.any():
        Scores(split=split, metrics={}, versus_baseline=evaluation.no_test(used_until)).write(job.output)
        job.note(summary="no scores: the model has used all these bars")
        return

    scorecard = Scorecard(table)
    others = dict(scorecard.metrics)
    ours, baseline = others.pop("model"), others.pop("baseline")
    Scores(
        split=split,
        metrics=ours | losses | (_raw_coverage(made["raw"]) if "raw" in made else {}),
        baseline=baseline,
        versus_baseline=evaluation.noting_left_out(scorecard.versus["baseline"], scorecard.forecasts, used_until),
        others=others,
        versus_others={"volatility": network_verdict(scorecard, card)} if card.volatility else {},
    ).write(job.output)
    job.note(summary=f"pinball loss {ours['pinball']:.4g}, random walk {baseline['pinball']:.4g}")


def _rebased(forecast: Forecast, histories: Histories) -> Forecast:
    """On the scale of these bars, should the model have read them with another adjustment."""
    factors = (histories.last_closes / forecast.histories.last_closes)[:, None]
    return Forecast(histories, {**forecast.quantiles, CLOSE_TARGET: forecast.quantiles[CLOSE_TARGET] * factors})


def _table(made: Mapping[str, Forecast]) -> pd.DataFrame:
    table = made["model"].table()
    for name in filter(made.__contains__, ("network", "volatility")):
        table[quantile_columns(name)] = made[name].table()[quantile_columns()]
    return table


def _raw_coverage(raw: Forecast) -> dict[str, float]:
    closes, outcomes = raw.quantiles[CLOSE_TARGET], raw.histories.outcomes(CLOSE_TARGET.values)
    return {
        f"coverage_{band}_raw": float(np.mean((closes[low] <= outcomes) & (outcomes <= closes[high])))
        for band, (low, high) in BANDS.items()
    }


@torch.inference_mode()
def _held_out_losses(job: Job[ForecastConfig], world: World, network: Network, windows: Windows) -> dict[str, float]:
    batches = [
        (bucket, ids)
        for bucket in windows.buckets
        for size in [max(1, _BARS_AT_ONCE // bucket.length)]
        for ids in job.fitted(np.split(np.arange(bucket.size), range(size, bucket.size, size)))
    ]

    def sums(batch: tuple[Bucket, Ids]) -> dict[str, Floats]:
        losses = network.held_out_losses(windows.gather(*batch))
        return {name: np.array([float(values.sum()), values.numel()]) for name, values in losses.items()}

    rows = world.map(sums, batches, partial(job.progress, label="held-out losses"))
    return {name: float(np.divide(*np.sum([row[name] for row in rows], 0))) for name in rows[0]}


def _fans(made: Forecast) -> list[Fan]:
    """Evenly spaced through the period, however well or badly they turned out."""
    count = len(made.histories)
    return Fan.of(made, np.linspace(0, count - 1, min(_FANS, count)).astype(int))
