"""The validate stage: scores any forecasting model on the config's held-out origins, with each step of its ladder."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import torch

from stagetune.training.base.moments import latest
from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.randomness import Ids
from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.histories import Histories, evenly
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.origins import Origins, choose_origins
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.data.times import is_in_utc
from stagetune.training.forecasting.data.windows import HELD_OUT_WINDOWS, Windows
from stagetune.training.forecasting.folder import Ladder, Model
from stagetune.training.forecasting.limits import SAMPLED_ORIGINS
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.forecast import Forecast, Forecaster
from stagetune.training.forecasting.model.network import Network
from stagetune.training.forecasting.model.quantiles import BANDS
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.scoring.evaluation import INSTANT, Evaluation, add_joint_loss
from stagetune.training.forecasting.scoring.fans import Fan
from stagetune.training.forecasting.scoring.outcomes import (
    quantile_columns_of,
    statistical_name,
    with_baselines,
    with_outcomes,
)
from stagetune.training.forecasting.scoring.scorecard import Scorecard, scorecards
from stagetune.training.forecasting.scoring.stops import stop_chances, stop_distances, stop_scores
from stagetune.training.forecasting.scoring.verdict import baseline_verdict, ladder_of, network_verdict
from stagetune.training.forecasting.stages.covariates import bars_of
from stagetune.training.forecasting.stages.gains import covariate_gains
from stagetune.training.forecasting.stages.portfolio import portfolio_studies
from stagetune.training.forecasting.stages.ranking import judge_ranker
from stagetune.training.forecasting.stages.rolling import as_known, forecast_all
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.significance import Blocks
from stagetune.training.pipeline.stage import CACHE_DATA_CHAMPION

_FANS = 9
_STOP_ORIGINS = 1000
_BARS_AT_ONCE = 2048


def rank(job: Job[ForecastConfig], world: World) -> None:
    validate(job, world, "validation")


def validate(job: Job[ForecastConfig], world: World, split: Literal["test", "validation"] | None = None) -> None:
    bars, buckets = bars_of(job.inputs), job.inputs["build-buckets"]
    index, model = WindowIndex.read(buckets), Model.load(job.inputs["model"], world.device)
    is_ranking, split, card = split is not None, split or index.scored_split, model.card
    origins = choose_origins(bars, buckets, split, job.config.validation.origins)
    assert origins  # build-buckets has seen to that
    used_until, judges_backbone = _fair_from(model, origins, split, is_ranking)
    is_fair = origins.histories.later_than(used_until)
    fair = origins.histories[np.flatnonzero(is_fair)]
    evaluation = Evaluation(
        split=split,
        lineage=card.lineage,
        uses_backbone=card.uses_backbone,
        uses_head=card.uses_head,
        origins=len(origins.histories),
        left_out=len(origins.histories) - len(fair),
    )
    if is_ranking:
        job.note(seen=evaluation.left_out)
    if used_until and not len(fair):
        if world.is_main:
            evaluation.write(job.output, pd.DataFrame())
            Scores(split=split, metrics={}, versus_baseline=evaluation.no_test(used_until)).write(job.output)
            job.note(summary="no scores: the model has used all these bars")
        return

    reads_these_bars, losses = CACHE_DATA_CHAMPION not in job.inputs, {}
    if model.backbone and judges_backbone and reads_these_bars and not evaluation.left_out:
        losses = _held_out_losses(job, world, model.backbone, Windows(bars, buckets, split, HELD_OUT_WINDOWS))
    known = as_known(fair, bars if reads_these_bars else bars_of(job.inputs, CACHE_DATA_CHAMPION))
    ladder = Ladder(model, job.config.validation.paths, job.config.seed)
    contenders = _contenders(ladder, judges_backbone)
    made = forecast_all(job, world, contenders, known, ladder.batches(known, judges_backbone))
    served, made = made["model"], {name: _rebased(forecast, fair) for name, forecast in made.items()}
    sampled = {}
    if ladder.raw and ladder.own and judges_backbone and card.backbone_gives != "targets" and "raw" not in made:
        few = known[places := evenly(len(known), SAMPLED_ORIGINS)]
        own = forecast_all(job, world, {"sampled": ladder.own, "raw": ladder.raw}, few, ladder.raw.batches(few))
        sampled = {name: _rebased(forecast, fair[places]) for name, forecast in own.items()}
    lookback = index.lookbacks[-1]
    stops, walks_stops = _stop_scores(job, world, ladder, served, fair, lookback)
    studies = {}
    if card.covariates and not is_ranking:
        blocks = Blocks(origins.places[is_fair], origins.reach)
        studies["covariates"] = covariate_gains(job, world, ladder, known, blocks)
    if not is_ranking:
        studies |= portfolio_studies(job, world, made["model"])
    if not world.is_main:
        return

    raw = made.pop("raw", None) or sampled.pop("raw", None)
    table = with_baselines(with_outcomes(_table(made | sampled), bars, lookback), bars, lookback)
    if is_in_utc(card.lineage.used_until):  # the gate then compares its origins with a moment in UTC
        origins_at = pd.DataFrame({"symbol": fair.symbols, "origin": fair.origins, INSTANT: fair.instants})
        table = table.merge(origins_at, "left", on=["symbol", "origin"])
    evaluation.fans = Fan.of(made["model"], evenly(len(fair), _FANS // len(made["model"].quantiles)))
    evaluation.write(job.output, table)
    scores = _all_scores(scorecards(table), card, split, judges_backbone)
    if is_ranking and scores.targets:
        add_joint_loss(scores)
    scores.metrics |= stops | losses | (_raw_coverage(raw) if raw else {})
    assert scores.versus_baseline and scores.baseline
    scores.baseline |= walks_stops
    if reads_these_bars and (ranking := judge_ranker(job, model.ranker, bars, buckets, split, used_until)):
        scores.studies["ranking"] = ranking.study()
    scores.versus_baseline = evaluation.noting_left_out(scores.versus_baseline, len(fair), used_until)
    scores.studies |= studies
    scores.write(job.output)
    job.note(summary=f"pinball loss {scores.metrics['pinball']:.4g}, random walk {scores.baseline['pinball']:.4g}")


def _fair_from(model: Model, origins: Origins, split: str, is_ranking: bool) -> tuple[datetime | None, bool]:
    """The last bar that what is served may know, and whether the backbone is new to all the origins after it."""
    lineage = model.card.lineage
    # Without a test split every model has used the scored bars to choose and to calibrate, and the run says so.
    used_here = lineage.used_until if split == "test" else lineage.trained_until
    new_to_backbone = origins.histories.later_than(backbone_saw := latest(used_here, lineage.pretrained_until))
    # A sweep's trials must meet the same origins, whether or not their backbones earned a weight.
    if model.card.uses_backbone or (is_ranking and new_to_backbone.any()):
        return backbone_saw, model.backbone is not None
    is_as_new = np.array_equal(new_to_backbone, origins.histories.later_than(used_here))
    return used_here, model.backbone is not None and is_as_new


def _contenders(ladder: Ladder, judges_backbone: bool) -> dict[str, Forecaster]:
    """`network` is the top of the ladder at full weight. Paths are sampled at every origin only if served."""
    card = ladder.model.card
    is_top = judges_backbone and (card.backbone_gives != "closes" or card.serves_samples)
    contenders = {
        "model": ladder.served,
        "statistical": ladder.statistical,
        "head": ladder.with_head if card.weights and ladder.head and judges_backbone else None,
        "network": (ladder.backbone if is_top else None) or ladder.head if card.weights else ladder.served,
        "raw": ladder.raw if card.serves_samples else None,
    }
    return {name: forecaster for name, forecaster in contenders.items() if forecaster}


def _all_scores(
    cards: Sequence[Scorecard], card: Card, split: Literal["test", "validation"], judges_backbone: bool
) -> Scores:
    """The close's, which hold the others'."""
    scores = _scores(cards[0], card, split, judges_backbone)
    scores.targets = {own.target.name: _scores(own, card, split, judges_backbone) for own in cards[1:]}
    scores.ladder = {own.target.name: ladder_of(own, card, judges_backbone) for own in cards}
    return scores


def _scores(scorecard: Scorecard, card: Card, split: Literal["test", "validation"], judges_backbone: bool) -> Scores:
    others, statistical = dict(scorecard.metrics), statistical_name(scorecard.target)
    return Scores(
        split=split,
        metrics=others.pop("model"),
        baseline=others.pop("baseline"),
        versus_baseline=baseline_verdict(scorecard),
        others=others,
        versus_others={statistical: network_verdict(scorecard, card, judges_backbone)} if statistical in others else {},
    )


def _rebased(forecast: Forecast, histories: Histories) -> Forecast:
    """On the scale of these bars, should the model have read them with another adjustment."""
    factors = (histories.last_closes / forecast.histories.last_closes)[:, None]
    return Forecast(histories, {**forecast.quantiles, CLOSE_TARGET: forecast.quantiles[CLOSE_TARGET] * factors})


def _table(made: Mapping[str, Forecast]) -> pd.DataFrame:
    """A contender that forecast only some of the origins has blanks at the others."""
    table, keys = made["model"].table(), ["symbol", "origin", "step"]
    for name, forecast in made.items():
        columns = {
            column: quantile_columns_of(target, statistical_name(target) if name == "statistical" else name)[level]
            for target in forecast.quantiles
            for level, column in quantile_columns_of(target).items()
        }
        if name != "model":
            table = table.merge(forecast.table()[[*keys, *columns]].rename(columns=columns), "left", on=keys)
    return table


def _stop_scores(
    job: Job[ForecastConfig], world: World, ladder: Ladder, served: Forecast, fair: Histories, lookback: int
) -> tuple[dict[str, float], dict[str, float]]:
    """`served` is of the same origins as `fair`, as the model reads them. A backbone's own paths are sampled again."""
    raw = ladder.raw if ladder.model.card.serves_own_paths else None
    if raw and not raw.network.has_paths:
        return {}, {}
    few = served[places := evenly(len(fair), SAMPLED_ORIGINS if raw else _STOP_ORIGINS)]
    distances = stop_distances(few.histories, lookback)
    batches = job.fitted(ladder.batches(few.histories, runs_backbone=raw is not None))

    def chances(batch: list[int]) -> Floats:
        forecast = ladder.served.forecast(few.histories[batch]) if raw else few[np.array(batch)]
        return stop_chances(forecast, distances[batch], ladder.seed, lookback)

    parts = world.map(chances, batches, partial(job.progress, label="stops"))
    return stop_scores(fair[places], distances, np.vstack(parts)[np.concatenate(batches).argsort()])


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
