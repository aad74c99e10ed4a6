"""An equal-weight portfolio's one-step value at risk over the test split, beside historical simulation.

Each path is a panel of price files, trained as in forecast_skill with no backbone. `--pair` compares two symbols'
paths with their last 250 returns. Last, made-up symbols of ragged ages show the time and memory that many take.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import stagetune
from benchmarks.forecast_skill import run
from benchmarks.made_up import made_up_bars
from stagetune.training.forecasting.reading.read import load_bars
from stagetune.training.forecasting.reading.settings import FIELDS, Reading


def frame_of(path: Path) -> pd.DataFrame:
    bars = load_bars(str(path), Reading(), lambda _: None)
    return pd.concat(
        pd.DataFrame(own.values, columns=FIELDS).assign(timestamp=own.times, symbol=own.symbol) for own in bars
    )


def replay(config: Path, bars: pd.DataFrame) -> None:
    symbols, began = bars["symbol"].unique(), time.process_time()
    found = stagetune.risk(config, dict.fromkeys(symbols, 1 / len(symbols)), start="1900-01-01")
    print(f"{config.stem}: {found['days']:,} steps in {time.process_time() - began:.0f} CPU seconds")
    for line in found["lines"]:
        for name in ("model", "historical"):
            own = line[name]
            tests = f"p of the number {own['coverage_p']:.3f}, of clustering {own['clustering_p']:.3f}"
            print(f"  {line['level']:.0%}, {name}: {own['breaches']} breaches ({own['rate']:.2%}); {tests}")
        print(f"    chance allows {line['expected']}. {line['versus']['detail']}", flush=True)


def correlate(config: Path, bars: pd.DataFrame, pair: list[str]) -> None:
    paths = stagetune.load(config).predict(bars, return_paths=True)[1]
    past = bars.pivot(index="timestamp", columns="symbol", values="close")[pair].pct_change()[-250:]
    ahead = {
        step: rows.pivot(index="path", columns="symbol", values="close")[pair].corr().iloc[0, 1]
        for step, rows in paths.groupby("step")
    }
    steps = f"{ahead[1]:.2f} at step 1, {min(ahead.values()):.2f} to {max(ahead.values()):.2f} over all"
    print(f"  {' and '.join(pair)}: their returns correlate {past.corr().iloc[0, 1]:.2f}, and their paths {steps}")


def many(config: Path, folder: Path, command: str) -> None:
    """In a process of its own, for its peak memory."""
    began = time.process_time()
    if command == "predict":
        stagetune.load(config).predict(pd.read_parquet(folder / "many.parquet"), return_paths=True)
    else:
        stagetune.risk(config, folder / "positions.csv", {"data.path": str(folder / "many.parquet")})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"  {command}: {time.process_time() - began:.0f} CPU seconds, {peak:.2f} GB at the peak", flush=True)


def scale(folder: Path, count: int) -> None:
    days, rng = pd.bdate_range(end="2024-12-31", periods=1250), np.random.default_rng(0)
    ages = np.minimum(len(days), rng.integers(5, 3 * len(days), count))
    frames = [
        made_up_bars(age, seed).assign(timestamps=days[-age:], symbol=f"S{seed}") for seed, age in enumerate(ages)
    ]
    pd.concat(frames[:20]).to_parquet(few := folder / "few.parquet", index=False)
    pd.concat(frames).to_parquet(folder / "many.parquet", index=False)
    pd.DataFrame({"symbol": [f"S{seed}" for seed in range(count)], "weight": 1 / count}).to_csv(
        folder / "positions.csv"
    )
    run(few, folder)
    print(f"{count:,} symbols, {ages.sum():,} bars, 10 steps", flush=True)
    for command in ("predict", "risk"):
        process = multiprocessing.get_context("forkserver").Process(
            target=many, args=(folder / "few-none-0.yaml", folder, command)
        )
        process.start()
        process.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--pair", nargs=2, default=["JPM", "BAC"])
    parser.add_argument("--symbols", type=int, default=3000, help="how many to make up; 0 leaves that out")
    parser.add_argument("--folder", type=Path, help="keeps the store, so that a second run trains nothing")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := given.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for path in given.paths:
            run(path, folder)
            config, bars = folder / f"{path.stem}-none-0.yaml", frame_of(path)
            replay(config, bars)
            if set(given.pair) <= set(bars["symbol"]):
                correlate(config, bars, given.pair)
        if given.symbols:
            scale(folder, given.symbols)


if __name__ == "__main__":
    main()
