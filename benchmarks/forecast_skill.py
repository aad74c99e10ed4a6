"""The ladder of each target on the test split: horizon 10, a 70/10/20 split, default training, pinball loss.

Each path is a panel of price files. Every figure is a change from the step before, so lower is better. `--walks` runs
on simulated random walks, where there is nothing to find.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.made_up import made_up_bars
from benchmarks.running import folder_of, run_until
from stagetune.tasks.runtime.journal import Journal
from stagetune.training.forecasting.scoring.evaluation import compare, read_forecasts
from stagetune.training.forecasting.scoring.outcomes import statistical_name, targets_in
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import PRUNE, VALIDATE, VALIDATE_INITIAL


def run(path: Path, folder: Path, init: str = "none", seed: int = 0, last: str = PRUNE) -> Journal:
    settings = {
        "data": {"path": str(path.resolve()), "horizon": 10, "split": {"validation": 0.1, "test": 0.2}},
        # The bars may be older than a published backbone. Scoring it on them anyway can only flatter it.
        "predictor": {"init": init, "cutoff": "1900-01-01"},
        "seed": seed,
    }
    config = folder / f"{path.stem}-{init.rpartition('/')[2].replace(':', '-')}-{seed}.yaml"
    config.write_text(yaml.safe_dump(settings))
    return run_until(last, config, {})


def ladders(journal: Journal) -> Iterator[str]:
    table = read_forecasts(folder_of(journal, VALIDATE))
    for target in targets_in(table):
        card, statistical = Scorecard(table, target), statistical_name(target)
        pairs = {"served/naive": ("model", "baseline"), "statistical/naive": (statistical, "baseline")}
        pairs |= {"served/statistical": ("model", statistical), "network/statistical": ("network", statistical)}
        pairs |= {"served/head": ("model", "head"), "network/head": ("network", "head")}
        found = {name: card.compare(*pair) for name, pair in pairs.items() if card.rows.keys() >= set(pair)}
        steps = ", ".join(f"{name} {it.change:+.2%} {it.verdict}" for name, it in found.items())
        yield f"{target.name}, {card.forecasts:,} origins: {steps}; 90% band {card.metrics['model']['coverage_90']:.1%}"
    for study in Scores.read(folder_of(journal, VALIDATE)).studies.values():
        yield from (verdict.detail for verdict in study.verdicts)
    if VALIDATE_INITIAL in journal.done:
        versus = compare(folder_of(journal, VALIDATE), folder_of(journal, VALIDATE_INITIAL))
        yield f"against the untouched start: {versus.verdict}. {versus.detail}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--walks", type=int, default=0, help="how many random walks to add")
    parser.add_argument("--init", default="none", help="predictor.init")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, help="keeps the store, so that a second run trains nothing")
    parser.add_argument("--last", default=PRUNE, help="the stage to stop after: validate saves the refit")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := given.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        runs = [(path, seed) for path in given.paths for seed in given.seeds]
        for seed in range(given.walks):
            made_up_bars(6000, seed).to_csv(path := folder / f"walk-{seed}.csv", index=False)
            runs.append((path, seed))
        for path, seed in runs:
            began = time.monotonic()
            journal = run(path, folder, given.init, seed, given.last)
            print(f"{path.stem}, {given.init}, seed {seed}: the run took {time.monotonic() - began:.0f}s")
            print(*(f"  {line}" for line in ladders(journal)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
