"""The calibrate stage: fits the volatility model, the network's bands and their blend, and makes the model folder."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path

import numpy as np

from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import Bars, CachedBars
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.origins import choose_origins
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.families import FAMILIES
from stagetune.training.forecasting.folder import save_network
from stagetune.training.forecasting.model.blend import Blend
from stagetune.training.forecasting.model.calibration import PATH_COUNTS, Calibration
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.family import Family, part_folder
from stagetune.training.forecasting.model.lineage import Lineage, latest
from stagetune.training.forecasting.model.network import Network, RawNetwork
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.model.volatility import Volatility
from stagetune.training.forecasting.stages.rolling import as_known, sample_closes
from stagetune.training.forecasting.stages.weights import fit_blend
from stagetune.training.pipeline.card import copy_adapter
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.significance import Blocks

_FEW_ORIGINS = 20
_BARS_FOR_A_SIZE = 1000
_LEAST_MOVE = 1e-6


def calibrate(job: Job[ForecastConfig], world: World) -> None:
    bars, family = CachedBars(job.inputs["cache-data"]), FAMILIES[job.config.predictor.family]
    parts = {part: part_folder(job.inputs[part], part) for part in family.parts}
    network, count = calibrated(job, world, bars, job.inputs["build-buckets"], parts)
    if not world.is_main:
        return
    save_network(network, job.output)
    copy_adapter(job.inputs["predictor"], job.output)

    card, lineage = network.card, network.card.lineage
    learnt = latest(lineage.trained_until, lineage.pretrained_until)
    is_told = card.blend is not None and learnt == lineage.pretrained_until  # by the run, which warns of a cutoff
    if learnt and not count and not is_told:
        result = "It gets no weight in the forecast" if card.blend else "Its bands are its own, and usually too narrow"
        job.warn(
            f"The network may have learnt from bars up to {format_time(learnt)}, and no validation forecast starts "
            f"later, so it cannot be calibrated. {result}."
        )
    elif 0 < count < _FEW_ORIGINS:
        job.warn(
            f"The calibration rests on only {count} forecasts, too few to trust. "
            "Lengthen data.split.validation or raise validate.origins."
        )
    job.note(origins=count, last_bars=last_bars(bars))
    if card.blend is None:
        job.note(summary="the network alone")
    else:
        summary = f"the network's weight: {card.blend.centre:.0%} in the centre, {card.blend.spread:.0%} in the spread"
        job.note(summary=summary, weights=card.blend.model_dump(exclude={"width"}))


def calibrated(
    job: Job[ForecastConfig], world: World, bars: CachedBars, buckets: Path, parts: Mapping[str, Path]
) -> tuple[Network, int]:
    """The network with its card, and the number of origins that it was fitted on."""
    config, index, family = job.config, WindowIndex.read(buckets), FAMILIES[job.config.predictor.family]
    lineage = Lineage(used_until=index.periods["validation"].last)
    for folder in parts.values():
        lineage |= _lineage(folder, family, config.predictor.cutoff)
    card = Card(
        family=family.name,
        lookbacks=index.lookbacks,
        horizon=index.horizon,
        clip=index.clip,
        timezone=config.data.timezone,
        adjust=config.data.adjust,
        jumps=config.data.jumps,
        bar_sizes=sorted(filter(None, {series[:_BARS_FOR_A_SIZE].bar_size for series in bars})),
        volatility=Volatility.fit(bars, index.horizon, index.periods["train"].last, index.periods["train"].first),
        blend=Blend() if config.calibrate.blend else None,
        lineage=lineage,
    )
    raw = RawNetwork(family.load(parts, card, world.device), PATH_COUNTS[0], config.seed)
    # On bars that it or an ancestor has learnt from, a network would earn narrow bands and a weight by memory.
    learnt = latest(lineage.trained_until, lineage.pretrained_until)
    if not (origins := choose_origins(bars, buckets, "validation", config.validation.origins, after=learnt)):
        return raw.network, 0

    known = as_known(origins.histories, bars)
    closes, last = sample_closes(job, world, raw, known), known.last_closes[:, None]
    paths, walk = closes / last[:, None] - 1, np.maximum(raw.walk(known) / last, _LEAST_MOVE)
    outcomes = known.outcomes(CLOSE_TARGET.values) / last - 1
    card.calibration = Calibration.fit(paths, walk, outcomes)
    if card.blend and card.volatility:
        volatility = card.volatility.forecast(known).quantiles[CLOSE_TARGET] / last - 1
        alone = card.calibration.quantiles(paths, walk).clip(-1)
        card.blend = fit_blend(volatility, alone, outcomes, Blocks(origins.places, origins.reach))
    return raw.network, len(known)


def last_bars(bars: Bars) -> dict[str, str]:
    """By symbol. A later run is held against them before it may change what is served."""
    return {series.symbol: series.end.isoformat() for series in bars}


def _lineage(part: Path, family: Family, stated: date | None) -> Lineage:
    """A stated cutoff takes the place of the family's, but does not undo one that is on record."""
    lineage = Lineage.read(part)
    if not lineage.pretrained:
        return lineage
    return lineage | Lineage(cutoff=stated or lineage.cutoff or family.cutoff(part))
