"""Times the whole `stagetune score` command on a million made-up forecast rows, and takes its peak memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import Process
from pathlib import Path

ORIGINS, STEPS, BARS = 200, 10, 1000


def write(folder: Path, symbols: int) -> None:
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    from pyarrow import csv

    from benchmarks.made_up import made_up_bars
    from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES, quantile_columns

    days = pd.bdate_range("2020-01-01", periods=BARS)
    bars = pd.concat(made_up_bars(BARS, seed).assign(timestamps=days, symbol=f"S{seed}") for seed in range(symbols))
    bars.to_parquet(folder / "bars.parquet", index=False)
    table = bars[bars["timestamps"].isin(days[-STEPS - ORIGINS : -STEPS])]
    table = table.rename(columns={"timestamps": "origin"}).merge(pd.DataFrame({"step": range(1, STEPS + 1)}), "cross")
    centre = np.random.default_rng(0).normal(1, 1e-4, len(table))
    for name, score in zip(quantile_columns("close"), NORMAL_SCORES, strict=True):
        table[name] = table["close"] * (centre + 0.002 * score * np.sqrt(table["step"]))
    table = table.assign(last_close=table["close"], version=1, flags="")
    table.to_parquet(folder / "forecasts.parquet", index=False)
    csv.write_csv(pa.Table.from_pandas(table), folder / "forecasts.csv")
    (folder / "bars.yaml").write_text("data: {path: bars.parquet}\n")


def measure(folder: Path, file: str, by: str) -> str:
    started = time.monotonic()
    words = [sys.executable, "-m", "stagetune", "score", folder / "bars.yaml", folder / file, "--by", by, "--json"]
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        document = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    seconds = f"{time.monotonic() - started:.1f} | {usage.ru_utime + usage.ru_stime:.1f}"
    return f"| {file} | {by} | {document['scored'] * STEPS:,} | {seconds} | {usage.ru_maxrss / 1024:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.score", description=__doc__)
    parser.add_argument("--symbols", type=int, default=500, help=f"each has {ORIGINS * STEPS:,} rows")
    with tempfile.TemporaryDirectory() as scratch:
        # Elsewhere, since a child's peak memory starts at its parent's.
        writer = Process(target=write, args=(Path(scratch), parser.parse_args().symbols))
        writer.start()
        writer.join()
        print("| File | By | Rows | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|---|---|")
        for file, by in (("forecasts.parquet", "symbol"), ("forecasts.csv", "month")):
            print(measure(Path(scratch), file, by), flush=True)


if __name__ == "__main__":
    main()
