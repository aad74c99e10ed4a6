"""Times a Kronos run of one step, with its five torchrun jobs, beside a bare `import torch`.

Each is a whole command, taken in turns; CPU time includes every process that it starts.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.rerun import STAGETUNE, on_its_own
from stagetune.training.config import hardware
from stagetune.training.recipes import RECIPES

ONE_STEP = ["tokenizer.steps=1", "predictor.steps=1", "head.steps=1"]


def wall_and_cpu(command: list[str], folder: str) -> tuple[float, float]:
    before = os.times()
    subprocess.run(command, env=on_its_own(folder), check=True, capture_output=True)
    spent = os.times_result([now - then for now, then in zip(os.times(), before, strict=True)])
    return spent.elapsed, spent.children_user + spent.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("overrides", nargs="*", help="more settings for the run")
    given = parser.parse_args()
    print(f"{hardware.processor()}, {hardware.cores()} cores. Medians of {given.rounds}.")
    imports, runs = [], []
    with tempfile.TemporaryDirectory() as folder:
        run = [*STAGETUNE, "run", str(RECIPES["forecast"].write_demo(Path(folder))), *ONE_STEP, *given.overrides]
        for turn in range(given.rounds):
            imports.append(wall_and_cpu([sys.executable, "-c", "import torch"], folder))
            runs.append(wall_and_cpu([*run, f"runtime.store={folder}/store-{turn}"], folder))
    for index, clock in enumerate(("wall", "CPU")):
        ours, floor = (statistics.median(times[index] for times in both) for both in (runs, imports))
        print(f"{clock:5}{ours:6.2f}s, {ours / floor:.1f}x a bare import of torch ({floor:.2f}s)")


if __name__ == "__main__":
    main()
