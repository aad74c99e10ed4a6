"""Tokens a second of causal-lm training, beside transformers' Trainer.

Both train the same starting model on the same windows of the demo's text, with the same batch, precision, clipping and
fused AdamW. They take turns, each in a process of its own. A step's time runs from the end of the one before, so it
includes loading the data; start-up, validation and saving are left out for both. The Trainer needs
`pip install '.[benchmarks]'`.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import yaml

from benchmarks.running import run_until
from stagetune.training.config import hardware
from stagetune.training.engine.memory import keep_freed_memory
from stagetune.training.engine.objective import Draw
from stagetune.training.engine.world import World, resolve_device, resolve_precision
from stagetune.training.pipeline.job import Event, Job
from stagetune.training.recipes import RECIPES
from stagetune.training.sources.source import Source
from stagetune.training.text.causal_lm import tokenizer
from stagetune.training.text.causal_lm.model import recompute_activations, starting_model
from stagetune.training.text.causal_lm.objective import NextToken, finetune_predictor

WARM_UP = 2
CASES = {  # the starting model, the context, the batch, and the steps timed in a turn
    "tiny": ("scratch:tiny", 64, 12, 50),
    "small": ("scratch:small", 512, 4, 3),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M", 256, 4, 3),
}


class EnoughStepsError(Exception):
    pass


class Clock(transformers.TrainerCallback):
    """Notes when each step ends, and stops the training once it has enough of them."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self._ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self._ends.append(time.perf_counter())
        if len(self._ends) == WARM_UP + self.steps:
            raise EnoughStepsError

    def on_event(self, event: Event) -> None:
        if event["kind"] == "step":
            self.on_step_end()

    def seconds_a_step(self) -> float:
        return float(np.median(np.diff(self._ends[WARM_UP - 1 :])))


def prepare(start: str, context: int, batch: int, folder: Path) -> Job[Any]:
    demo = RECIPES["causal-lm"].write_demo(folder)
    sources = yaml.safe_load(demo.read_bytes())["data"]["path"]
    settings = {
        "recipe": "causal-lm",
        "data": {"path": sources, "context": context, "split": {"validation": 0.02}},
        "predictor": {"init": start, "batch_size": batch, "steps": 10**6, "validate_every": 10**6},
        "runtime": {"micro_batch": batch, "checkpoint_every": "1d"},
    }
    demo.write_text(yaml.safe_dump(settings), encoding="utf-8")
    return training_job(demo)


def training_job(config: Path) -> Job[Any]:
    """Runs the data stages, and returns the training stage's job."""
    run, folder = run_until("build-buckets", config, {}), config.parent
    init = run.plan.stages(None).finetune_predictor.inputs["init"]
    assert isinstance(init, Source)
    roles = {"tokens": "finetune-tokenizer", "buckets": "build-buckets"}
    inputs = {role: run.plan.store.artifacts.open(run.done[stage]) for role, stage in roles.items()}
    inputs |= {"init": init.folder()} if init.folder else {}
    return Job(run.config, folder, folder, inputs, {"init": init.preset} if init.preset else {}, work="work/speed")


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


def turn(timer: Callable[[Job[Any], World, Clock], float], job: Job[Any], world: World, steps: int) -> float:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return timer(job, world, Clock(steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side; the median is shown")
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    device = resolve_device(given.device)
    name = hardware.processor() if device.type == "cpu" else torch.cuda.get_device_name(device)
    print(f"{name}, threads: {torch.get_num_threads()}, torch {torch.__version__}", end=", ")
    print(f"transformers {transformers.__version__}. Tokens a second.")
    print(f"{'Work':44}{'Trainer':>9}{'Stagetune':>11}{'Ratio':>8}  Each round")
    side = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    with side() as their_side, side(keep_freed_memory) as our_side:  # as every torchrun worker does
        sides = [(their_side, time_trainer), (our_side, time_ours)]
        for init, context, batch, steps in map(CASES.__getitem__, given.cases):
            with tempfile.TemporaryDirectory() as folder:
                job = prepare(init, context, batch, Path(folder))
                for precision in sorted({"fp32", resolve_precision("auto", device)}):
                    setting = job, World(device, precision), steps
                    turns = [
                        [pool.submit(turn, timer, *setting).result() for pool, timer in sides]
                        for _ in range(given.rounds)
                    ]
                    theirs, ours = batch * context / np.median(turns, axis=0)
                    label = f"{init}, {batch} x {context}, {precision}"
                    rounds = ", ".join(f"{trainer / own:.2f}" for trainer, own in turns)
                    print(f"{label:44}{theirs:9,.0f}{ours:11,.0f}{ours / theirs:7.2f}x  {rounds}", flush=True)


if __name__ == "__main__":
    main()
