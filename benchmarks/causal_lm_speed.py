"""Tokens a second of causal-lm training, beside transformers' Trainer.

    python benchmarks/causal_lm_speed.py CONFIG [KEY=VALUE...] [--steps N] [--rounds N] [--cpu-time]

Both train the config's starting model on the same windows, with the same batch, precision, clipping and fused AdamW.
They take turns in one process. A step's time runs from the end of the one before, so it includes loading the data;
start-up, validation and saving are left out for both. The Trainer needs `pip install '.[benchmarks]'`.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from stagetune.training.engine.buckets import global_batch
from stagetune.training.engine.objective import Draw
from stagetune.training.engine.world import World, resolve_device, resolve_precision
from stagetune.training.pipeline.config.loading import load_config
from stagetune.training.pipeline.hardware import processor
from stagetune.training.pipeline.job import Event, Job
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.run import Run
from stagetune.training.pipeline.sources.source import Source
from stagetune.training.recipes import RECIPES
from stagetune.training.recipes.causal_lm import tokenizer
from stagetune.training.recipes.causal_lm.model import recompute_activations, starting_model
from stagetune.training.recipes.causal_lm.objective import NextToken, finetune_predictor

WARM_UP = 1


class EnoughStepsError(Exception):
    pass


class Clock(transformers.TrainerCallback):
    """Notes when each step ends, and stops the training once it has enough of them."""

    def __init__(self, steps: int, now: Callable[[], float]) -> None:
        self.steps = steps
        self._now = now
        self._ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self._ends.append(self._now())
        if len(self._ends) == WARM_UP + self.steps:
            raise EnoughStepsError

    def on_event(self, event: Event) -> None:
        if event["kind"] == "step":
            self.on_step_end()

    def seconds_a_step(self) -> float:
        return float(np.median(np.diff(self._ends[WARM_UP - 1 :])))


def prepare(config_file: str, overrides: list[str], folder: Path) -> Job[Any]:
    """Runs the data stages, and returns the training stage's job."""
    settings = [f"runtime.store={folder}", "predictor.steps=1000000", "predictor.validate_every=1000000"]
    recipe, config = load_config(RECIPES, config_file, [*overrides, *settings, "runtime.checkpoint_every=1d"])
    run = Run(Plan(recipe, config, committed=True), launcher=lambda spec, emit: None)
    with run.active():
        for stage in ("cache-data", "finetune-tokenizer", "build-buckets"):
            run.execute(stage)
    init = run.plan.stages["finetune-predictor"].inputs["init"]
    assert isinstance(init, Source)
    inputs = {"tokens": run.folder("finetune-tokenizer"), "buckets": run.folder("build-buckets")}
    inputs |= {"init": init.folder()} if init.folder else {}
    return Job(config, folder, folder, inputs, {"init": init.preset} if init.preset else {}, work="work/speed")


def time_ours(job: Job[Any], world: World, clock: Clock) -> float:
    job.emit = clock.on_event
    with suppress(EnoughStepsError):
        finetune_predictor(job, world)
    return clock.seconds_a_step()


def time_trainer(job: Job[Any], world: World, clock: Clock) -> float:
    settings, batch, objective = job.config.predictor, job.config.runtime.micro_batch, NextToken(job, World())
    encoder = tokenizer.Encoder(job.inputs["tokens"] / tokenizer.FOLDER)
    model = starting_model(job.start("init"), encoder, job.config.data.context, settings.architecture or {})
    if settings.gradient_checkpointing:
        recompute_activations(model)
    bucket = objective.buckets[0]
    rows = objective.batch(Draw(bucket, np.arange((WARM_UP + clock.steps + 1) * batch) % bucket.size, 0, 0))[:, :-1]
    arguments = transformers.TrainingArguments(
        output_dir=str(job.output / "trainer"),
        per_device_train_batch_size=batch,
        max_steps=settings.steps,
        warmup_steps=settings.warmup,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        max_grad_norm=settings.clip,
        optim="adamw_torch_fused",
        bf16=world.precision == "bf16",
        fp16=world.precision == "fp16",
        use_cpu=world.device.type == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    dataset = [{"input_ids": row, "labels": row} for row in rows]
    with suppress(EnoughStepsError):
        transformers.Trainer(model, arguments, train_dataset=dataset, callbacks=[clock]).train()
    return clock.seconds_a_step()


def hardware(world: World) -> str:
    if world.device.type == "cuda":
        return torch.cuda.get_device_name(world.device)
    return f"{processor()}, {torch.backends.cpu.get_cpu_capability()}, threads: {torch.get_num_threads()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--steps", type=int, default=20, help="timed steps in a turn")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--cpu-time", action="store_true", help="time CPU use: steadier on one thread of a busy machine"
    )
    options = parser.parse_args()
    now = time.process_time if options.cpu_time else time.perf_counter
    transformers.logging.set_verbosity_error()

    with tempfile.TemporaryDirectory() as folder:
        job = prepare(options.config, options.overrides, Path(folder))
        config, device = job.config, resolve_device(job.config.runtime.device)
        world = World(device, resolve_precision(config.precision, device))
        if config.runtime.threads != "auto":
            torch.set_num_threads(config.runtime.threads)
        batch = config.runtime.micro_batch = global_batch(config.predictor, NextToken(job, world).buckets[0])
        tokens = batch * config.data.context
        print(f"{config.predictor.init}, {batch} x {config.data.context} tokens a step, {world.precision}")
        print(f"{hardware(world)}; torch {torch.__version__}, transformers {transformers.__version__}")

        ratios = []
        for number in range(options.rounds):
            turns = (time_trainer, time_ours) if number % 2 else (time_ours, time_trainer)
            speed = {turn: tokens / turn(job, world, Clock(options.steps, now)) for turn in turns}
            ratios.append(speed[time_ours] / speed[time_trainer])
            print(f"tokens a second: ours {speed[time_ours]:,.0f}, Trainer {speed[time_trainer]:,.0f}", flush=True)
    print(f"ratio {statistics.median(ratios):.2f}x (median of {len(ratios)}; {min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
