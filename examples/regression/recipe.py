"""What each stage computes. `plan` imports this module, so torch is left to `model.py`."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors.numpy import load_file

from stagetune import InputError
from stagetune.recipe import (
    Comparison,
    Config,
    DataSection,
    Job,
    Location,
    Metric,
    PredictRequest,
    Recipe,
    Resolver,
    Scores,
    Source,
    Stage,
    Stages,
    Training,
    probability_better,
    probe_keys,
    training_keys,
    writing,
)


class Data(DataSection):
    path: Location
    held_out: int = 100  # rows for validation, and as many again for the test


class Predictor(Training):
    width: int = 16
    dropout: float = 0.1

    @classmethod
    def defaults(cls, init: str | None) -> dict[str, Any]:
        return {"init": "scratch:toy", "steps": 20, "batch_size": 8, "learning_rate": 0.03, "schedule": "one-cycle"}


class RegressionConfig(Config):
    data: Data
    predictor: Predictor = Predictor.model_validate({})


class Regressor:
    def __init__(self, folder: Path) -> None:
        self._weights = load_file(folder / "model.safetensors")

    def predict(self, inputs: ArrayLike) -> NDArray[np.float32]:
        hidden = np.tanh(np.asarray(inputs) @ self._weights["0.weight"].T + self._weights["0.bias"])
        return hidden @ self._weights["3.weight"][0] + self._weights["3.bias"]


def cache_data(job: Job[RegressionConfig]) -> None:
    file = job.files["data"][0]
    with file.open() as stream:
        try:
            np.save(job.output / "rows.npy", np.array(json.load(stream), dtype=np.float32))
        except ValueError:
            raise InputError("these are not rows", place=file.name, fix="write JSON") from None


def copy_initial(job: Job[RegressionConfig]) -> None:
    shutil.copytree(job.inputs["predictor.init"], job.output, dirs_exist_ok=True, ignore=shutil.ignore_patterns("_log"))


def rank(job: Job[RegressionConfig]) -> None:
    validate(job, "validation")


def validate(job: Job[RegressionConfig], split: Literal["test", "validation"] = "test") -> None:
    rows, count = np.load(job.inputs["cache-data"] / "rows.npy"), job.config.data.held_out
    rows = rows[-count:] if split == "test" else rows[-2 * count : -count]
    errors = (Regressor(job.inputs["model"]).predict(rows[:, :3]) - rows[:, 3]) ** 2
    np.save(job.output / "errors.npy", errors)
    Scores(split=split, metrics={"loss": float(errors.mean())}).write(job.output)


class Regression(Recipe[RegressionConfig]):
    name = f"{__name__}:RECIPE"
    config_type = RegressionConfig
    rank_entry = f"{__name__}:rank"
    metrics: ClassVar = {"loss": Metric("Loss", "Mean squared error.", higher_is_better=False)}

    def data(self, config: RegressionConfig, resolver: Resolver) -> dict[str, Source]:
        return {"data": resolver.files(config.data.path)}

    def stages(
        self, config: RegressionConfig, data: Mapping[str, Source], resolver: Resolver, parent: Source | None
    ) -> Stages:
        start = parent or resolver.model(config.predictor.init, "predictor.init")
        is_pretrained = parent is None and start.preset is None
        inputs = {"cache-data": "cache-data", "predictor.init": start}
        split, model = "data.held_out", f"{__package__}.model"
        return Stages(
            cache_data=Stage(f"{__name__}:cache_data", version=1, inputs=data),
            probe_batch_size=Stage(
                f"{model}:probe_batch_size", 1, (split, *probe_keys("predictor")), inputs, torchrun=True
            ),
            finetune_predictor=Stage(
                f"{model}:finetune", 1, (split, *training_keys("predictor")), inputs, torchrun=True
            ),
            validate=Stage(
                f"{__name__}:validate", 1, (split,), {"cache-data": "cache-data", "model": "finetune-predictor"}
            ),
            initial=Stage(f"{__name__}:copy_initial", 1, inputs={"predictor.init": start}) if is_pretrained else None,
        )

    def compare(self, challenger: Path, incumbent: Path) -> Comparison:
        errors = np.stack([np.load(folder / "errors.npy") for folder in (challenger, incumbent)], axis=1)
        probability = probability_better(errors.astype(float), lambda totals: totals[1] - totals[0])
        return Comparison(probability=probability, detail=f"On {len(errors)} rows.")

    def load(self, model: Path, device: str = "auto") -> Regressor:
        return Regressor(model)

    def predict(self, model: Path, request: PredictRequest) -> None:
        text = json.dumps(Regressor(model).predict(json.loads(Path(request.input).read_bytes())).tolist())
        with writing(request.output) as output:
            output.write(f"{text}\n".encode())


RECIPE = Regression()
