"""Time and peak memory on some data, on ten times its bars, and on ten times its symbols, with the same training.

Each stage of a run is measured, and then `predict` with all its joint paths, and `risk`. The data is one CSV of made-up
bars for each symbol, with a known covariate that matters and two past ones that do not. Memory is the resident memory
of the process and all its children together, mapped data included.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil
import pyarrow as pa
from pyarrow import csv

from benchmarks.made_up import bars_with_events
from benchmarks.running import run_until
from stagetune.tasks.runtime.journal import Observer
from stagetune.training.config import hardware
from stagetune.training.pipeline.outcome import Outcome
from stagetune.training.pipeline.stage import PRUNE

CONFIG = """\
data: {path: bars, lookback: 90, horizon: 10, covariates: {known: [event], past: [white, drift]}}
tokenizer: {steps: 100}
predictor: {init: "scratch:tiny", steps: 100}
head: {steps: 100}
"""
_HORIZON = 10
_COLUMNS = ["timestamp", "open", "high", "low", "close", "volume", "event", "white", "drift"]
Made = TypeVar("Made")
Figures = dict[str, tuple[float, int]]


class Meter(Observer):
    def __init__(self) -> None:
        self.figures: Figures = {}
        self._peak = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def stage_finished(self, outcome: Outcome) -> None:
        self.note(outcome.name, outcome.seconds)

    def note(self, name: str, seconds: float) -> None:
        self.figures[name] = (seconds, max(self._peak, _resident()))
        self._peak = 0

    def _watch(self) -> None:
        while True:
            with suppress(psutil.Error):  # a worker has just ended
                resident = _resident()
                self._peak = max(self._peak, resident)
            time.sleep(0.05)


def _resident() -> int:
    own = psutil.Process()
    return sum(process.memory_info().rss for process in (own, *own.children(recursive=True)))


def run(config: Path) -> Figures:
    meter = Meter()
    run_until(PRUNE, config, {}, meter)
    times, peaks = zip(*meter.figures.values(), strict=True)
    return meter.figures | {"the whole run": (sum(times), max(peaks))}


def command(label: str, *words: object) -> Figures:
    meter, started = Meter(), time.perf_counter()
    subprocess.run([sys.executable, "-m", "stagetune", *map(str, words)], check=True, capture_output=True)
    meter.note(label, time.perf_counter() - started)
    return meter.figures


def write_data(folder: Path, symbols: int, count: int) -> None:
    (folder / "bars").mkdir()
    for number in range(symbols):
        bars = bars_with_events(1, count, number, ahead=_HORIZON, freq="h")[_COLUMNS]
        csv.write_csv(pa.Table.from_pandas(bars), folder / "bars" / f"S{number:04}X.csv")
    weights = "".join(f"S{number:04}X,{1 / symbols}\n" for number in range(symbols))
    (folder / "positions.csv").write_text(f"symbol,weight\n{weights}", encoding="utf-8")


def measure(symbols: int, count: int) -> Figures:
    def fresh(function: Callable[..., Made], *arguments: object) -> Made:
        """In a process that holds nothing left over from the step before."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()

    with tempfile.TemporaryDirectory() as name:
        config, positions = (folder := Path(name)) / "scaling.yaml", folder / "positions.csv"
        config.write_text(CONFIG, encoding="utf-8")
        fresh(write_data, folder, symbols, count)
        figures, files = fresh(run, config), ["-o", folder / "forecast.csv", "--save-paths", folder / "paths.parquet"]
        figures |= fresh(command, "`predict`, with 200 joint paths", "predict", config, folder / "bars", *files)
        return figures | fresh(command, "`risk`", "risk", config, positions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--symbols", type=int, default=100, help="in the smallest set")
    parser.add_argument("--bars", type=int, default=10_000, help="of each symbol, in the smallest set")
    given = parser.parse_args()
    print(f"{hardware.processor()}, {hardware.cores()} cores.")
    sizes = [(given.symbols, given.bars), (given.symbols, 10 * given.bars), (10 * given.symbols, given.bars)]
    columns = [measure(*size) for size in sizes]
    titles = " | ".join(f"{symbols:,} symbols of {count:,} bars" for symbols, count in sizes)
    print(f"| | {titles} |\n|---|---|---|---|")
    for row in columns[0]:
        cells = [f"{seconds:.1f} s, {peak / 1e6:,.0f} MB" for seconds, peak in (column[row] for column in columns)]
        print(f"| {row} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
