"""Times cache-data on made-up bars, beside a bare pyarrow.csv.read_csv plus hashing of the same files.

    python -m benchmarks.ingest FOLDER [--shapes one long files] [--rows 1000000 10000000] [--threads 1]

The files are kept in FOLDER for the next time. Each measurement is the best of its repeats, and runs in a process of
its own, so that the peak memory is its alone. Imports are not timed; hashing the input is, on both sides.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas  # noqa: F401  (Arrow would import it inside the timed part)
import psutil
import pyarrow as pa
from pyarrow import csv

from stagetune.training.base.hashing import digest_file
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.forecasting.stages.cache_data import cache_data
from stagetune.training.pipeline.job import Job
from stagetune.training.sources.resolver import Resolver

SHAPES = {
    "one": "one symbol in one file",
    "long": "500 symbols in one file, by time",
    "files": "2,000 bars in each file",
    "newest": "one symbol, newest first",
}
CHUNK, SYMBOLS, FILE_ROWS = 500_000, 500, 2000


def made_up(minutes: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    opens, closes = (np.round(100 + random.normal(0, 1, len(minutes)), 2) for _ in range(2))
    volumes = random.integers(100, 1_000_000, len(minutes))
    return {
        "timestamps": np.datetime64("2005-01-01T00:00:00") + 60 * minutes,
        "open": opens,
        "high": np.round(np.maximum(opens, closes) + 0.05, 2),
        "low": np.round(np.minimum(opens, closes) - 0.05, 2),
        "close": closes,
        "volume": volumes,
        "amount": np.round(volumes * closes, 2),
    }


def write_data(folder: Path, shape: str, rows: int) -> None:
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    step = FILE_ROWS if shape == "files" else CHUNK
    for start in range(0, rows, step):
        numbers = np.arange(start, min(start + step, rows))
        minutes = {"one": numbers, "long": numbers // SYMBOLS, "files": numbers - start, "newest": rows - numbers}
        columns = made_up(minutes[shape], start)
        if shape == "long":
            columns["symbol"] = pa.array([f"S{number:03}" for number in range(SYMBOLS)]).take(numbers % SYMBOLS)
        with (partial / (f"S{start // step:04}X.csv" if shape == "files" else "bars.csv")).open("ab") as stream:
            stream.write(b"" if stream.tell() else ",".join(columns).encode() + b"\n")
            csv.write_csv(pa.table(columns), stream, csv.WriteOptions(include_header=False, quoting_style="none"))
    partial.rename(folder)


def bare(data: Path, _: Path) -> int:
    rows = 0
    for file in sorted(data.iterdir()):
        digest_file(file)
        rows += csv.read_csv(file, csv.ReadOptions(use_threads=pa.cpu_count() > 1)).num_rows
    return rows


def ours(data: Path, work: Path) -> int:
    resolver = Resolver(work / "digests.json")
    files = resolver.files(str(data)).files
    resolver.remember()
    cache_data(Job(SimpleNamespace(data=Reading()), work / "output", work / "cache", files={"data": files}))
    return len(CachedBars(work / "output").times)


def measure_here(which: str, data: str, work: str, threads: str) -> None:
    pa.set_cpu_count(int(threads))
    process, peak = psutil.Process(), 0

    def watch() -> None:  # getrusage would also count the memory of the parent
        nonlocal peak
        while True:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    start, cpu = time.perf_counter(), sum(os.times()[:4])
    rows = {"bare": bare, "ours": ours}[which](Path(data), Path(work))
    print(json.dumps([time.perf_counter() - start, sum(os.times()[:4]) - cpu, peak / 1e6, rows]))


def measure(which: str, data: Path, threads: int, keep_cache: bool = False) -> list[float]:
    work = data.with_name("work")
    shutil.rmtree(work / "output" if keep_cache else work, ignore_errors=True)
    (work / "output").mkdir(parents=True)
    command = [sys.executable, __file__, "--measure", which, str(data), str(work), str(threads)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--threads", type=int, default=pa.cpu_count())
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    print("| Data | Rows | cache-data | Bare read and hash | Ratio | Ratio of CPU time | Peak memory |")
    print("|---|---|---|---|---|---|---|")
    for shape in options.shapes:
        for rows in options.rows:
            data = options.folder / f"{shape}-{rows}"
            if not data.exists():
                write_data(data, shape, rows)
            turns = [[measure(w, data, options.threads) for w in ("bare", "ours")] for _ in range(options.repeats)]
            (floor, floor_cpu, _, _), (seconds, cpu, _, read) = np.min(turns, axis=0)
            assert read == rows, f"{read} of {rows} rows were read"
            times = f"{seconds:.1f} s | {floor:.1f} s | {seconds / floor:.2f} | {cpu / floor_cpu:.2f}"
            print(f"| {SHAPES[shape]} | {rows:,} | {times} | {np.max(turns, axis=0)[1, 2]:.0f} MB |", flush=True)
            if shape == "files":
                with min(data.iterdir()).open("ab") as stream:
                    stream.write(b"\n")
                seconds, _, peak, _ = measure("ours", data, options.threads, keep_cache=True)
                print(f"| the same, one file changed | {rows:,} | {seconds:.1f} s | | | | {peak:.0f} MB |", flush=True)
    shutil.rmtree(options.folder / "work")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure_here(*sys.argv[2:])
    else:
        main()
