"""The refit stage: the champion, carried through the bars that were held out to judge it.

Nothing is left to validate on, so nothing is chosen: the length and the rate follow from the champion's settings, and
the last step's weights are kept.
"""

import math
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from stagetune.training.base.moments import is_before
from stagetune.training.engine.buckets import Sampler
from stagetune.training.engine.trainer import fit
from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.index import Period, WindowIndex
from stagetune.training.forecasting.data.newest import index_newest
from stagetune.training.forecasting.data.spans import span_before
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.data.windows import TrainingData, Windows
from stagetune.training.forecasting.families import FAMILIES
from stagetune.training.forecasting.folder import HEAD, RANKER, Model, load_card, own_parts
from stagetune.training.forecasting.head.network import Head
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.family import Examples, Start
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.forecasting.model.network import Network
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.forecasting.stages.build_buckets import index_windows
from stagetune.training.forecasting.stages.calibrate import calibrated, last_bars, targets_of_head
from stagetune.training.forecasting.stages.covariates import as_joined, bars_of
from stagetune.training.forecasting.stages.finetune_head import head_objective, head_origins
from stagetune.training.forecasting.stages.ranking import train_ranker
from stagetune.training.forecasting.stages.rolling import as_known
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.stage import COVARIATES

_RATE_SHARE = 0.25  # of the champion's peak: the refitted model must stay near the weights that were calibrated
_ONE_PASS = {"steps": None, "epochs": 1, "schedule": "one-cycle", "warmup": 0.1, "validate_every": 2**62}
_MOST_LOSS_GROWTH = 0.25


def refit(job: Job[ForecastConfig], world: World) -> None:
    champion, bars, data = job.inputs["model"], bars_of(job.inputs), job.config.data
    card = load_card(champion)
    if COVARIATES in job.inputs:
        card.covariates = as_joined(card.covariates, job.inputs[COVARIATES])
    family = FAMILIES[card.family]
    parts = {part: champion / part for part in family.parts} | own_parts(card, champion)
    with TemporaryDirectory() as name:
        work = Path(name)
        index_windows(bars, data, work)
        index = WindowIndex.read(work)
        if is_renewed := _can_renew(card.lineage, index.periods["validation"]):
            own = card.model_dump(include={"adjust", "tested_on_seen_bars"})  # which no calibration changes
            renewed = calibrated(job, world, bars, work, parts, card.backbone_gives, card.covariates)[0].card
            card = renewed.model_copy(update=own)
        newest = bars.end
        since = span_before(newest, data.train_window) if data.train_window else datetime.min
        statistical = Statistical.fit(
            bars, data.targets, card.horizon, newest, since, targets_of_head(parts), card.covariates
        )
        card.volatility, card.sizes = statistical.volatility, statistical.sizes
        card.covariates = list(statistical.covariates)
        # Chronos once read plain prices, and now trains on what the statistical model leaves over.
        can_train = family.gives != "targets" or card.backbone_gives == "targets"
        if trains_backbone := card.uses_backbone and can_train and _train_predictor(job, world, bars, work, card):
            parts["predictor"] = work / "predictor"
        if not world.is_main:
            return

        card.lineage |= Lineage(trained_until=newest, used_until=newest)
        histories = head_origins(bars, index, since, newest)
        if card.signal_is_real is not None:
            train_ranker(job, World(world.device, world.precision), histories, card.covariates, work)
            parts |= {RANKER: work / RANKER} if (work / RANKER).is_dir() else {}
            card.signal_is_real = card.signal_is_real if RANKER in parts else None
        model = Model.of(card, parts, world.device)
        reads_backbone = card.uses_backbone and card.backbone_gives == "view" and card.weights
        if model.head and (card.uses_head or reads_backbone):
            backbone = model.backbone if reads_backbone else None
            model = replace(model, head=_train_head(job, world, statistical, histories, backbone, parts[HEAD], work))
        model.save(job.output)

    kept = ", the backbone kept as it is" if family.parts and not trains_backbone else ""
    renewal = ", calibration renewed" if is_renewed else ""
    jumps = f", with no window across {counted(len(bars.jumps), 'unexplained jump')}" if len(bars.jumps) else ""
    summary = f"carried through {format_time(newest)}{kept}{renewal}{jumps}"
    job.note(summary=summary, trained_until=format_time(newest), last_bars=last_bars(bars))


def _train_head(
    job: Job[ForecastConfig],
    world: World,
    statistical: Statistical,
    histories: Histories,
    backbone: Network | None,
    start: Path,
    work: Path,
) -> Head:
    """One pass at most. It takes seconds, so the main rank does it alone, and keeps no checkpoint."""
    settings, alone = job.config.head, World(world.device, world.precision)
    one_pass = math.ceil(len(histories) / (settings.batch_size or 1))
    steps = min(one_pass, math.ceil(_RATE_SHARE * (settings.steps or one_pass)))
    changes = {"steps": steps, "epochs": None, "validate_every": steps, "views": settings.views // 4 + 1}
    gentle = settings.model_copy(update=changes | {"learning_rate": _RATE_SHARE * settings.learning_rate})
    objective = head_objective(
        job, alone, statistical, job.config.data.lookbacks[-1], histories, backbone, gentle, start
    )
    fit(job, alone, objective, gentle, "head", work / HEAD, is_resumable=False)
    return Head.load(work / HEAD)


def _train_predictor(job: Job[ForecastConfig], world: World, bars: CachedBars, splits: Path, card: Card) -> bool:
    """Into `splits`/predictor, unless it is to stay as it is.

    Each bar that the champion has not learnt from gets as much training as each of its own did, but one pass at most.
    """
    champion, settings, newest = job.inputs["model"], job.config.predictor, splits / "newest"
    index, sampler = WindowIndex.read(splits), Sampler(Windows(bars, splits, "train").buckets, settings, 0)
    share = min(1.0, sampler.total_steps / sampler.steps_per_epoch)
    learnt = Lineage.read(champion / "predictor").trained_until or index.periods["train"].last
    if not index_newest(bars, index, learnt, share, job.config.data.train_window, newest):
        return False

    family, data = FAMILIES[card.family], TrainingData.of(bars, newest, world.device, settings.loss == "horizon")
    if family.gives == "targets":
        assert card.volatility
        origins = (as_known(windows.histories(), bars) for windows in (data.train, data.held_out))
        examples = Examples(Statistical(card.volatility, card.sizes, card.covariates), *origins)
        objective = family.target_objective(examples, Start(champion))
    else:
        objective = family.objective("predictor", data, dict.fromkeys(family.parts, Start(champion)))
    gentle = settings.model_copy(update=_ONE_PASS | {"learning_rate": _RATE_SHARE * settings.learning_rate})
    progress = fit(job, world, objective, gentle, "predictor", splits / "predictor")
    before, after = progress.start[objective.monitor], progress.best[objective.monitor]
    if after > before + _MOST_LOSS_GROWTH * abs(before):
        job.warn(
            f"Training the champion on the newest bars raised its loss on them from {before:.4g} to {after:.4g}, "
            "so that training is dropped. Look for bad bars, or train one with a lower predictor.learning_rate."
        )
        return False
    return True


def _can_renew(lineage: Lineage, validation: Period) -> bool:
    """Whether today's validation split is newer than the champion's own, and it never trained there."""
    is_current = lineage.used_until is not None and not is_before(lineage.used_until, validation.last)
    return not is_current and (lineage.trained_until is None or is_before(lineage.trained_until, validation.first))
