"""Tokens a second and peak memory of chat fine-tuning with LoRA, beside TRL's SFTTrainer, and whether the masks agree.

Both train the same model on the answers of the same made-up chats, with the same batch, adapters, precision, clipping
and fused AdamW, and without gradient checkpointing. Each turn is a new process. Padding does not count as tokens.
Start-up, validation and saving are left out of the time. TRL needs `pip install '.[benchmarks]'`.
"""

import argparse
import json
import multiprocessing
import resource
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

from benchmarks.causal_lm_speed import EnoughStepsError, training_job
from benchmarks.made_up_chats import made_up_chats
from stagetune.training.config import hardware
from stagetune.training.engine.memory import keep_freed_memory
from stagetune.training.engine.objective import Draw
from stagetune.training.engine.trainer import train
from stagetune.training.engine.world import World, resolve_device, resolve_precision
from stagetune.training.pipeline.job import Job
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.chat.template import Template
from stagetune.training.text.causal_lm.config import DEFAULT_CHAT_MODEL
from stagetune.training.text.causal_lm.data.chat_samples import Samples
from stagetune.training.text.causal_lm.objective import Answers
from stagetune.training.text.causal_lm.tokenizer import Encoder

CHATS, BATCH, RANK, WARM_UP = made_up_chats(400), 8, 16, 1


class Meter(transformers.TrainerCallback):
    def __init__(self, steps: int) -> None:
        self.tokens: list[int] = []  # of each batch, in order
        self._steps = steps
        self._ends: list[tuple[float, float]] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self._ends.append((time.perf_counter(), time.process_time()))
        if len(self._ends) == WARM_UP + self._steps:
            raise EnoughStepsError

    def figures(self) -> list[float]:
        """Tokens a second, tokens a second of CPU time, and the peak in MB: the GPU's if there is one."""
        seconds = np.subtract(self._ends[-1], self._ends[WARM_UP - 1])
        peak = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0
        peak = peak or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return [*sum(self.tokens[WARM_UP : WARM_UP + self._steps]) / seconds, peak / 2**20]


def ours(job: Job[Any], world: World, meter: Meter) -> None:
    keep_freed_memory()  # as every torchrun worker does
    samples = Samples(job.inputs["tokens"], job.inputs["buckets"], "train")

    class Counted(Answers):
        def batch(self, draw: Draw) -> Any:
            meter.tokens.append(int(samples.read(draw.bucket, draw.ids).is_real.sum()))
            return super().batch(draw)

    job.emit = lambda event: meter.on_step_end() if event["kind"] == "step" else None
    train(job, world, Counted(job, world), job.config.predictor, "predictor")


def theirs(job: Job[Any], world: World, meter: Meter, tuned: bool) -> None:
    """`tuned` adds what TRL offers for speed: batches of like length, and frozen weights in bf16."""
    import datasets
    import peft
    import trl

    datasets.disable_progress_bars()
    settings, start = job.config.predictor, job.inputs["init"]
    arguments = trl.SFTConfig(
        output_dir=str(job.output / "trl"),
        assistant_only_loss=True,
        per_device_train_batch_size=BATCH,
        learning_rate=settings.learning_rate,
        max_grad_norm=settings.clip,
        optim="adamw_torch_fused",
        gradient_checkpointing=False,
        train_sampling_strategy="group_by_length" if tuned else "random",
        model_init_kwargs={"dtype": "bfloat16" if tuned and world.precision == "bf16" else "float32"},
        bf16=world.precision == "bf16",
        fp16=world.precision == "fp16",
        use_cpu=world.device.type == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    adapters = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    chats = datasets.Dataset.from_list(CHATS)
    trainer = trl.SFTTrainer(str(start), arguments, train_dataset=chats, peft_config=adapters, callbacks=[meter])
    collate, template = trainer.data_collator, Template(Encoder(start))
    for record, prepared in zip(CHATS, trainer.train_dataset, strict=True):
        (row,), batch = template.rows(Chat(record["messages"])), collate([prepared])
        labels = np.where(row.is_answer, row.tokens, -100)
        if batch["input_ids"][0].tolist() != row.tokens.tolist() or batch["labels"][0].tolist() != labels.tolist():
            raise SystemExit(f"TRL has other tokens or another mask for {record}")

    def counted(records: list[Any]) -> Any:
        meter.tokens.append(sum(len(record["input_ids"]) for record in records))
        return collate(records)

    trainer.data_collator = counted
    trainer.train()


def turn(side: Callable[..., None], job: Job[Any], world: World, steps: int) -> list[float]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with suppress(EnoughStepsError):
        side(job, world, meter := Meter(steps))
    return meter.figures()


def prepare(model: str, folder: Path) -> Job[Any]:
    for name, chats in {"train": CHATS, "dev": made_up_chats(2, seed=1)}.items():
        (folder / f"{name}.json").write_text(json.dumps(chats), encoding="utf-8")
    settings = {
        "recipe": "causal-lm",
        "data": {"path": "train.json", "split": {"validation": "dev.json", "test": 0}},
        "predictor": {"init": model, "lora": {"rank": RANK}, "batch_size": BATCH, "validate_every": 10**6},
        "runtime": {"micro_batch": BATCH, "checkpoint_every": "1d"},
    }
    (folder / "chats.yaml").write_text(json.dumps(settings), encoding="utf-8")
    return training_job(folder / "chats.yaml")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_CHAT_MODEL)
    parser.add_argument("--steps", type=int, default=10, help="timed in a turn; at most 45")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side; the median is shown")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    given = parser.parse_args()
    device = resolve_device(given.device)
    world = World(device, resolve_precision(given.precision, device))
    name = hardware.processor() if device.type == "cpu" else torch.cuda.get_device_name(device)
    print(f"{name}, threads: {torch.get_num_threads()}, {world.precision}, {given.model}")
    sides = {"Stagetune": ours, "TRL": partial(theirs, tuned=False), "TRL, tuned": partial(theirs, tuned=True)}
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, pool:
        setting = prepare(given.model, Path(folder)), world, given.steps
        rounds = [[pool.submit(turn, side, *setting).result() for side in sides.values()] for _ in range(given.rounds)]
    medians = np.median(rounds, axis=0)
    print(f"The tokens and masks of all {len(CHATS)} chats are the same as TRL's.")
    print(f"{'':12}{'Tokens/s':>10}{'Ours is':>9}{'Tokens/CPU s':>14}{'Ours is':>9}{'Peak MB':>9}")
    for label, (wall, cpu, peak) in zip(sides, medians, strict=True):
        print(f"{label:12}{wall:10,.0f}{medians[0, 0] / wall:8.2f}x{cpu:14,.0f}{medians[0, 1] / cpu:8.2f}x{peak:9,.0f}")


if __name__ == "__main__":
    main()
