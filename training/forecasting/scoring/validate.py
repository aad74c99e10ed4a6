"""The validate stage: scores any forecasting model on the config's held-out origins, beside a random walk."""

from functools import partial

import numpy as np
import torch

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.randomness import Ids
from stagetune.training.engine.world import World
from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.calibration import Calibration, Floats, sample_quantiles
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.network import Network, load_network
from stagetune.training.forecasting.plot import Fan
from stagetune.training.forecasting.scoring.evaluation import Evaluation
from stagetune.training.forecasting.scoring.metrics import baseline_scores, direction_scores, model_scores
from stagetune.training.forecasting.scoring.rolling import RollingForecasts, rolling_forecasts
from stagetune.training.forecasting.windows.batches import HELD_OUT_WINDOWS, Windows
from stagetune.training.forecasting.windows.index import WindowIndex
from stagetune.training.forecasting.windows.origins import CLOSE
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import Scores

_FANS = 6
_BARS_AT_ONCE = 2048


def validate(job: Job[ForecastConfig], world: World) -> None:
    bars, index = Bars(job.inputs["cache-data"]), WindowIndex.read(job.inputs["build-buckets"])
    split = index.scored_split
    network = load_network(job.inputs["model"], world.device)
    losses = _held_out_losses(job, world, network, Windows(bars, job.inputs["build-buckets"], split, HELD_OUT_WINDOWS))
    made = rolling_forecasts(job, world, network, split, job.config.validation.paths)
    if not world.is_main:
        return

    card, origins = network.card, made.origins
    ours = model_scores(made.paths, made.walk, made.outcomes, card.calibration)
    baseline = baseline_scores(made.baseline, made.outcomes)
    evaluation = Evaluation(
        split=split,
        lineage=card.lineage,
        reach=origins.reach,
        times=origins.times.tolist(),
        places=origins.places.tolist(),
        crps=ours["crps"].mean(1).tolist(),
        by_step={name: values.mean(0).tolist() for name, values in ours.items()},
        baseline_by_step={name: values.mean(0).tolist() for name, values in baseline.items()},
        fans=_fans(made, card.calibration),
    )
    evaluation.write(job.output)

    versus = evaluation.versus(baseline["crps"].mean(1), card.lineage.used_until if split == "test" else None)
    direction = direction_scores(np.median(made.paths[..., -1], 1), made.outcomes[:, -1], origins.places)
    scores = Scores(
        split=split,
        metrics={name: float(values.mean()) for name, values in ours.items()} | direction | losses,
        baseline={name: float(values.mean()) for name, values in baseline.items()},
        versus_baseline=versus,
    )
    scores.write(job.output)
    job.note(summary=f"CRPS {ours['crps'].mean():.4g}, random walk {baseline['crps'].mean():.4g}")


@torch.inference_mode()
def _held_out_losses(job: Job[ForecastConfig], world: World, network: Network, windows: Windows) -> dict[str, float]:
    batches = [
        (bucket, ids)
        for bucket in windows.buckets
        for size in [max(1, _BARS_AT_ONCE // bucket.length // job.micro_batch_shrink)]
        for ids in np.split(np.arange(bucket.size), range(size, bucket.size, size))
    ]

    def sums(batch: tuple[Bucket, Ids]) -> dict[str, Floats]:
        losses = network.held_out_losses(windows.gather(*batch))
        return {name: np.array([float(values.sum()), values.numel()]) for name, values in losses.items()}

    rows = world.map(sums, batches, partial(job.progress, label="held-out losses"))
    return {name: float(np.divide(*np.sum([row[name] for row in rows], 0))) for name in rows[0]}


def _fans(made: RollingForecasts, calibration: Calibration | None) -> list[Fan]:
    """Evenly spaced through the period, however well or badly they turned out."""
    quantiles = calibration.quantiles(made.paths, made.walk) if calibration else sample_quantiles(made.paths)
    fans = []
    for place in np.unique(np.linspace(0, len(made.outcomes) - 1, _FANS).astype(int)):
        history = made.histories[place]
        last = history.values[-1, CLOSE]
        fans.append(Fan.of(history, last * (1 + quantiles[:, place]), last * (1 + made.outcomes[place])))
    return fans
