"""What covariates add on the test split, and what they cost: horizon 10, a 70/10/20 split, no backbone.

`planted` sets the gain from an event that triples a tenth of the moves against the most that knowing it allows, and
measures five columns of noise. `vix` is the S&P 500 with the VIX, from the arch package. `memory` has 20 columns.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from benchmarks.forecast_skill import folder_of
from benchmarks.made_up import NOISE, bars_with_events
from benchmarks.running import run_until
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, Target
from stagetune.training.forecasting.scoring.evaluation import read_forecasts
from stagetune.training.forecasting.scoring.formulas import PINBALL_QUANTILES, pinball
from stagetune.training.forecasting.scoring.outcomes import column_of, targets_in
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import VALIDATE

_PEAK = """import resource, sys, stagetune
stagetune.run(sys.argv[1], overrides=["head.steps=20", "promote.refit=false", "validate.origins=500"])
print(*(resource.getrusage(who).ru_maxrss // 1024 for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)))"""


def write_config(folder: Path, name: str, **data: Any) -> Path:
    data |= {"path": "bars.parquet", "horizon": 10, "split": {"validation": 0.1, "test": 0.2}}
    (config := folder / f"{name}.yaml").write_text(yaml.safe_dump({"data": data, "predictor": {"init": "none"}}))
    return config


def validated(folder: Path, name: str, **data: Any) -> Path:
    return folder_of(run_until(VALIDATE, write_config(folder, name, **data), {}), VALIDATE)


def losses(table: pd.DataFrame) -> dict[Target, float]:
    return {target: Scorecard(table, target).metrics["model"]["pinball"] for target in targets_in(table)}


def best_gains(table: pd.DataFrame, bars: pd.DataFrame) -> dict[Target, float]:
    """Of the true quantiles given the events, against the true ones without them, on the origins of this table."""
    world, steps = bars_with_events(1, 50_000, seed=99, freq="min"), table["step"].to_numpy()
    before = world["close"].shift()
    ranges = np.log(np.maximum(world["high"], before) / np.minimum(world["low"], before))
    events = table.merge(bars, "left", on=["symbol", "timestamp"])["event"].to_numpy()
    gains = {}
    for target in targets_in(table):
        if target is CLOSE_TARGET:
            so_far = pd.Series(events).groupby([table["symbol"].to_numpy(), table["origin"].to_numpy()]).cumsum()
            normal = np.percentile(np.random.default_rng(0).normal(0, 0.01, 10**6), PINBALL_QUANTILES)
            told = np.exp(np.outer(normal, np.sqrt(steps + 8 * so_far))) * table["last_close"].to_numpy()
            moves = [np.log(world["close"]).diff(step).dropna() for step in range(1, steps.max() + 1)]
            blind = np.array([np.percentile(own, PINBALL_QUANTILES) for own in moves])[steps - 1].T
            blind = np.exp((blind - blind[::-1]) / 2) * table["last_close"].to_numpy()
        else:
            values = ranges if target.name == "range" else world["volume"]
            told = np.array([np.nanpercentile(values[world["event"] == on], PINBALL_QUANTILES) for on in (0, 1)])
            told, blind = told[events].T, np.nanpercentile(values, PINBALL_QUANTILES)[:, None]
        gains[target] = 1 - _loss(table, target, told) / _loss(table, target, blind)
    return gains


def _loss(table: pd.DataFrame, target: Target, quantiles: Floats) -> float:
    outcomes, references = (table[column_of(target, name)].to_numpy() for name in ("outcome", "reference"))
    scored = dict(zip(PINBALL_QUANTILES, target.scored(quantiles, references), strict=True))
    return float(pinball(scored, target.scored(outcomes, references)).mean())


def planted(folder: Path, symbols: int, count: int, seed: int) -> None:
    (bars := bars_with_events(symbols, count, seed)).to_parquet(folder / "bars.parquet")
    plain, event, noise = (
        read_forecasts(validated(folder, name, covariates=covariates))
        for name, covariates in {"plain": None, "event": {"known": ["event"]}, "noise": NOISE}.items()
    )
    for target, best in best_gains(plain, bars).items():
        gain, cost = (losses(each)[target] / losses(plain)[target] - 1 for each in (event, noise))
        print(
            f"{symbols} x {count:,} bars, seed {seed}, {target.name}: the event saves {-gain:.2%} of {best:.2%} "
            f"possible, which is {-gain / best:.0%}; noise costs {cost:+.2%}",
            flush=True,
        )


def vix(folder: Path) -> None:
    from arch.data import sp500, vix

    index, prices = vix.load(), sp500.load()
    prices.loc[index.index[0] :].to_parquet(folder / "bars.parquet")
    index.to_csv(folder / "vix.csv")
    covariates = {"past": ["vix"], "path": "vix.csv", "at_close": ["vix"]}
    plain = validated(folder, "plain")
    for name, data in {"vix": {"covariates": covariates}, "calendar": {"calendar": "XNYS"}}.items():
        scored = validated(folder, name, **data)
        print(name, Scores.read(scored).studies["covariates"].result)
        for target, loss in losses(read_forecasts(scored)).items():
            print(f"  {target.name}: {loss / losses(read_forecasts(plain))[target] - 1:+.2%} against a run without")


def memory(folder: Path) -> None:
    names = [f"c{number}" for number in range(20)]
    for count in (10_000, 100_000):
        bars = bars_with_events(4, count, 0, freq="h").drop(columns=[*NOISE["past"], *NOISE["known"]])
        rng = np.random.default_rng(0)
        bars = bars.assign(**{name: rng.normal(size=len(bars)) + bars["event"] for name in names}).drop(columns="event")
        bars.to_parquet(folder / "bars.parquet")
        for covariates in (None, {"past": names[:10], "known": names[10:]}):
            config = write_config(folder, f"memory-{count}-{bool(covariates)}", covariates=covariates)
            done = subprocess.run([sys.executable, "-c", _PEAK, config], capture_output=True, text=True, check=True)
            flow, worker = done.stdout.split()[-2:]
            columns = len(names) * bool(covariates)
            print(
                f"{len(bars):,} bars, {columns} columns, {len(bars) * 8 * (7 + columns) / 2**20:.0f} MB of numbers: "
                f"the flow peaks at {flow} MB, and its largest job at {worker} MB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["planted", "vix", "memory"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--symbols", type=int, default=1, help="for planted")
    given = parser.parse_args()
    runs = {
        "planted": [(planted, given.symbols, 6000, seed) for seed in given.seeds],
        "vix": [(vix,)],
        "memory": [(memory,)],
    }
    for function, *arguments in (run for part in given.parts for run in runs[part]):
        with tempfile.TemporaryDirectory() as scratch:
            function(Path(scratch), *arguments)


if __name__ == "__main__":
    main()
