"""Upstream's finetune_csv YAML, translated at the edge: nothing past this file knows its keys."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from stagetune.training.base.errors import InputError
from stagetune.training.base.filesystems import is_url
from stagetune.training.config.document import line_of, read_document
from stagetune.training.config.schema import NonNegative, Positive, Share
from stagetune.training.forecasting.model.delivery import holds_foreign_model, holds_model
from stagetune.training.sources.source import SCRATCH

Ratio = Annotated[float, Field(ge=0, le=1)]
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


class _Section(BaseModel):
    """With upstream's defaults. Like upstream, it passes over keys that it does not know."""

    model_config = ConfigDict(coerce_numbers_to_str=True, protected_namespaces=(), defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: object) -> object:
        return {k: v for k, v in given.items() if v not in (None, "")} if isinstance(given, dict) else given


class _Data(_Section):
    data_path: str
    lookback_window: Annotated[int, Field(ge=2)] = 512
    predict_window: PositiveInt = 48
    clip: Positive = 5.0
    train_ratio: Annotated[float, Field(gt=0, le=1)] = 0.9
    val_ratio: Ratio = 0.1


class _Training(_Section):
    epochs: NonNegative = 30
    tokenizer_epochs: NonNegative | None = None
    basemodel_epochs: NonNegative | None = None
    batch_size: PositiveInt = 160
    seed: NonNegativeInt = 100
    tokenizer_learning_rate: Positive = 2e-4
    predictor_learning_rate: Positive = 4e-5
    adam_beta1: Share = 0.9
    adam_beta2: Share = 0.95
    adam_weight_decay: NonNegative = 0.1


class _Paths(_Section):
    pretrained_tokenizer: str
    pretrained_predictor: str = ""
    exp_name: str = "default_experiment"
    base_path: str = ""
    base_save_path: str = ""
    finetuned_tokenizer: str = ""
    tokenizer_save_name: str = "tokenizer"
    basemodel_save_name: str = "basemodel"


class _Experiment(_Section):
    name: str = "kronos_custom_finetune"
    use_comet: bool = False
    train_tokenizer: bool = True
    train_basemodel: bool = True
    skip_existing: bool = False
    pre_trained: bool = True
    pre_trained_tokenizer: bool | None = None
    pre_trained_predictor: bool | None = None


class _Device(_Section):
    use_cuda: bool = True
    device_id: NonNegativeInt = 0


class _Distributed(_Section):
    use_ddp: bool = False


class _Upstream(_Section):
    data: _Data
    model_paths: _Paths
    training: _Training = Field(default_factory=_Training)
    experiment: _Experiment = Field(default_factory=_Experiment)
    device: _Device = Field(default_factory=_Device)
    distributed: _Distributed = Field(default_factory=_Distributed)


def translate(document: Mapping[str, Any], overrides: Mapping[str, Any], file: Path) -> dict[str, Any] | None:
    data = document.get("data")
    if "model_paths" not in document and not (isinstance(data, dict) and "data_path" in data):
        return None
    try:
        upstream = _Upstream.model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
        keys = [str(key) for key in problem["loc"][:2]]
        if problem["type"] == "missing":
            raise InputError("this key is required", place=_place(file, *keys), fix="add it") from None
        fix = problem["msg"].replace("Input should", "it should")
        raise InputError(f"{problem['input']!r:.80} does not work here", place=_place(file, *keys), fix=fix) from None
    return _Translation(upstream, overrides, file).config()


def _place(file: Path, *keys: str) -> str:
    line = line_of(read_document(file)[1], list(keys))
    return f"{file}, {f'line {line}, ' if line else ''}{'.'.join(keys)}"


class _Translation:
    def __init__(self, upstream: _Upstream, overrides: Mapping[str, Any], file: Path) -> None:
        self._upstream = upstream
        self._overrides = overrides
        self._file = file
        self._skip_existing = bool(overrides.get("deliver.skip_existing", upstream.experiment.skip_existing))
        paths = upstream.model_paths
        # Upstream's relative paths start at the working folder. Ours start at the config, so try that too.
        inputs = [upstream.data.data_path, paths.pretrained_tokenizer, paths.pretrained_predictor]
        relative = [path for path in inputs if path and not Path(path).expanduser().is_absolute()]
        starts = (start for path in relative for start in (Path.cwd(), file.parent) if (start / path).exists())
        self._start = next(starts, Path.cwd())
        saved = self._located(paths.base_save_path or str(Path(paths.base_path, paths.exp_name)))
        self._tokenizer_folder = saved / paths.tokenizer_save_name / "best_model"
        self._predictor_folder = saved / paths.basemodel_save_name / "best_model"

    def config(self) -> dict[str, Any]:
        upstream, data = self._upstream, self._upstream.data
        tokenizer, predictor = self._tokenizer(), self._predictor()
        folders = {"tokenizer": (tokenizer, self._tokenizer_folder), "predictor": (predictor, self._predictor_folder)}
        name = re.sub(r"[^\w .()+-]", "-", upstream.model_paths.exp_name).lstrip(" .()+-")[:100]
        # Upstream never reads test_ratio: what training and validation leave over is the test split.
        validation = round(min(data.val_ratio, 1 - data.train_ratio), 9)
        config = {
            "name": name if name not in ("", "default") else "default_experiment",
            "recipe": "forecast",
            "seed": upstream.training.seed,
            "data": {
                "path": data.data_path if is_url(data.data_path) else str(self._located(data.data_path)),
                "lookback": data.lookback_window,
                "horizon": data.predict_window,
                "clip": data.clip,
                "split": {"validation": validation or "auto", "test": abs(round(1 - data.train_ratio - validation, 9))},
            },
            "tokenizer": tokenizer,
            "predictor": predictor,
            "deliver": {part: str(folder) for part, (section, folder) in folders.items() if "steps" not in section},
            "runtime": self._runtime(),
        }
        if predictor.get("steps") == 0 and predictor["fresh"]:
            config["promote"] = {"enabled": False}  # random weights must not become the champion
        # Upstream's CSV scripts never call Comet, so a config may say use_comet where there is no key.
        if upstream.experiment.use_comet and os.environ.get("COMET_API_KEY"):
            config["tracking"] = {"comet": {"project": upstream.experiment.name}}
        return config

    def _tokenizer(self) -> dict[str, Any]:
        training, experiment, paths = self._upstream.training, self._upstream.experiment, self._upstream.model_paths
        fresh = not _first(experiment.pre_trained_tokenizer, experiment.pre_trained)
        epochs = _first(training.tokenizer_epochs, training.epochs) if experiment.train_tokenizer else 0
        section = self._section(training.tokenizer_learning_rate)
        is_kept = self._skip_existing and holds_foreign_model(self._tokenizer_folder)
        if self._trains("tokenizer", epochs) and not is_kept:
            return section | {"init": self._model("tokenizer"), "fresh": fresh, "epochs": epochs}
        earlier = self._located(paths.finetuned_tokenizer) if paths.finetuned_tokenizer else self._tokenizer_folder
        if holds_model(earlier) or is_kept:
            return section | {"init": str(earlier if holds_model(earlier) else self._tokenizer_folder), "steps": 0}
        if fresh or earlier != self._tokenizer_folder:
            raise InputError(
                f"the tokenizer is not to be trained, and there is no fine-tuned one in {earlier}",
                place=_place(self._file, "model_paths", "finetuned_tokenizer"),
                fix="train the tokenizer first, or name the folder that holds it",
            )
        return section | {"init": self._model("tokenizer"), "steps": 0}

    def _predictor(self) -> dict[str, Any]:
        training, experiment = self._upstream.training, self._upstream.experiment
        fresh = not _first(experiment.pre_trained_predictor, experiment.pre_trained)
        epochs = _first(training.basemodel_epochs, training.epochs) if experiment.train_basemodel else 0
        section = self._section(training.predictor_learning_rate)
        section["betas"] = [training.adam_beta1, training.adam_beta2]
        if self._skip_existing and holds_foreign_model(self._predictor_folder):
            return section | {"init": str(self._predictor_folder), "fresh": False, "steps": 0}
        if self._trains("predictor", epochs):
            return section | {"init": self._model("predictor"), "fresh": fresh, "epochs": epochs}
        try:
            return section | {"init": self._model("predictor"), "fresh": fresh, "steps": 0}
        except InputError:  # upstream needs no predictor to train only the tokenizer
            return section | {"init": f"{SCRATCH}tiny", "fresh": True, "steps": 0}

    def _section(self, rate: float) -> dict[str, Any]:
        training = self._upstream.training
        return {"batch_size": training.batch_size, "learning_rate": rate, "weight_decay": training.adam_weight_decay}

    def _trains(self, part: str, epochs: float) -> bool:
        return bool(self._overrides.get(f"{part}.steps", self._overrides.get(f"{part}.epochs", epochs)))

    def _runtime(self) -> dict[str, Any]:
        device = self._upstream.device
        if not device.use_cuda:
            return {"device": "cpu"}
        if self._upstream.distributed.use_ddp:
            return {}
        # Like upstream, fall back on the CPU where there is no GPU.
        if device.device_id and shutil.which("nvidia-smi"):
            return {"device": f"cuda:{device.device_id}"}
        return {"processes": 1}

    def _located(self, path: str) -> Path:
        expanded = path.replace("{exp_name}", self._upstream.model_paths.exp_name)
        return Path(os.path.normpath(self._start / Path(expanded).expanduser()))

    def _model(self, part: str) -> str:
        given: str = getattr(self._upstream.model_paths, f"pretrained_{part}")
        if given and self._located(given).is_dir():
            return str(self._located(given))
        if _HUB_ID.fullmatch(given) or f"{part}.init" in self._overrides:
            return given
        raise InputError(
            f"there is no folder {self._located(given)}" if given else "this key is required",
            place=_place(self._file, "model_paths", f"pretrained_{part}"),
            fix=f"name the folder that holds the {part}'s config.json and model.safetensors, or its Hub id",
        )


def _first(*values: Any) -> Any:
    return next(value for value in values if value is not None)
