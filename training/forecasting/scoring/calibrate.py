"""The calibrate stage: fits the bands on the validation split, and assembles the model folder."""

from itertools import pairwise

import numpy as np

from stagetune.training.engine.world import World
from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.bars.spacing import measure
from stagetune.training.forecasting.calibration import PATH_COUNTS, Calibration
from stagetune.training.forecasting.card import Card
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.families import family_of
from stagetune.training.forecasting.family import part_folder
from stagetune.training.forecasting.lineage import Lineage
from stagetune.training.forecasting.scoring.metrics import model_scores
from stagetune.training.forecasting.scoring.rolling import rolling_forecasts
from stagetune.training.forecasting.windows.index import WindowIndex
from stagetune.training.pipeline.job import Job

_FEW_ORIGINS = 20
_BARS_FOR_A_SIZE = 1000


def calibrate(job: Job[ForecastConfig], world: World) -> None:
    index = WindowIndex.read(job.inputs["build-buckets"])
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
        bar_sizes=_bar_sizes(Bars(job.inputs["cache-data"])),
        lineage=lineage,
    )

    network = family.load(parts, card, world.device)
    made = rolling_forecasts(job, world, network, "validation", PATH_COUNTS[0])
    if not world.is_main:
        return

    card.calibration = Calibration.fit(made.paths, made.walk, made.outcomes)
    card.write(job.output)
    network.save(job.output)
    for part in parts:
        lineage.write(job.output / part)

    count = len(made.outcomes)
    if count < _FEW_ORIGINS:
        job.warn(
            f"The bands rest on only {count} forecasts, too few to trust. "
            "Lengthen data.split.validation or raise validate.origins."
        )
    scores = model_scores(made.paths, made.walk, made.outcomes, card.calibration)
    coverage = {name: float(values.mean()) for name, values in scores.items() if name.startswith("coverage")}
    summary = f"90% band held {coverage['coverage_90_raw']:.0%} of outcomes, now {coverage['coverage_90']:.0%}"
    job.note(summary=summary, origins=count, coverage=coverage)


def _bar_sizes(bars: Bars) -> list[int]:
    times = bars.times.view(np.int64)
    sizes = {measure(times[start:end][:_BARS_FOR_A_SIZE]).size for start, end in pairwise(bars.offsets)}
    return sorted(filter(None, sizes))
