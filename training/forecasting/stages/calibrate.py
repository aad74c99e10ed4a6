"""The calibrate stage: fits the volatility model, the network's bands and their blend, and makes the model folder."""

from datetime import date
from itertools import pairwise
from pathlib import Path

import numpy as np

from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.origins import choose_origins
from stagetune.training.forecasting.data.spacing import measure
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.families import family_of
from stagetune.training.forecasting.model.blend import Blend
from stagetune.training.forecasting.model.calibration import PATH_COUNTS, Calibration
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.family import Family, part_folder
from stagetune.training.forecasting.model.lineage import Lineage, latest
from stagetune.training.forecasting.model.volatility import Volatility
from stagetune.training.forecasting.stages.rolling import rolling_forecasts
from stagetune.training.pipeline.card import copy_adapter
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.significance import Blocks

_FEW_ORIGINS = 20
_BARS_FOR_A_SIZE = 1000


def calibrate(job: Job[ForecastConfig], world: World) -> None:
    bars, buckets, data = CachedBars(job.inputs["cache-data"]), job.inputs["build-buckets"], job.config.data
    index, family = WindowIndex.read(buckets), family_of(job.inputs["predictor"])
    parts = {part: part_folder(job.inputs[part], part) for part in family.parts}
    lineage = Lineage(used_until=index.periods["validation"].last)
    for folder in parts.values():
        lineage |= _lineage(folder, family, job.config.predictor.cutoff)
    card = Card(
        lookbacks=index.lookbacks,
        horizon=index.horizon,
        clip=index.clip,
        timezone=data.timezone,
        adjust=data.adjust,
        jumps=data.jumps,
        bar_sizes=_bar_sizes(bars),
        blend=Blend() if job.config.calibrate.blend else None,
        lineage=lineage,
    )

    network = family.load(parts, card, world.device)
    # On bars that it or an ancestor has learnt from, a network would earn narrow bands and a weight by memory.
    learnt = latest(lineage.trained_until, lineage.pretrained_until)
    origins = choose_origins(bars, buckets, "validation", job.config.validation.origins, after=learnt)
    made = rolling_forecasts(job, world, network, origins, PATH_COUNTS[0]) if origins else None
    if not world.is_main:
        return

    training = index.periods["train"]
    card.volatility = Volatility.fit(bars, index.horizon, training.last, training.first)
    if made:
        card.calibration = Calibration.fit(made.paths, made.walk, made.outcomes)
    if made and card.blend:
        blocks = Blocks(made.origins.places, made.origins.reach)
        card.blend = Blend.fit(made.volatility(card.volatility), made.network(card.calibration), made.outcomes, blocks)
    card.write(job.output)
    network.save(job.output)
    copy_adapter(job.inputs["predictor"], job.output)
    for part in parts:
        lineage.write(job.output / part)

    count = len(made.outcomes) if made else 0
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


def last_bars(bars: CachedBars) -> dict[str, str]:
    """By symbol. A later run is held against them before it may change what is served."""
    ends = bars.times[bars.offsets[1:] - 1].tolist()
    return {symbol: end.isoformat() for symbol, end in zip(bars.symbols, ends, strict=True)}


def _lineage(part: Path, family: Family, stated: date | None) -> Lineage:
    """A stated cutoff takes the place of the family's, but does not undo one that is on record."""
    lineage = Lineage.read(part)
    if not lineage.pretrained:
        return lineage
    return lineage | Lineage(cutoff=stated or lineage.cutoff or family.cutoff(part))


def _bar_sizes(bars: CachedBars) -> list[int]:
    times = bars.times.view(np.int64)
    sizes = {measure(times[start:end][:_BARS_FOR_A_SIZE]).size for start, end in pairwise(bars.offsets)}
    return sorted(filter(None, sizes))
