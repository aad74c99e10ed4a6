"""`make gpu-check`: the engine on CUDA, through real torchrun jobs and without Prefect.

It checks a probe that meets a real out-of-memory error, training in bf16 and fp16, an exact resume of the predictor and
of the head, and every later stage, and prints the speed. `--device cpu` runs the fp32 part on a tiny model, to try this
script where there is no GPU.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from benchmarks.made_up import made_up_bars
from benchmarks.running import run_until
from stagetune.tasks.runtime.journal import Observer
from stagetune.training.config import hardware
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.stage import PROBE, PRUNE
from stagetune.training.recipes import RECIPES

PREDICTOR, HEAD = "finetune-predictor", "finetune-head"
STEPS = 200


class Interruption(BaseException):
    pass


class Watcher(Observer):
    def __init__(self, stage: str = PREDICTOR, stop_at: int | None = None) -> None:
        self.stage, self.stop_at = stage, stop_at
        self.messages: list[str] = []
        self.speeds: list[float] = []

    def event(self, stage: str, event: Event) -> None:
        self.messages.append(event.get("message", ""))
        if stage == self.stage and event["kind"] == "step":
            self.speeds.append(event["metrics"]["samples_per_second"])
            if event["step"] == self.stop_at:
                raise Interruption


def checks(folder: Path, device: str) -> Iterator[tuple[bool, str]]:
    config = RECIPES["forecast"].write_demo(folder)
    predictor, tokenizer = ("tiny", "tiny") if device == "cpu" else ("small", "base")
    common: dict[str, object] = {
        "predictor": {"init": f"scratch:{predictor}", "steps": STEPS, "learning_rate": 5e-4},
        "tokenizer": {"init": f"scratch:{tokenizer}", "steps": 30, "learning_rate": 5e-4},
        "head": {"steps": STEPS, "batch_size": 128, "views": 500},
        "runtime": {"device": device, "checkpoint_every": 25},
    }

    if device != "cpu":
        import torch

        # The probe plans with the card's free memory and knows nothing of this cap, so it runs into it.
        share = 1.5 * 2**30 / torch.cuda.get_device_properties(0).total_memory
        watcher = Watcher()
        with patch.dict(os.environ, PYTORCH_CUDA_ALLOC_CONF=f"per_process_memory_fraction:{share:.5f}"):
            run = run_until(PROBE, config, common | {"predictor.batch_size": 4096, "precision": "fp32"}, watcher)
        met = any("out of memory" in message for message in watcher.messages)
        yield met, f"the probe meets a real out-of-memory error; {run.done[PROBE].notes['summary']}"

    for precision in ("fp32",) if device == "cpu" else ("fp32", "bf16", "fp16"):
        settings, watcher = common | {"precision": precision}, Watcher()
        whole = run_until(HEAD, config, settings, watcher).done
        notes, speed = whole[PREDICTOR].notes, statistics.median(watcher.speeds)
        learned = notes["best"][notes["monitor"]] < notes["start"][notes["monitor"]]
        yield learned, f"{precision} learns: {notes['summary']}; {speed:,.0f} samples/s"

        settings |= {"runtime.store": str(folder / precision)}
        for name in (PREDICTOR, HEAD):
            with suppress(Interruption):
                run_until(name, config, settings, Watcher(name, stop_at=STEPS // 4))
            resumed = run_until(name, config, settings)
            step = next(stage.resumed_from_step for stage in resumed.result().stages if stage.name == name)
            same = step is not None and step < STEPS and resumed.done[name].digest == whole[name].digest
            yield same, f"{precision}: {name} resumes from step {step} to the same bytes"

    (folder / "panel").mkdir()
    for number in range(6):  # enough for company, and for a ranking
        made_up_bars(1000, number).to_csv(folder / "panel" / f"S{number}.csv", index=False)
    panel = {"name": "panel", "data.path": str(folder / "panel"), "predictor.steps": 10, "validate.origins": 500}
    result = run_until(PRUNE, config, common | panel).result()
    ran = {stage.name for stage in result.stages if stage.status == "ran"}
    loss, walk = (result.metrics[contender]["pinball"] for contender in ("model", "baseline"))
    is_whole = ran >= {HEAD, "calibrate", "validate", "refit"} and abs(loss / walk - 1) < 0.1
    yield (
        is_whole,
        f"a panel of random walks is weighed, scored and refitted; pinball loss {loss:.4g}, beside {walk:.4g}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    if device != "cpu" and not hardware.gpus():
        sys.exit("No GPU was found. This needs nvidia-smi and a CUDA build of torch.")
    print(hardware.processor() if device == "cpu" else "; ".join(hardware.gpus()))
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for passed, text in checks(Path(folder), device):
            print("ok    " if passed else "FAILED", text, flush=True)
            failures += not passed
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
