"""The refit stage: the champion, carried through the bars that were held out to judge it.

Nothing is left to validate on, so nothing is chosen: the length and the rate follow from the champion's settings, and
the last step's weights are kept.
"""

from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from stagetune.training.engine.buckets import Sampler
from stagetune.training.engine.trainer import fit
from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.index import Period, WindowIndex
from stagetune.training.forecasting.data.newest import index_newest
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.data.windows import TrainingData, Windows
from stagetune.training.forecasting.families import FAMILIES
from stagetune.training.forecasting.folder import load_card, save_network
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.family import Start
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.forecasting.stages.build_buckets import index_windows
from stagetune.training.forecasting.stages.calibrate import calibrated, last_bars
from stagetune.training.pipeline.job import Job

_RATE_SHARE = 0.25  # of the champion's peak: the refitted model must stay near the weights that were calibrated
_ONE_PASS = {"steps": None, "epochs": 1, "schedule": "one-cycle", "warmup": 0.1, "validate_every": 2**62}
_MOST_LOSS_GROWTH = 0.25


def refit(job: Job[ForecastConfig], world: World) -> None:
    champion, bars = job.inputs["model"], CachedBars(job.inputs["cache-data"])
    card = load_card(champion)
    parts = {part: champion / part for part in FAMILIES[card.family].parts}
    with TemporaryDirectory() as name:
        splits = Path(name)
        index_windows(bars, job.config.data, splits)
        trained = _train_predictor(job, world, bars, splits, card)
        if is_renewed := _can_renew(card.lineage, WindowIndex.read(splits).periods["validation"]):
            own = card.model_dump(include={"adjust", "tested_on_seen_bars"})  # which no calibration changes
            card = calibrated(job, world, bars, splits, parts)[0].card.model_copy(update=own)
        if not world.is_main:
            return
        if trained:
            parts["predictor"] = splits / "predictor"
            card.lineage |= Lineage(trained_until=trained, used_until=trained)
        save_network(FAMILIES[card.family].load(parts, card, world.device), job.output)

    until = card.lineage.trained_until and format_time(card.lineage.trained_until)
    learnt = f"carried through {until}" if trained else "weights kept as they are"
    renewal = ", calibration renewed" if is_renewed else ""
    jumps = f", with no window across {counted(len(bars.jumps), 'unexplained jump')}" if len(bars.jumps) else ""
    job.note(summary=learnt + renewal + jumps, trained_until=until, last_bars=last_bars(bars))


def _train_predictor(
    job: Job[ForecastConfig], world: World, bars: CachedBars, splits: Path, card: Card
) -> datetime | None:
    """Into `splits`/predictor. Returns the last bar that it learnt from, unless it is to stay as it is.

    Each bar that the champion has not learnt from gets as much training as each of its own did, but one pass at most.
    """
    champion, settings, newest = job.inputs["model"], job.config.predictor, splits / "newest"
    index, sampler = WindowIndex.read(splits), Sampler(Windows(bars, splits, "train").buckets, settings, 0)
    share = min(1.0, sampler.total_steps / sampler.steps_per_epoch)
    learnt = Lineage.read(champion / "predictor").trained_until or index.periods["train"].last
    if not index_newest(bars, index, learnt, share, job.config.data.train_window, newest):
        return None

    family, data = FAMILIES[card.family], TrainingData.of(bars, newest, world.device, settings.loss == "horizon")
    objective = family.objective("predictor", data, dict.fromkeys(family.parts, Start(champion)))
    gentle = settings.model_copy(update=_ONE_PASS | {"learning_rate": _RATE_SHARE * settings.learning_rate})
    progress = fit(job, world, objective, gentle, "predictor", splits / "predictor")
    before, after = progress.start[objective.monitor], progress.best[objective.monitor]
    if after > before + _MOST_LOSS_GROWTH * abs(before):
        job.warn(
            f"Training the champion on the newest bars raised its loss on them from {before:.4g} to {after:.4g}, "
            "so that training is dropped. Look for bad bars, or train one with a lower predictor.learning_rate."
        )
        return None
    return WindowIndex.read(newest).periods["train"].last


def _can_renew(lineage: Lineage, validation: Period) -> bool:
    """Whether today's validation split is newer than the champion's own, and it never trained there."""
    is_current = lineage.used_until is not None and lineage.used_until >= validation.last
    return not is_current and (lineage.trained_until is None or lineage.trained_until < validation.first)
