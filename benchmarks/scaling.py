"""Each stage's time and peak memory on one and on ten times the data, with the same model and number of steps.

The data is one CSV of made-up bars for each of 100 symbols. Memory is the resident memory of the run's process and
all its children together, mapped data included.
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa
from pyarrow import csv

from benchmarks.made_up import made_up_bars
from benchmarks.running import run_until
from stagetune.tasks.runtime.journal import Observer
from stagetune.training.config import hardware
from stagetune.training.pipeline.outcome import Outcome
from stagetune.training.pipeline.stage import PRUNE

SYMBOLS = 100
CONFIG = """\
data: {path: bars, lookback: 90, horizon: 10}
tokenizer: {steps: 100}
predictor: {init: "scratch:tiny", steps: 100}
"""


class Meter(Observer):
    def __init__(self) -> None:
        self.stages: dict[str, tuple[float, int]] = {}
        self._peak = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def stage_finished(self, outcome: Outcome) -> None:
        self.stages[outcome.name] = (outcome.seconds, max(self._peak, _resident()))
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


def measure(config: Path) -> dict[str, tuple[float, int]]:
    meter = Meter()
    run_until(PRUNE, config, {}, meter)
    times, peaks = zip(*meter.stages.values(), strict=True)
    return meter.stages | {"all": (sum(times), max(peaks))}


def measure_on(bars: int) -> dict[str, tuple[float, int]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "bars").mkdir()
        for symbol in range(SYMBOLS):
            table = made_up_bars(bars // SYMBOLS, symbol).round(dict.fromkeys(("volume", "amount"), 0))
            csv.write_csv(pa.Table.from_pandas(table), folder / "bars" / f"S{symbol:02}X.csv")
        (folder / "scaling.yaml").write_text(CONFIG, encoding="utf-8")
        # A fresh process, which holds nothing left over from making the data.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(measure, folder / "scaling.yaml").result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bars", type=int, default=1_000_000, help="in the smaller set")
    bars = parser.parse_args().bars
    print(f"{hardware.processor()}, {hardware.cores()} cores.")
    small, large = measure_on(bars), measure_on(10 * bars)
    print(f"| Stage | {bars:,} bars | {10 * bars:,} bars |\n|---|---|---|")
    for stage in small:
        cells = [f"{seconds:.1f} s, {peak / 1e6:,.0f} MB" for seconds, peak in (small[stage], large[stage])]
        print(f"| {stage} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
