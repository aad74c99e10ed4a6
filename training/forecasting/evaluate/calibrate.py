"""The calibrate stage: fits the bands on the validation split, and assembles the model folder."""

from itertools import pairwise

import numpy as np

from stagetune.training.engine.world import World
from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.bars.spacing import measure
from stagetune.training.forecasting.calibration import PATH_COUNTS, Calibration
from stagetune.training.forecasting.card import Card
from stagetune.training.forecasting.config import KronosConfig
from stagetune.training.forecasting.families.kronos.model.files import (
    load_predictor,
    load_tokenizer,
    part_folder,
    save_model,
)
from stagetune.training.forecasting.families.kronos.network import PathSampler
from stagetune.training.forecasting.lineage import Lineage
from stagetune.training.forecasting.scoring.metrics import model_scores
from stagetune.training.forecasting.scoring.rolling import rolling_forecasts
from stagetune.training.forecasting.windows.index import Layout
from stagetune.training.pipeline.job import Job

_FEW_ORIGINS = 20
_BARS_FOR_A_SIZE = 1000


def calibrate(job: Job[KronosConfig], world: World) -> None:
    layout = Layout.read(job.inputs["build-buckets"])
    parts = {part: part_folder(job.inputs[part], part) for part in ("tokenizer", "predictor")}
    lineage = Lineage.read(parts["tokenizer"]) | Lineage.read(parts["predictor"])
    lineage |= Lineage(used_until=layout.periods["validation"].last)
    card = Card(
        lookbacks=layout.lookbacks,
        horizon=layout.horizon,
        clip=layout.clip,
        timezone=job.config.data.timezone,
        bar_sizes=_bar_sizes(Bars(job.inputs["cache-data"])),
        lineage=lineage,
    )

    tokenizer = load_tokenizer(parts["tokenizer"])
    sampler = PathSampler(tokenizer, load_predictor(parts["predictor"], tokenizer.shape), card, world.device)
    made = rolling_forecasts(job, world, sampler, "validation", PATH_COUNTS[0])
    if not world.is_main:
        return

    card.calibration = Calibration.fit(made.paths, made.walk, made.outcomes)
    card.write(job.output)
    save_model(sampler.tokenizer, job.output / "tokenizer")
    save_model(sampler.predictor, job.output / "predictor")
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
