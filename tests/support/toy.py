"""The example recipe, a small regression with dropout, tests the pipeline and the engine apart from any real model."""

import json
from pathlib import Path

import numpy as np

from examples.regression.recipe import Regression
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.parts import Findings


class Toy(Regression):
    name = f"{__name__}:RECIPE"

    def findings(self, run):
        name = Path(run.config.data.path).name
        return Findings({"Data": name}, [Panel("Data notes", name, Table(["File"], [[name]]))])


RECIPE = Toy()


def write_rows(folder, count=400, name="rows.json"):
    """A longer file starts with the rows of a shorter one."""
    inputs = np.random.default_rng(0).normal(size=(count, 3))
    (folder / name).write_text(json.dumps(np.c_[inputs, inputs @ [1.0, -2.0, 0.5]].tolist()))


def write_toy(folder, extra=""):
    folder.mkdir(parents=True, exist_ok=True)
    write_rows(folder)
    (folder / "toy.yaml").write_text(f"recipe: {Toy.name}\nprecision: fp32\ndata: {{path: rows.json}}\n{extra}")
    return folder / "toy.yaml"
