"""Peak memory and step time of the predictor's training stage, with LoRA beside full tuning.

    python -m benchmarks.lora [INIT]...

Each case runs the stage in a fresh process, on made-up bars, with its checkpoint and its export.
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from benchmarks.made_up import made_up_bars
from stagetune.flows.sequential_finetune import train
from stagetune.tasks.runtime.driver import RunDriver
from stagetune.training.engine.memory import keep_freed_memory
from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.launch import Emit, JobSpec
from stagetune.training.recipes import load_plan

CONFIG = """\
data: {path: bars.csv, lookback: 90, horizon: 10, split: {validation: 0.02, test: 0}}
tokenizer: {steps: 0}
predictor: {steps: 4, batch_size: 8, validate_every: 4}
runtime: {micro_batch: 8}
"""


class _Trained(BaseException):
    pass


def measure(config: Path, init: str, lora: bool) -> str:
    """In bf16, on the CPU. The first step is left out of the time."""
    steps: list[float] = []

    def launch(spec: JobSpec, emit: Emit) -> None:
        def note(event: Event) -> None:
            if event["kind"] == "step":
                steps.append(time.thread_time())
            emit(event)

        spec.function()(spec.job(note), World(precision="bf16"))
        if spec.stage == "finetune-predictor":
            raise _Trained

    keep_freed_memory()
    plan = load_plan(config, {"predictor.init": init, "predictor.lora": lora})
    with suppress(_Trained):
        RunDriver(plan, None, launch).execute(train)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    checkpoint = max(file.stat().st_size for file in config.parent.rglob("state.safetensors"))
    step = statistics.median(after - before for before, after in pairwise(steps))
    return f"{peak / 1e6:,.0f} MB | {checkpoint / 1e6:,.0f} MB | {step:.2f} s"


def main(*inits: str) -> None:
    print("| Model | Tuning | Peak memory | Checkpoint | CPU time of a step |\n|---|---|---|---|---|")
    for init in inits or ("amazon/chronos-2", "scratch:small"):
        for lora in (False, True):
            with (
                tempfile.TemporaryDirectory() as folder,
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
            ):
                made_up_bars(1000, 0).to_csv(Path(folder, "bars.csv"), index=False)
                config = Path(folder, "lora.yaml")
                config.write_text(CONFIG)
                figures = pool.submit(measure, config, init, lora).result()
                print(f"| `{init}` | {'LoRA' if lora else 'full'} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
