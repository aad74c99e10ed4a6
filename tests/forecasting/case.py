import pandas as pd

from tests.forecasting.made_up import TINY_HEAD, walk, write_config, write_data, write_smallest_shapes
from tests.support.cases import RecipeCase


def write(folder, **sections):
    """A tiny Kronos and a tiny head. `sections` take the place of its own."""
    write_data(folder, {"AAA": walk(300, seed=1), "BBB": walk(260, seed=2)})
    write_smallest_shapes(folder / "shapes")
    training = {
        "init": "shapes",
        "fresh": True,
        "steps": 12,
        "batch_size": 6,
        "learning_rate": 0.003,
        "validate_every": 4,
    }
    own = {
        "data": {"lookback": 12, "horizon": 2},
        "tokenizer": dict(training),
        "predictor": dict(training),
        "head": TINY_HEAD,
        "validate": {"origins": 40, "paths": 4},
    }
    return write_config(folder, **own | sections)


def write_statistical(folder, **sections):
    """The same bars with no network, for tests of what is done with a model: a run takes a fifth of the time."""
    return write(folder, **{"predictor": {"init": "none"}, "head": {"steps": 0}} | sections)


def edit_data(folder):
    path = folder / "data" / "AAA.csv"
    bars = pd.read_csv(path)
    bars.loc[50, "high"] += 1
    bars.to_csv(path, index=False)


def objectives(job, world):
    from stagetune.training.forecasting.stages import finetune

    return finetune.objectives(job, world)


CASE = RecipeCase(write, edit_data, "data.lookback=10", objectives)
