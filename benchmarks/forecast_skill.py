"""How good the served forecast is with the tiny presets: horizon 10, a 70/10/20 split, pinball loss on the test split.

`trained` and `two-steps` run on each path. `overfitted` trains long on the first 1,000 times of each path, and keeps
the last weights. `walks` runs on simulated random walks, where the network has nothing to find.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from benchmarks.made_up import made_up_bars
from stagetune.flows.sequential_finetune import train
from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.driver import RunDriver
from stagetune.tasks.runtime.run import Run
from stagetune.tasks.validate import validate
from stagetune.training.engine.world import World, resolve_precision
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.reading.read import load_bars
from stagetune.training.pipeline.scores import Scores
from stagetune.training.recipes import load_plan

_SCENARIOS = ("trained", "two-steps", "overfitted", "walks")
_CONFIG = {
    "data": {
        "lookback": 90,
        "horizon": 10,
        "split": {"validation": 0.1, "test": 0.2},
        "adjust": False,
        "jumps": "real",
    },
    "promote": {"refit": False},
    "predictor": {"init": "scratch:tiny"},
}


def train_and_score(run: Run) -> Artifact:
    data, buckets, _, model = train(run)
    return validate(run, data, buckets, model)


def in_this_process(spec: Any, emit: Any) -> None:
    """Dozens of short stages would spend most of their time starting torchrun."""
    job, world = spec.job(emit), World()
    world.precision = resolve_precision(getattr(job.config, "precision", "auto"), world.device)
    spec.function()(job, world)


def short_training(tokenizer: int, predictor: int) -> dict[str, int]:
    steps = {"tokenizer": tokenizer, "predictor": predictor}
    return {f"{part}.{key}": count for part, count in steps.items() for key in ("steps", "validate_every")}


def runs(scenario: str, paths: list[Path], seeds: list[int], folder: Path) -> Iterator[dict[str, Any]]:
    if scenario == "walks":
        for seed in range(10):
            made_up_bars(4000, seed).to_csv(path := folder / f"walk-{seed}.csv", index=False)
            yield {"data.path": path, "seed": seed, "data.lookback": 16, **short_training(60, 60)}
        return
    for path in paths:
        settings: dict[str, Any] = {"data.path": path.resolve()}
        if scenario == "two-steps":
            settings["predictor.steps"] = 2
        if scenario == "overfitted":
            times = np.unique(np.concatenate([series.times for series in load_bars(str(path))]))
            settings |= {"data.until": str(times[:1000][-1].astype("datetime64[s]")), "data.lookback": 16}
            settings |= short_training(100, 800) | {"predictor.learning_rate": 0.005, "predictor.weight_decay": 0}
        yield from (settings | {"seed": seed} for seed in seeds)


def measure(config: Path, settings: dict[str, Any]) -> str:
    run = RunDriver(load_plan(config, [f"{k}={v}" for k, v in settings.items()]), None, in_this_process)
    scored = run.execute(train_and_score)
    folders = {name: run.plan.store.artifacts.open(scored.manifests[name]) for name in ("calibrate", "validate")}
    scores, blend = Scores.read(folders["validate"]), load_card(folders["calibrate"]).blend
    assert blend and scores.baseline and scores.versus_baseline
    ours, walk, volatility = scores.metrics, scores.baseline["pinball"], scores.others["volatility"]["pinball"]
    low, high = scores.versus_baseline.interval or (np.nan, np.nan)
    return (
        f"against the walk: network {scores.others['network']['pinball'] / walk - 1:+.1%}, "
        f"served {ours['pinball'] / walk - 1:+.2%} ({low:+.1%} to {high:+.1%}); "
        f"against the volatility model {ours['pinball'] / volatility - 1:+.2%}, "
        f"{scores.versus_others['volatility'].verdict}; weights {blend.centre:g}, {blend.spread:g}; "
        f"90% band {ours['coverage_90']:.1%}, tails {ours['below_01']:.2%}, {ours['above_99']:.2%}; "
        f"token loss {ours['token_loss']:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="price files or folders")
    parser.add_argument("--scenarios", nargs="+", choices=_SCENARIOS, default=_SCENARIOS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, help="keeps the store, so that a second run trains nothing")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        config = (given.folder or Path(scratch)).resolve() / "skill.yaml"
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(yaml.safe_dump(_CONFIG))
        for scenario in given.scenarios:
            for settings in runs(scenario, given.paths, given.seeds, config.parent):
                label = f"{scenario}, {settings['data.path'].stem}, seed {settings['seed']}"
                print(f"{label}: {measure(config, settings)}", flush=True)


if __name__ == "__main__":
    main()
