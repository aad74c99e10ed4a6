"""Scores Kronos tiny and each Chronos model on the same origins of one data set, untouched and tuned.

    python -m benchmarks.forecasters DATA FOLDER [ROW]...

FOLDER keeps the store, so a second call does only what is missing.
"""

import sys
from pathlib import Path

import yaml

from benchmarks.running import run_until
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import PRUNE, VALIDATE, VALIDATE_INITIAL


def with_lora(init: str, steps: int, batch_size: int) -> dict[str, object]:
    return {"init": init, "lora": True, "steps": steps, "batch_size": batch_size, "validate_every": steps}


ROWS = {
    "kronos-tiny": {"init": "scratch:tiny"},
    "bolt-tiny": with_lora("amazon/chronos-bolt-tiny", 300, 32),
    "bolt-small": with_lora("amazon/chronos-bolt-small", 100, 32),
    "chronos-2": with_lora("amazon/chronos-2", 40, 16),
}


def write_config(data: Path, folder: Path, row: str) -> Path:
    settings = {
        "data": {"path": str(data), "lookback": 90, "horizon": 10, "split": {"validation": 0.1, "test": 0.2}}
        | {"adjust": False, "jumps": "real"},
        # The bars are older than Chronos. Scoring its network on them anyway can only flatter it.
        "predictor": ROWS[row] | {"cutoff": "1900-01-01"},
        "validate": {"origins": 300},
        "promote": {"enabled": False},
        "runtime": {"micro_batch": 32},
    }
    config = folder / f"{data.stem}-{row}.yaml"
    config.write_text(yaml.safe_dump(settings))
    return config


def describe(scores: Scores) -> str:
    """Pinball losses, as changes from the random walk's."""
    contenders = {"volatility": scores.others["volatility"], "alone": scores.others["network"], "blend": scores.metrics}
    walk = scores.baseline["pinball"]
    changes = [f"{name} {metrics['pinball'] / walk - 1:+.1%}" for name, metrics in contenders.items()]
    return ", ".join([f"random walk {walk:.4g}", *changes])


def main(data: str, folder: str, *rows: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for row in rows or ROWS:
        run = run_until(PRUNE, write_config(Path(data).absolute(), Path(folder), row), {})
        for stage, label in ((VALIDATE_INITIAL, "untouched"), (VALIDATE, "tuned")):
            if stage in run.done:
                print(f"{row}, {label}: {describe(Scores.read(run.plan.store.artifacts.open(run.done[stage])))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
