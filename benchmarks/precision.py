"""Held-out losses of Kronos trained in bf16 beside fp32, over several seeds.

Every model is scored in fp32 on the same validation windows. All predictors learn the tokens of one tokenizer, since
token loss cannot be compared across tokenizers.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.running import folder_of, run_until
from stagetune.training.config import hardware
from stagetune.training.engine.world import resolve_device, resolve_precision

PRECISIONS = ("fp32", "bf16")


def trained(config: Path, part: str, settings: Mapping[str, object]) -> Path:
    return folder_of(run_until(f"finetune-{part}", config, settings), f"finetune-{part}")


def held_out_loss(config: Path, part: str, model: Path, settings: Mapping[str, object]) -> float:
    """A stage of no steps scores its starting model."""
    scoring = {**settings, f"{part}.init": str(model), f"{part}.steps": 0, "precision": "fp32"}
    notes = run_until(f"finetune-{part}", config, scoring).done[f"finetune-{part}"].notes
    return float(notes["start"][notes["monitor"]])


def compare(config: Path, part: str, settings: Mapping[str, object], seeds: int) -> Path:
    """Prints a row for each precision, and returns the first fp32 model."""
    models = {
        precision: [trained(config, part, {**settings, "precision": precision, "seed": seed}) for seed in range(seeds)]
        for precision in PRECISIONS
    }
    for precision, folders in models.items():
        losses = [held_out_loss(config, part, folder, settings) for folder in folders]
        each, mean, spread = ", ".join(f"{x:.4f}" for x in losses), statistics.mean(losses), statistics.stdev(losses)
        print(f"| {part}, {precision} | {each} | {mean:.4f} | {spread:.4f} |", flush=True)
    return models["fp32"][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars", type=Path, help="price files")
    parser.add_argument("--tokenizer", default="base", help="a preset")
    parser.add_argument("--predictor", default="mini", help="a preset")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    if resolve_precision("auto", resolve_device("auto")) != "bf16":
        sys.exit("This machine does not compute in bf16.")
    print("; ".join(hardware.gpus()) or hardware.processor())
    print("| Model | Each seed | Mean | Standard deviation |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "precision.yaml"
        config.write_text("data: {lookback: 90, horizon: 10}", encoding="utf-8")
        settings: dict[str, object] = {"data.path": str(given.bars.absolute()), "runtime.micro_batch": given.batch}
        for part, preset in (("tokenizer", given.tokenizer), ("predictor", given.predictor)):
            training = {"init": f"scratch:{preset}", "steps": given.steps, "validate_every": given.steps}
            settings |= {f"{part}.{key}": value for key, value in (training | {"batch_size": given.batch}).items()}
        tokenizer = compare(config, "tokenizer", settings, given.seeds)
        compare(config, "predictor", settings | {"tokenizer.init": str(tokenizer), "tokenizer.steps": 0}, given.seeds)


if __name__ == "__main__":
    main()
