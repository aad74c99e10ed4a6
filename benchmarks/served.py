"""The time of `stagetune.load(...).predict` on many symbols: a lookback of 90, 10 bars ahead, default options.

    python -m benchmarks.served [--against CHECKOUT]

`backbone` sets the served forecast, with `small` read by the head, beside 20 paths sampled from the same weights.
`none` sets all three targets with no backbone beside the close alone in CHECKOUT, which is one of 4afaaed, where the
network has no weight and so is not run. Every rung of ours is given its full weight, so that none is skipped.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import yaml

from benchmarks.made_up import made_up_bars
from benchmarks.running import folder_of, run_until
from benchmarks.sides import Side, add_options, race, write_kronos
from stagetune.training.forecasting.families.kronos.model.shapes import PREDICTORS
from stagetune.training.forecasting.folder import HEAD, load_card
from stagetune.training.forecasting.head.network import Head
from stagetune.training.forecasting.model.blend import Blend
from stagetune.training.forecasting.model.card import Weights
from stagetune.training.pipeline.card import write_card

ROWS = ("backbone", "none")
_WHOLE = Blend(centre=1, spread=1)


def write_models(folder: Path) -> None:
    """The folders `none`, `backbone`, `sampled` and `close`."""
    (folder / "data").mkdir()
    for number in range(6):
        made_up_bars(1500, number).to_csv(folder / "data" / f"S{number}.csv", index=False)
    settings = {"data": {"path": "data"}, "predictor": {"init": "none"}, "head": {"steps": 5}}
    (config := folder / "served.yaml").write_text(yaml.safe_dump(settings | {"validate": {"origins": 500}}))
    trained = folder_of(run_until("calibrate", config, {}), "calibrate")
    card = load_card(shutil.copytree(trained, folder / "none", copy_function=shutil.copyfile))
    card.weights = {target: Weights(head=_WHOLE) for target in card.weights}
    card.write(folder / "none")

    card.family, card.backbone_gives = "kronos", "view"
    card.weights = {target: Weights(head=_WHOLE, backbone=_WHOLE) for target in card.weights}
    card.write(write_kronos(shutil.copytree(folder / "none", folder / "backbone")))
    shape = Head.load(trained / HEAD).shape.model_copy(update={"view": PREDICTORS["small"].d_model})
    Head(shape).save(folder / "backbone" / HEAD)
    card.model_copy(update={"weights": None}).write(shutil.copytree(folder / "backbone", folder / "sampled"))

    released = card.model_dump(mode="json", include={"family", "lookbacks", "horizon", "volatility"})
    write_card(write_kronos(folder / "close", "tiny", "tiny"), "forecast", **released, blend=Blend().model_dump())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", type=Path, help="a checkout of 4afaaed")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--bars", nargs="+", type=int, default=[1000], help="of each symbol")
    add_options(parser)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_models(folder := Path(name))
        released = {"the close alone": Side(folder / "close", checkout=given.against)} if given.against else {}
        rows = {
            "backbone": {"20 sampled paths": Side(folder / "sampled"), "served": Side(folder / "backbone")},
            "none": released
            | {"three targets": Side(folder / "none"), "with 20 paths": Side(folder / "none", {"paths": 20})},
        }
        for row in given.rows:
            for length in given.bars:
                race(rows[row], length, given, folder)


if __name__ == "__main__":
    main()
