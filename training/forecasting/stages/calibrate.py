"""The calibrate stage: weighs the head and the backbone against the statistical model, and makes the model folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from stagetune.training.base.moments import latest
from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import Bars, CachedBars
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.origins import Origins, choose_origins
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.families import FAMILIES
from stagetune.training.forecasting.folder import HEAD, RANKER, Ladder, Model
from stagetune.training.forecasting.head.network import Head
from stagetune.training.forecasting.limits import SAMPLED_ORIGINS
from stagetune.training.forecasting.model.calibration import PATH_COUNTS, Calibration
from stagetune.training.forecasting.model.card import Card, Gives, Weights
from stagetune.training.forecasting.model.covariates.effects import Covariate
from stagetune.training.forecasting.model.family import Family, part_folder
from stagetune.training.forecasting.model.forecast import Forecaster
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.forecasting.model.network import RawNetwork
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.ranking.sections import FEWEST_SYMBOLS
from stagetune.training.forecasting.stages.covariates import bars_of, chosen_covariates
from stagetune.training.forecasting.stages.finetune_head import head_origins
from stagetune.training.forecasting.stages.ranking import judge_ranker, linear_ranker
from stagetune.training.forecasting.stages.rolling import as_known, forecast_all, sample_closes
from stagetune.training.forecasting.stages.weights import fit_blends
from stagetune.training.pipeline.card import copy_adapter
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.significance import Blocks

_FEW_ORIGINS = 20
_BARS_FOR_A_SIZE = 1000
_LEAST_MOVE = 1e-6


def calibrate(job: Job[ForecastConfig], world: World) -> None:
    bars, family = bars_of(job.inputs), FAMILIES[job.config.predictor.family]
    parts = {part: part_folder(job.inputs[part], part) for part in (*family.parts, HEAD) if part in job.inputs}
    if HEAD in parts and (parts[HEAD] / RANKER).is_dir():
        parts[RANKER] = parts[HEAD] / RANKER
    buckets, covariates = job.inputs["build-buckets"], chosen_covariates(job.inputs)
    model, count, backbone_count = calibrated(job, world, bars, buckets, parts, family.gives, covariates)
    if not world.is_main:
        return
    model.save(job.output)
    if model.backbone:
        copy_adapter(job.inputs["predictor"], job.output)

    card = model.card
    learnt = latest(card.lineage.trained_until, card.lineage.pretrained_until)
    is_told = card.weights and learnt == card.lineage.pretrained_until  # by the run, which warns of a cutoff
    if model.backbone and learnt and not backbone_count and not is_told:
        result = (
            "It gets no weight in the forecast" if card.weights else "Its bands are its own, and usually too narrow"
        )
        job.warn(
            f"The backbone may have learnt from bars up to {format_time(learnt)}, and no validation forecast starts "
            f"later, so it cannot be calibrated. {result}."
        )
    elif 0 < (fewest := backbone_count or count) < _FEW_ORIGINS:
        job.warn(
            f"The calibration rests on only {fewest} forecasts, too few to trust. "
            "Lengthen data.split.validation or raise validate.origins."
        )
    job.note(origins=count, backbone_origins=backbone_count, last_bars=last_bars(bars), summary=_summary(card))
    job.note(**card.model_dump(include={"weights"}))


def calibrated(
    job: Job[ForecastConfig],
    world: World,
    bars: CachedBars,
    buckets: Path,
    parts: Mapping[str, Path],
    gives: Gives,
    covariates: Sequence[Covariate],
) -> tuple[Model, int, int]:
    """The model with a new card, the number of origins that it was fitted on, and how many weighed the backbone."""
    config, index = job.config, WindowIndex.read(buckets)
    card = _card(config, bars, index, parts, gives, covariates)
    model, wanted = Model.of(card, parts, world.device), config.validation.origins

    def weigh(ladder: Ladder, lower: Forecaster, upper: Forecaster, origins: Origins, weight: str) -> None:
        known, is_backbone = as_known(origins.histories, bars), weight == "backbone"
        if weight == "alone":
            known = replace(known, company=())
        made = forecast_all(job, world, {"lower": lower, "upper": upper}, known, ladder.batches(known, is_backbone))
        was_fitted = is_backbone and gives == "closes"
        blends = fit_blends(
            made["lower"], made["upper"], card.lookback, Blocks(origins.places, origins.reach), was_fitted
        )
        for target, blend in blends.items():
            setattr((card.weights or {})[target], weight, blend)

    origins, ladder = choose_origins(bars, buckets, "validation", wanted), Ladder(model)
    assert origins and ladder.statistical  # build-buckets has seen to the first
    if card.weights and ladder.head:
        weigh(ladder, ladder.statistical, ladder.head, origins, "head")
        if model.head and model.head.shape.least_company:
            weigh(ladder, ladder.statistical, ladder.head, origins, "alone")
    if not model.head and not model.ranker and len(bars) >= FEWEST_SYMBOLS:
        trained = head_origins(bars, index, index.periods["train"].first, index.periods["train"].last)
        model = replace(model, ranker=linear_ranker(world, trained, covariates))
    if model.ranker:
        ranking = judge_ranker(job, model.ranker, bars, buckets, "validation", None)
        card.signal_is_real = ranking is not None and ranking.is_real

    # On bars that it or an ancestor has learnt from, a backbone would earn narrow bands and a weight by memory.
    learnt = latest(card.lineage.trained_until, card.lineage.pretrained_until)
    if not model.backbone or not (unseen := choose_origins(bars, buckets, "validation", wanted, after=learnt)):
        return model, len(origins.histories), 0
    if gives != "targets":
        sampled = unseen.histories.evenly(wanted if card.serves_samples or gives == "closes" else SAMPLED_ORIGINS)
        raw = RawNetwork(model.backbone, PATH_COUNTS[0], config.seed)
        card.calibration = _calibration(job, world, raw, as_known(sampled, bars))
    ladder = Ladder(model, PATH_COUNTS[0], config.seed)
    if card.weights and ladder.with_head and ladder.backbone:
        weigh(ladder, ladder.with_head, ladder.backbone, unseen, "backbone")
    return model, len(origins.histories), len(unseen.histories)


def _card(
    config: ForecastConfig,
    bars: Bars,
    index: WindowIndex,
    parts: Mapping[str, Path],
    gives: Gives,
    covariates: Sequence[Covariate],
) -> Card:
    """With the statistical model, and no weight yet."""
    family, trained = FAMILIES[config.predictor.family], index.periods["train"]
    lineage = Lineage(
        trained_until=trained.last if HEAD in parts else None, used_until=index.periods["validation"].last
    )
    for part in family.parts:
        lineage |= _lineage(parts[part], family, config.predictor.cutoff)
    statistical = Statistical.fit(
        bars, config.data.targets, index.horizon, trained.last, trained.first, targets_of_head(parts), covariates
    )
    return Card(
        family=family.name,
        lookbacks=index.lookbacks,
        horizon=index.horizon,
        clip=index.clip,
        **config.data.model_dump(include={"timezone", "adjust", "jumps"}),
        bar_sizes=sorted(filter(None, {series[:_BARS_FOR_A_SIZE].bar_size for series in bars})),
        volatility=statistical.volatility,
        sizes=statistical.sizes,
        covariates=list(statistical.covariates),
        has_head=HEAD in parts,
        backbone_gives=gives,
        weights={target.name: Weights() for target in statistical.targets} if config.calibrate.blend else None,
        lineage=lineage,
    )


def targets_of_head(parts: Mapping[str, Path]) -> list[str] | None:
    return Head.load(parts[HEAD]).shape.targets if HEAD in parts else None


def _calibration(job: Job[ForecastConfig], world: World, raw: RawNetwork, known: Histories) -> Calibration:
    """In returns, so that every symbol counts alike."""
    closes, last = sample_closes(job, world, raw, known), known.last_closes[:, None]
    walk, outcomes = np.maximum(raw.walk(known) / last, _LEAST_MOVE), known.outcomes(CLOSE_TARGET.values) / last - 1
    return Calibration.fit(closes / last[:, None] - 1, walk, outcomes)


def _summary(card: Card) -> str:
    if card.weights is None:
        return "the network alone"
    earned = {
        name: [target for target, weights in card.weights.items() if getattr(weights, name).has_weight]
        for name in ("head", "backbone")
    }
    said = [f"the {name} has weight in {', '.join(targets)}" for name, targets in earned.items() if targets]
    return "; ".join(said) or "no network has weight"


def last_bars(bars: Bars) -> dict[str, str]:
    """By symbol. A later run is held against them before it may change what is served."""
    return {series.symbol: series.end.isoformat() for series in bars}


def _lineage(part: Path, family: Family, stated: date | None) -> Lineage:
    """A stated cutoff takes the place of the family's, but does not undo one that is on record."""
    lineage = Lineage.read(part)
    if not lineage.pretrained:
        return lineage
    return lineage | Lineage(cutoff=stated or lineage.cutoff or family.cutoff(part))
