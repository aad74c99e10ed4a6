"""The one training loop.

On the same hardware, with the same processes, threads and micro-batch, a resumed run ends with the same bytes as one
left alone: samples, dropout and the rate are functions of the step, and a checkpoint holds everything else.
"""

import json
import math
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from stagetune.training.base.errors import InputError, StagetuneError, StoppedError
from stagetune.training.config.schema import Training
from stagetune.training.config.values import seconds
from stagetune.training.engine.buckets import Bucket, Sampler
from stagetune.training.engine.checkpoint import Checkpointer, Execution, Progress, learned_tensors, restore, snapshot
from stagetune.training.engine.evaluation import evaluate
from stagetune.training.engine.learner import Learner, StepResult, Tuning, seeded_model
from stagetune.training.engine.lora import add_adapters, lora_of, save_and_merge
from stagetune.training.engine.objective import Draw, Objective
from stagetune.training.engine.probe import micro_batch
from stagetune.training.engine.randomness import derive_seed
from stagetune.training.engine.schedules import rate_schedule
from stagetune.training.engine.stopping import stopping_politely
from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Event, Job
from stagetune.training.report.curves import METRICS_FILE

_VALIDATIONS = 10
_MOST_LOGGED_STEPS = 2000  # longer runs keep every n-th step, so that checkpoints do not grow with the run
_LONGEST_BAD_STREAK = 20  # enough for fp16's loss scale to fall from 2**16 to below 1


def train(job: Job[Any], world: World, objective: Objective[Any, Any], settings: Training, section: str) -> None:
    """Trains, and exports the best model to the job's output. `section` is where the config holds `settings`."""
    trainer = _Trainer(job, world, objective, settings, section, is_held_out=True)
    trainer.run(job.output)
    if world.is_main:
        trainer.report()


def fit(
    job: Job[Any],
    world: World,
    objective: Objective[Any, Any],
    settings: Training,
    section: str,
    folder: Path,
    is_resumable: bool = True,
) -> Progress:
    """Training as one part of a stage, with nothing held out: it exports to `folder`, and reports no score.

    A stage has one place for checkpoints, so only one of its trainings can be resumable.
    """
    trainer = _Trainer(job, world, objective, settings, section, is_held_out=False)
    trainer.checkpointer.is_enabled = is_resumable
    trainer.run(folder)
    return trainer.progress


class _Trainer:
    def __init__(
        self,
        job: Job[Any],
        world: World,
        objective: Objective[Any, Any],
        settings: Training,
        section: str,
        is_held_out: bool,
    ) -> None:
        if not any(bucket.size for bucket in objective.buckets):
            raise InputError("the training split is empty", place="data.split", fix="give it a larger share")
        self.job, self.world, self.objective, self.settings, self.section = job, world, objective, settings, section
        self.is_held_out = is_held_out
        self.seed = derive_seed(job.config.seed, section)
        self.sampler = Sampler(objective.buckets, settings, self.seed)
        self.total = self.sampler.total_steps
        self.lora = lora_of(settings)
        tuning = Tuning(partial(getattr, settings), settings.betas, settings.weight_decay, settings.clip, self.lora)
        self.micro_batches = {
            bucket.name: objective.micro_batch or micro_batch(job, section, bucket)
            for bucket in (*objective.buckets, *objective.held_out)
        }
        job.emit({"kind": "batch", "samples": max(self.micro_batches.values())})
        self.learner = Learner(objective, world, self.seed, tuning, compiled=job.config.runtime.compile)
        self.checkpointer = Checkpointer(job, world, self.learner)
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] = {}
        self.last_saved = time.monotonic()
        self._changing = threading.Lock()  # held whenever the state may be unfit for a checkpoint

    def run(self, folder: Path) -> None:
        with self._changing:
            self._resume_or_start()
        try:
            with stopping_politely(self.world, self._save_what_is_done), self._changing:
                self._loop()
        finally:
            self.checkpointer.wait()
        if self.total and not self.progress.best:
            raise self._diverged("no validation gave a finite score")
        if self.world.is_main:
            self._export(folder)

    def _loop(self) -> None:
        progress = self.progress
        self._validate_and_save(save=False)  # a stop may have come between a step and its validation
        if not self._has_steps_left():
            return
        rate_share = rate_schedule(self.settings, self.total)
        began, first_step = time.monotonic(), progress.step
        following = self._draw(progress.step)
        while self._has_steps_left():
            step_began = time.monotonic()
            draw, following, share = following, self._draw(progress.step + 1), rate_share(progress.step)
            prefetch = partial(self.learner.prefetch, following, self._micro_batch(following.bucket))
            with self._unchanging():
                result = self.learner.gradient(
                    draw, self._micro_batch(draw.bucket), self._stop_and_save_flags, prefetch
                )
            self.learner.update(result, share)
            progress.step += 1
            progress.tokens += result.weight
            self._count_bad_steps(result)

            now = time.monotonic()
            left = (now - began) / (progress.step - first_step) * (self.total - progress.step)
            self._log_step(result, share, len(draw.ids), now - step_began, left)

            stop, save = result.flags
            if stop:
                self._stop()
            self._validate_and_save(save)

    def _draw(self, step: int) -> Draw:
        bucket, ids = self.sampler.samples(step)
        epoch = step // self.sampler.steps_per_epoch
        return Draw(bucket, ids, derive_seed(self.seed, "step", step), step / self.total, epoch)

    def _validate_and_save(self, save: bool) -> None:
        progress, score = self.progress, None
        every = self.settings.validate_every or math.ceil(self.total / _VALIDATIONS)
        if progress.step > progress.validated_step and (progress.step % every == 0 or progress.step == self.total):
            score = self._validate()
            save = save or self._is_among_best(score) or not self._has_steps_left()
        if save:
            self.checkpointer.save(progress, self.best_weights, score)
            self.last_saved = time.monotonic()
        self.checkpointer.check()

    def _stop(self) -> NoReturn:
        """Saves without validating first, since the time to do it in is short."""
        self.checkpointer.save(self.progress, self.best_weights, None)
        self.checkpointer.wait()
        self.world.gather(None)  # torchrun kills every rank once one exits, so none leaves before it is saved
        raise StoppedError(f"stopped by a signal, with a checkpoint at step {self.progress.step}")

    def _save_what_is_done(self) -> None:
        """From another thread, when a step or a validation may outlast the time that a stopped worker has."""
        with self._changing:
            self.checkpointer.save(self.progress, self.best_weights, None)
            self.checkpointer.wait()

    @contextmanager
    def _unchanging(self) -> Iterator[None]:
        self._changing.release()
        try:
            yield
        finally:
            self._changing.acquire()

    def _resume_or_start(self) -> None:
        if resumed := self.checkpointer.resume():
            self.progress, self.best_weights = resumed
            self.job.emit({"kind": "resumed", "step": self.progress.step})
            if self.job.config.runtime.micro_batch == "auto":
                before = self.progress.executions[-1].micro_batch
                self.micro_batches = {name: min(size, before[name]) for name, size in self.micro_batches.items()}
        else:
            self.progress.start = self._evaluate()
            if self.objective.may_keep_start:
                self._consider(self.progress.start)
        execution = Execution(
            from_step=self.progress.step,
            device=self.world.device.type,
            precision=self.world.precision,
            processes=self.world.size,
            threads=torch.get_num_threads(),
            micro_batch=self.micro_batches,
        )
        executions = self.progress.executions
        if not executions or executions[-1].model_copy(update={"from_step": execution.from_step}) != execution:
            executions.append(execution)

    def _micro_batch(self, bucket: Bucket) -> int:
        return self.micro_batches[bucket.name]

    def _has_steps_left(self) -> bool:
        out_of_patience = self.progress.stale_validations >= (self.settings.patience or math.inf)
        return self.progress.step < self.total and not out_of_patience

    def _stop_and_save_flags(self) -> tuple[bool, bool]:
        every = self.job.config.runtime.checkpoint_every
        if isinstance(every, int):
            return self.world.stop_requested, (self.progress.step + 1) % every == 0
        return self.world.stop_requested, time.monotonic() - self.last_saved >= seconds(every)

    def _count_bad_steps(self, result: StepResult) -> None:
        progress = self.progress
        progress.bad_streak = 0 if result.applied else progress.bad_streak + 1
        progress.skipped_steps += not result.applied
        if progress.bad_streak >= min(_LONGEST_BAD_STREAK, self.total):
            raise self._diverged(f"the loss or its gradient was not finite for {progress.bad_streak} steps in a row")

    def _diverged(self, cause: str) -> StagetuneError:
        return StagetuneError(
            f"{cause}, up to step {self.progress.step}; nothing was published",
            fix=f"lower {self.section}.learning_rate, set precision=fp32, or look for extreme values in the data",
        )

    def _log_step(self, result: StepResult, share: float, samples: int, took: float, left: float) -> None:
        step = self.progress.step
        if not result.applied:
            self.job.log(f"Step {step} was skipped: its loss or gradient was not finite.")
            return
        metrics = result.metrics | {
            "learning_rate": share * self.settings.learning_rate,
            "samples_per_second": samples / took,
            "tokens_per_second": result.weight / took,
            "tokens": self.progress.tokens,
        }
        event = {"kind": "step", "step": step, "total": self.total, "metrics": metrics}
        if step % math.ceil(self.total / _MOST_LOGGED_STEPS) == 0:
            self.progress.history.append(event)
        if self.checkpointer.is_enabled:
            self.job.emit({**event, "seconds_left": left})
        else:  # the stage's steps and curves are those of the training that it can resume
            self.job.progress(step, self.total, self.section)

    def _evaluate(self) -> dict[str, float]:
        with self._unchanging():
            metrics = evaluate(self.job, self.world, self.objective, self.learner.model, self._micro_batch)
        monitor = self.objective.monitor
        event: Event = {"kind": "validation", "step": self.progress.step, "monitor": monitor, "metrics": metrics}
        self.progress.history.append(event)
        if self.is_held_out:
            self.job.emit(event)
        return metrics

    def _signed_score(self, metrics: dict[str, float]) -> float:
        return metrics[self.objective.monitor] * (-1 if self.objective.higher_is_better else 1)

    def _validate(self) -> float | None:
        progress = self.progress
        metrics = self._evaluate()
        progress.validated_step = progress.step
        progress.stale_validations += 1
        return self._consider(metrics)

    def _consider(self, metrics: dict[str, float]) -> float | None:
        progress, score = self.progress, self._signed_score(metrics)
        if not math.isfinite(score):
            return None
        if score < min(progress.signed_scores, default=math.inf):
            progress.best, progress.best_step, progress.stale_validations = metrics, progress.step, 0
            self.best_weights = snapshot(learned_tensors(self.learner.model)) if self.world.is_main else {}
        progress.signed_scores.append(score)
        return score

    def _is_among_best(self, score: float | None) -> bool:
        return score in sorted(self.progress.signed_scores)[: self.job.config.retention.best]

    def _export(self, folder: Path) -> None:
        model = self.learner.model
        if self.progress.best:
            restore(model, self.best_weights)
        folder.mkdir(parents=True, exist_ok=True)
        if self.lora:
            model = seeded_model(self.objective, self.seed)  # again, since training may have rounded it to bf16
            adapters = add_adapters(self.objective.lora_scope(model), self.lora)
            restore(model, learned_tensors(self.learner.model))
            save_and_merge(adapters, folder)
        self.objective.export(model.eval(), folder)

    def report(self) -> None:
        progress, monitor = self.progress, self.objective.monitor
        best = progress.best or progress.start
        if self.lora and self.job.presets:
            self.job.warn(f"{self.section}.lora froze random weights. Remove it, or start from a trained model.")
        log = self.job.output / METRICS_FILE
        log.parent.mkdir(exist_ok=True)
        log.write_text("".join(json.dumps(row) + "\n" for row in progress.history), encoding="utf-8")

        change = f"validation {monitor.replace('_', ' ')} {progress.start[monitor]:.4g} -> {best[monitor]:.4g}"
        if self._signed_score(best) > self._signed_score(progress.start):
            self.job.warn(f"Fine-tuning made the {self.section} worse: {change}. Try a lower learning rate.")
        if progress.skipped_steps and self.world.precision != "fp16":  # fp16 finds its loss scale by skipping
            self.job.warn(f"{progress.skipped_steps} {self.section} steps were skipped because they were not finite.")
        speeds = [row["metrics"]["tokens_per_second"] for row in progress.history if row["kind"] == "step"]
        early = ", stopped early" if progress.step < self.total else ""
        summary = f"{change}, best at step {progress.best_step} of {progress.step}{early}"
        self.job.note(
            summary=summary if self.total else "kept as it is",
            monitor=monitor,
            start=progress.start,
            best=best,
            best_step=progress.best_step,
            steps=progress.step,
            seconds=round(progress.tokens / statistics.median(speeds)) if speeds else 0,
            skipped_steps=progress.skipped_steps,
            executions=[execution.model_dump() for execution in progress.executions],
        )
