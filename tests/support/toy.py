"""A recipe as small as one can be: a regression with dropout. It tests the pipeline and engine apart from any model.

Torch is imported inside the stages, as in real recipes, so that a process that only plans starts quickly.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from stagetune.training.pipeline.bootstrap import probability_better
from stagetune.training.pipeline.config.schema import Config, Section, Training
from stagetune.training.pipeline.config.values import Location
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.recipe import Findings, Recipe
from stagetune.training.pipeline.scores import Comparison, Metric, Scores
from stagetune.training.pipeline.stage import PROBE, Stage, after, probe_keys, training_keys
from stagetune.training.recipes import RECIPES
from stagetune.training.report.panel import Panel, Table

MODEL_STAGES = "tests.support.toy_model"


class ToyData(Section):
    path: Location
    held_out: int = 100


class ToyTraining(Training):
    width: int = 16
    dropout: float = 0.1

    @classmethod
    def defaults(cls, init):
        return {"init": "scratch:toy", "steps": 20, "batch_size": 8, "learning_rate": 0.03, "schedule": "one-cycle"}


class ToyConfig(Config):
    data: ToyData
    predictor: ToyTraining = ToyTraining.model_validate({})


def cache_data(job):
    with job.files["data"][0].open() as stream:
        try:
            np.save(job.output / "rows.npy", np.array(json.load(stream), dtype=np.float32))
        except ValueError:
            raise InputError("these are not rows", place=job.files["data"][0].name, fix="write JSON") from None


def copy_initial(job):
    shutil.copytree(job.inputs["predictor.init"], job.output, dirs_exist_ok=True, ignore=shutil.ignore_patterns("_log"))


def score(job):
    """In NumPy and without torchrun, which spares the fault tests a start-up."""
    weights = load_file(job.inputs["model"] / "model.safetensors")
    rows = np.load(job.inputs["cache-data"] / "rows.npy")[-job.config.data.held_out :]
    hidden = np.tanh(rows[:, :3] @ weights["0.weight"].T + weights["0.bias"])
    errors = (hidden @ weights["3.weight"][0] + weights["3.bias"] - rows[:, 3]) ** 2
    np.save(job.output / "errors.npy", errors)
    Scores(split="test", metrics={"loss": float(errors.mean())}).write(job.output)


class Toy(Recipe):
    name = "toy"
    config_type = ToyConfig
    metrics = {"loss": Metric("Loss", "Mean squared error.", higher_is_better=False)}  # noqa: RUF012

    def data(self, config, resolver):
        return {"data": resolver.files(config.data.path)}

    def stages(self, config, data, resolver, parent):
        start = parent or resolver.model(config.predictor.init, "predictor.init")
        inputs = {**after("cache-data"), "predictor.init": start}
        reads = ("data.held_out",)
        trained = (*reads, *training_keys("predictor"))
        scored = {**after("cache-data"), "model": "finetune-predictor"}
        validate = Stage("validate", f"{__name__}:score", 1, reads, scored)
        stages = [
            Stage("cache-data", f"{__name__}:cache_data", 1, (), data),
            Stage(PROBE, f"{MODEL_STAGES}:probe_stage", 1, (*reads, *probe_keys("predictor")), inputs, torchrun=True),
            Stage("finetune-predictor", f"{MODEL_STAGES}:finetune", 1, trained, inputs, torchrun=True, probed=True),
            validate,
        ]
        if parent is None and start.preset is None:
            stages.append(Stage("calibrate-initial", f"{__name__}:copy_initial", 1, (), {"predictor.init": start}))
            stages.append(replace(validate, name="validate-initial", inputs=scored | {"model": "calibrate-initial"}))
        return stages

    def compare(self, challenger, incumbent):
        errors = np.stack([np.load(folder / "errors.npy") for folder in (challenger, incumbent)], axis=1)
        probability = probability_better(errors.astype(float), lambda totals: totals[1] - totals[0])
        return Comparison(probability=probability, detail=f"On {len(errors)} rows.")

    def findings(self, run):
        name = Path(run.config.data.path).name
        return Findings({"Data": name}, [Panel("Data notes", name, Table(["File"], [[name]]))])

    inspect = suggest = write_demo = load = predict = None


class _WithToy(dict):
    def __missing__(self, name):
        return RECIPES[name]

    def __iter__(self):
        return iter([*RECIPES, "toy"])

    def values(self):
        return RECIPES.values()


ALL_RECIPES = _WithToy(toy=Toy())


def write_rows(folder, count=400, name="rows.json"):
    """A longer file starts with the rows of a shorter one."""
    inputs = np.random.default_rng(0).normal(size=(count, 3))
    (folder / name).write_text(json.dumps(np.c_[inputs, inputs @ [1.0, -2.0, 0.5]].tolist()))


def write_toy(folder, extra=""):
    folder.mkdir(parents=True, exist_ok=True)
    write_rows(folder)
    (folder / "toy.yaml").write_text(f"recipe: toy\nprecision: fp32\ndata: {{path: rows.json}}\n{extra}")
    return folder / "toy.yaml"
