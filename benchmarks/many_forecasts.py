"""Forecasts a second of `small` on many symbols of 90 bars, 10 ahead with 20 paths, through `stagetune.load`.

    python -m benchmarks.many_forecasts [--against CHECKOUT] [--model FOLDER --bars PATH]

It takes turns with `raw=True`, which is always in fp32, or with another checkout of Stagetune. With --model and --bars
it scores instead: that trained network's pinball loss on the last bars of real prices, as it samples and in fp32.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.sides import Side, add_options, race, write_kronos
from stagetune.training.forecasting.data.histories import History
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.forecasting.folder import Model
from stagetune.training.forecasting.model.network import Sampling
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.reading.read import load_bars

LOOKBACK, HORIZON, PATHS = 90, 10, 20


def speed(given, folder):
    model, options = write_kronos(folder / "model"), {"horizon": HORIZON, "paths": PATHS}
    other = Side(model, options, given.against) if given.against else Side(model, options | {"raw": True})
    race({str(given.against or "raw=True"): other, "sampled": Side(model, options)}, LOOKBACK, given, folder)


def score(given):
    network, histories, outcomes = Model.load(given.model, torch.device(given.device)).backbone, [], []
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
    add_options(parser)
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
            speed(given, Path(folder))


if __name__ == "__main__":
    main()
