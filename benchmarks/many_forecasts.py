"""Forecasts a second of `small` on many symbols of 90 bars, 10 ahead with 20 paths, through `stagetune.load`.

    python -m benchmarks.many_forecasts [--against CHECKOUT] [--model FOLDER --bars PATH]

It takes turns with `raw=True`, which is always in fp32, or with another checkout of Stagetune. With --model and --bars
it scores instead: that trained network's pinball loss on the last bars of real prices, as it samples and in fp32.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.made_up import made_up_bars
from stagetune.training.config import hardware
from stagetune.training.forecasting.data.histories import History
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.forecasting.families.kronos.model.files import load_predictor, load_tokenizer, save_model
from stagetune.training.forecasting.folder import load_network
from stagetune.training.forecasting.model.network import Sampling
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.reading.read import load_bars

LOOKBACK, HORIZON, PATHS = 90, 10, 20
SIDE = f"""
import sys, time, pandas, stagetune
model, table = stagetune.load("model", device=sys.argv[1]), pandas.read_parquet("bars.parquet")
model.predict(table[:8], horizon=1)  # warms up
for line in sys.stdin:
    now, raw = getattr(time, line.split()[0]), line.split()[1] == "True"
    start = now()
    model.predict(table, horizon={HORIZON}, paths={PATHS}, raw=raw)
    print(now() - start, flush=True)
"""
"""Only the public API, so that any version can run it."""


def race(given, folder):
    tokenizer = load_tokenizer("base")
    save_model(tokenizer, folder / "model" / "tokenizer")
    save_model(load_predictor("small", tokenizer.shape), folder / "model" / "predictor")
    tables = [made_up_bars(LOOKBACK, number).assign(symbol=f"S{number}") for number in range(given.symbols)]
    pd.concat(tables).to_parquet(folder / "bars.parquet")

    def start(checkout):
        env = os.environ | {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": str(given.threads)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", SIDE, given.device], cwd=folder, env=env, text=True, **pipes)

    def rate(side, raw):
        print("process_time" if given.cpu_time else "perf_counter", raw, file=side.stdin, flush=True)
        return given.symbols / float(side.stdout.readline())

    here = Path(__file__).parents[1]
    with start(given.against or here) as other, start(here) as own:
        theirs, ours = np.transpose([(rate(other, not given.against), rate(own, False)) for _ in range(given.rounds)])
    clock = "CPU time" if given.cpu_time else "wall time"
    name = hardware.processor() if given.device == "cpu" else hardware.gpus()[0]
    print(f"{name}, threads: {given.threads}, {clock}, {given.symbols} symbols.")
    print(f"Forecasts a second: {np.median(ours):.1f}, and {np.median(theirs):.1f} with {given.against or 'raw=True'}.")
    print(f"Ratio: {np.median(ours) / np.median(theirs):.2f}x. Each round: {np.round(ours / theirs, 2)}")


def score(given):
    network, histories, outcomes = load_network(given.model, torch.device(given.device)), [], []
    for series in load_bars(str(given.bars)):
        symbol, times, values = series.symbol, series.times, series.values
        for end in range(len(series) - HORIZON, LOOKBACK, -HORIZON)[: given.origins]:
            seen, ahead = slice(end - LOOKBACK, end), slice(end, end + HORIZON)
            histories.append(History(symbol, times[seen], values[seen], times[ahead]))
            outcomes.append(values[ahead, CLOSE])

    def pinball(sampling):
        """For each origin, in returns."""
        batches = [[histories[place] for place in places] for places in network.batches(histories, PATHS)]
        quantiles = np.concatenate([network.forecast(batch, PATHS, 0, sampling).quantiles for batch in batches], 1)
        errors = (outcomes - quantiles) / [history.values[-1:, CLOSE] for history in histories]
        levels = np.divide(QUANTILES, 100)[:, None, None]
        return np.maximum(levels * errors, (levels - 1) * errors).mean((0, 2))

    ours, exact = pinball(Sampling()), pinball(Sampling(fp32=True))
    changes = (ours - exact) / exact.mean()
    print(f"Pinball loss at {len(ours)} origins: {ours.mean():.6f}, and {exact.mean():.6f} in fp32.")
    print(f"Change: {changes.mean():+.2%}, with a standard error of {changes.std() / len(changes) ** 0.5:.2%}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", type=Path, help="another checkout of Stagetune")
    parser.add_argument("--symbols", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side; the median is shown")
    parser.add_argument("--threads", type=int, default=hardware.cores())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    parser.add_argument("--model", type=Path, help="a trained model's folder, to score")
    parser.add_argument("--bars", type=Path, help="real price files, to score on")
    parser.add_argument("--origins", type=int, default=3, help="scored for each symbol, a horizon apart")
    given = parser.parse_args()
    if bool(given.model) != bool(given.bars):
        parser.error("--model and --bars go together")
    torch.set_num_threads(given.threads)
    if given.model:
        score(given)
    else:
        with tempfile.TemporaryDirectory() as folder:
            race(given, Path(folder))


if __name__ == "__main__":
    main()
