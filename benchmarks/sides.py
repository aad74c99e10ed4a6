"""Times `predict` of several models, or checkouts, in turns. Each side has a process of its own."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.made_up import made_up_bars
from stagetune.training.config import hardware
from stagetune.training.forecasting.families.kronos.model.files import load_predictor, load_tokenizer, save_model

HERE = Path(__file__).parents[1]
_SCRIPT = """
import json, sys, time, pandas, stagetune
folder, bars, device, clock, options = sys.argv[1:]
model, table, now = stagetune.load(folder, device=device), pandas.read_parquet(bars), getattr(time, clock)
model.predict(table[:30], **json.loads(options))  # warms up
print(flush=True)
for _ in sys.stdin:
    start = now()
    model.predict(table, **json.loads(options))
    print(now() - start, flush=True)
"""
"""Only the public API, so that any version can run it."""


@dataclass(frozen=True)
class Side:
    model: Path
    options: Mapping[str, object] = field(default_factory=dict)
    checkout: Path = HERE


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--symbols", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side; the median is shown")
    parser.add_argument("--threads", type=int, default=hardware.cores())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")


def write_kronos(folder: Path, tokenizer: str = "base", predictor: str = "small") -> Path:
    """With random weights."""
    save_model(first := load_tokenizer(tokenizer), folder / "tokenizer")
    save_model(load_predictor(predictor, first.shape), folder / "predictor")
    return folder


def race(sides: Mapping[str, Side], length: int, given: argparse.Namespace, folder: Path) -> None:
    """On symbols of `length` bars. Prints how many times as fast as the first side each is."""
    tables = [made_up_bars(length, number).assign(symbol=f"S{number}") for number in range(given.symbols)]
    pd.concat(tables).to_parquet(bars := folder / "bars.parquet")

    def start(side: Side) -> subprocess.Popen[str]:
        env = os.environ | {"PYTHONPATH": str(side.checkout.resolve()), "OMP_NUM_THREADS": str(given.threads)}
        clock, pipe = "process_time" if given.cpu_time else "perf_counter", subprocess.PIPE
        command = [sys.executable, "-c", _SCRIPT, side.model, bars, given.device, clock, json.dumps(side.options)]
        process = subprocess.Popen(command, cwd=folder, env=env, text=True, stdin=pipe, stdout=pipe)
        process.stdout.readline()
        return process

    def seconds(process: subprocess.Popen[str]) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with ExitStack() as stack:
        processes = [stack.enter_context(start(side)) for side in sides.values()]
        times = np.transpose([list(map(seconds, processes)) for _ in range(given.rounds)])
    name = hardware.processor() if given.device == "cpu" else hardware.gpus()[0]
    clock = "CPU time" if given.cpu_time else "wall time"
    print(f"{name}, threads: {given.threads}, {clock}, {given.symbols} symbols of {length} bars.")
    for label, own in zip(sides, times, strict=True):
        rate, ratios = given.symbols / np.median(own), times[0] / own
        print(f"  {label}: {np.median(own):.3g} s, {rate:.1f} a second, {np.median(ratios):.2f}x {ratios.round(2)}")
    sys.stdout.flush()
