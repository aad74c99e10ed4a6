"""The refit stage: a copy of the champion that has learnt from the bars that were held out to judge it.

It runs the pipeline's own stages once more, on folders of its own. Nothing is left to validate on, so nothing is
chosen: the length and the rate follow from the champion's settings, and the last step's weights are kept.
"""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stagetune.training.engine.buckets import Sampler
from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.newest import index_newest
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.data.windows import Windows
from stagetune.training.forecasting.families import family_of
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.forecasting.stages.build_buckets import build_buckets
from stagetune.training.forecasting.stages.calibrate import calibrate, last_bars
from stagetune.training.forecasting.stages.finetune import finetune_predictor
from stagetune.training.pipeline.job import Event, Job

_RATE_SHARE = 0.25  # of the champion's peak: the copy must stay near the weights that were calibrated
_ONE_PASS = {"steps": None, "epochs": 1, "schedule": "one-cycle", "warmup": 0.1, "validate_every": 2**62}
_MOST_LOSS_GROWTH = 0.25


def refit(job: Job[ForecastConfig], world: World) -> None:
    twin = job.inputs["model"]
    with TemporaryDirectory() as folder:
        splits = Path(folder, "splits")
        build_buckets(_Step(job, splits, {}).job)
        trained = _train(job, world, splits, Path(folder, "newest"))
        renewed = _renew_calibration(job, world, splits)
    if world.is_main:
        card = _assemble(job.output, twin, renewed or twin, trained, world)
        shutil.rmtree(job.output / "steps", ignore_errors=True)
        until = card.lineage.trained_until and format_time(card.lineage.trained_until)
        learnt = f"carried through {until}" if trained else "weights kept as they are"
        bars = CachedBars(job.inputs["cache-data"])
        renewal = ", calibration renewed" if renewed else ""
        jumps = f", with no window across {counted(len(bars.jumps), 'unexplained jump')}" if len(bars.jumps) else ""
        job.note(summary=learnt + renewal + jumps, trained_until=until, last_bars=last_bars(bars))


class _Step:
    """Another stage's job inside this one. Its notes and warnings are about that stage, so they stay here."""

    def __init__(self, job: Job[ForecastConfig], output: Path, inputs: dict[str, Path]) -> None:
        self.notes: dict[str, Any] = {}
        self._emit = job.emit
        self.job = replace(job, output=output, inputs={**job.inputs, **inputs}, emit=self._hear)
        output.mkdir(parents=True, exist_ok=True)

    def _hear(self, event: Event) -> None:
        if event["kind"] == "note":
            self.notes.update(event["facts"])
        elif event["kind"] not in ("warning", "validation"):  # nothing is held out here
            self._emit(event)


def _train(job: Job[ForecastConfig], world: World, splits: Path, newest: Path) -> Path | None:
    """The predictor's new folder, if it has one.

    Each bar that the champion has not learnt from gets as much training as each of its own did, but one pass at most.
    """
    twin, bars, settings = job.inputs["model"], CachedBars(job.inputs["cache-data"]), job.config.predictor
    index, sampler = WindowIndex.read(splits), Sampler(Windows(bars, splits, "train").buckets, settings, 0)
    share = min(1.0, sampler.total_steps / sampler.steps_per_epoch)
    learnt = Lineage.read(twin / "predictor").trained_until or index.periods["train"].last
    if not index_newest(bars, index, learnt, share, job.config.data.train_window, newest):
        return None

    inputs = {"build-buckets": newest, "parent": twin, "finetune-tokenizer": twin}
    step = _Step(job, job.output / "steps/predictor", inputs)
    gentle = settings.model_copy(update=_ONE_PASS | {"learning_rate": _RATE_SHARE * settings.learning_rate})
    finetune_predictor(replace(step.job, config=job.config.model_copy(update={"predictor": gentle})), world)
    if world.is_main:
        before, after = (step.notes[moment][step.notes["monitor"]] for moment in ("start", "best"))
        if after > before + _MOST_LOSS_GROWTH * abs(before):
            job.warn(
                f"Training the champion on the newest bars raised its loss on them from {before:.4g} to {after:.4g}, "
                "so that training is dropped. Look for bad bars, or train one with a lower predictor.learning_rate."
            )
            return None
    return step.job.output


def _renew_calibration(job: Job[ForecastConfig], world: World, splits: Path) -> Path | None:
    """The champion's folder, calibrated on today's validation split if that is newer than its own and it never
    trained there. The copy trains there, so it can only inherit a calibration."""
    twin, validation = job.inputs["model"], WindowIndex.read(splits).periods["validation"]
    lineage = Card.read(twin).lineage
    is_current = lineage.used_until is not None and lineage.used_until >= validation.last
    if is_current or (lineage.trained_until is not None and lineage.trained_until >= validation.first):
        return None
    inputs = {"build-buckets": splits, **dict.fromkeys(family_of(twin).parts, twin)}
    step = _Step(job, job.output / "steps/calibrated", inputs)
    calibrate(step.job, world)
    return step.job.output


def _assemble(output: Path, twin: Path, calibrated: Path, predictor: Path | None, world: World) -> Card:
    own = Card.read(twin).model_dump(include={"adjust", "tested_on_seen_bars"})  # which no calibration changes
    family, card = family_of(calibrated), Card.read(calibrated).model_copy(update=own)
    parts = {part: calibrated / part for part in family.parts}
    if predictor:
        parts["predictor"] = predictor
        card.lineage |= Lineage.read(predictor)
    card.write(output)
    family.load(parts, card, world.device).save(output)
    for part in parts:
        card.lineage.write(output / part)
    return card
