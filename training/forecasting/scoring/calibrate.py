"""The calibrate stage: fits the volatility model, the network's bands and their blend, and makes the model folder."""

from itertools import pairwise

import numpy as np

from stagetune.training.engine.world import World
from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.bars.spacing import measure
from stagetune.training.forecasting.blend import Blend
from stagetune.training.forecasting.calibration import PATH_COUNTS, Calibration, Floats
from stagetune.training.forecasting.card import Card
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.families import family_of
from stagetune.training.forecasting.family import part_folder
from stagetune.training.forecasting.lineage import Lineage
from stagetune.training.forecasting.scoring.rolling import RollingForecasts, rolling_forecasts
from stagetune.training.forecasting.scoring.significance import Blocks
from stagetune.training.forecasting.volatility import Volatility
from stagetune.training.forecasting.windows.index import WindowIndex
from stagetune.training.pipeline.card import copy_adapter
from stagetune.training.pipeline.job import Job

_FEW_ORIGINS = 20
_BARS_FOR_A_SIZE = 1000


def calibrate(job: Job[ForecastConfig], world: World) -> None:
    bars, index = Bars(job.inputs["cache-data"]), WindowIndex.read(job.inputs["build-buckets"])
    family = family_of(job.inputs["predictor"])
    parts = {part: part_folder(job.inputs[part], part) for part in family.parts}
    lineage = Lineage(used_until=index.periods["validation"].last)
    for folder in parts.values():
        lineage |= Lineage.read(folder)
    card = Card(
        lookbacks=index.lookbacks,
        horizon=index.horizon,
        clip=index.clip,
        timezone=job.config.data.timezone,
        adjust=bool(job.config.data.adjust),
        bar_sizes=_bar_sizes(bars),
        lineage=lineage,
    )

    network = family.load(parts, card, world.device)
    made = rolling_forecasts(job, world, network, "validation", PATH_COUNTS[0])
    if not world.is_main:
        return

    training = index.periods["train"]
    card.volatility = Volatility.fit(bars, index.horizon, training.last, training.first)
    card.calibration = Calibration.fit(made.paths, made.walk, made.outcomes)
    if job.config.calibrate.blend:
        card.blend = _fit_blend(made, made.volatility(card.volatility), made.network(card.calibration), lineage)
    card.write(job.output)
    network.save(job.output)
    copy_adapter(job.inputs["predictor"], job.output)
    for part in parts:
        lineage.write(job.output / part)

    count = len(made.outcomes)
    if count < _FEW_ORIGINS:
        job.warn(
            f"The calibration rests on only {count} forecasts, too few to trust. "
            "Lengthen data.split.validation or raise validate.origins."
        )
    if card.blend is None:
        job.note(summary="the network alone", origins=count)
    else:
        summary = f"the network's weight: {card.blend.centre:.0%} in the centre, {card.blend.spread:.0%} in the spread"
        job.note(summary=summary, origins=count, weights=card.blend.model_dump(exclude={"width"}))


def _fit_blend(made: RollingForecasts, volatility: Floats, network: Floats, lineage: Lineage) -> Blend:
    """An ancestor may have trained on validation bars, where it would earn a weight by having seen them."""
    fair = made.origins.later_than(lineage.trained_until)
    if not fair.any():
        return Blend()
    blocks = Blocks(made.origins.places[fair], made.origins.reach)
    return Blend.fit(volatility[:, fair], network[:, fair], made.outcomes[fair], blocks)


def _bar_sizes(bars: Bars) -> list[int]:
    times = bars.times.view(np.int64)
    sizes = {measure(times[start:end][:_BARS_FOR_A_SIZE]).size for start, end in pairwise(bars.offsets)}
    return sorted(filter(None, sizes))
