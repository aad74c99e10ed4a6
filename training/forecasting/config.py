"""The Kronos recipe's settings."""

import re
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, PositiveInt, ValidationInfo, field_validator, model_validator

from stagetune.training.forecasting.bars.settings import BarSettings
from stagetune.training.forecasting.families.kronos.model.shapes import PREDICTORS, TOKENIZERS
from stagetune.training.pipeline.config.schema import Config, Positive, Section, Training
from stagetune.training.pipeline.config.values import SCRATCH, Location, is_url

DEFAULT_PREDICTOR = "NeoQuasar/Kronos-small"
PARTNERS = {
    "neoquasar/kronos-mini": "NeoQuasar/Kronos-Tokenizer-2k",
    "neoquasar/kronos-small": "NeoQuasar/Kronos-Tokenizer-base",
    "neoquasar/kronos-base": "NeoQuasar/Kronos-Tokenizer-base",
    "scratch:tiny": "scratch:tiny",
    "scratch:mini": "scratch:2k",
    "scratch:small": "scratch:base",
    "scratch:base": "scratch:base",
}
"""The tokenizer that each predictor was trained with."""

SPAN = re.compile(r"(\d+)\s*(min|h|d|w|mo|y)")


def _split_size(value: object) -> object:
    """Tidies `auto`, a share, a span or a start date into a number or its one spelling."""
    advice = "write auto, a share (0.1), a span (90d, 12w, 6mo, 1y) or a start date (2024-01-31)"
    text = str(value).strip()
    if text.lower() == "auto" or SPAN.fullmatch(text.lower()):
        return text.lower().replace(" ", "")
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        try:
            start = value if isinstance(value, date) else datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(advice) from None
        return datetime.fromisoformat(start.isoformat()).replace(tzinfo=None).isoformat()
    if not 0 <= share < 1:
        raise ValueError(advice)
    return share


SplitSize = Annotated[float | str, BeforeValidator(_split_size)]


class TimeSplit(Section):
    validation: SplitSize = "auto"
    test: SplitSize = "auto"

    @model_validator(mode="after")
    def _leaves_something(self) -> Self:
        if self.validation == 0:
            raise ValueError("validation cannot be 0: the best model is chosen and its bands are fitted on it")
        if sum(size for size in (self.validation, self.test) if isinstance(size, float)) >= 1:
            raise ValueError("the shares leave nothing to train on")
        return self


class Data(BarSettings):
    lookback: int | list[int] = 90
    horizon: PositiveInt = 10
    clip: Positive = 5.0  # standard deviations
    split: TimeSplit = Field(default_factory=TimeSplit)

    @field_validator("lookback", mode="before")
    @classmethod
    def _lengths(cls, given: object) -> object:
        lengths = [str(length) for length in (given if isinstance(given, list) else [given])]
        if not lengths or not all(length.isdecimal() and int(length) >= 2 for length in lengths):
            raise ValueError("write a number of bars, at least 2, or a list of them")
        ordered = sorted({int(length) for length in lengths})
        return ordered if len(ordered) > 1 else ordered[0]

    @property
    def lookbacks(self) -> list[int]:
        """Shortest first."""
        return self.lookback if isinstance(self.lookback, list) else [self.lookback]


class ModelTraining(Training):
    fresh: bool = False  # take only the architecture from `init`

    presets: ClassVar[tuple[str, ...]]
    pretrained_rate: ClassVar[float]
    fresh_rate: ClassVar[float]
    optimizer: ClassVar[dict[str, Any]]

    @classmethod
    def defaults(cls, init: str | None) -> dict[str, Any]:
        if init == f"{SCRATCH}tiny":
            steps, rate = 600, 3e-3
        elif init and init.startswith(SCRATCH):
            steps, rate = 10_000, cls.fresh_rate
        else:
            steps, rate = 2000, cls.pretrained_rate
        return {"steps": steps, "learning_rate": rate, "batch_size": 32, "schedule": "one-cycle", **cls.optimizer}

    @model_validator(mode="before")
    @classmethod
    def _rate_for_fresh_weights(cls, given: object) -> object:
        if isinstance(given, dict) and given.get("fresh") is True and given.get("learning_rate") is None:
            return given | {"learning_rate": cls.fresh_rate}
        return given

    @field_validator("init")
    @classmethod
    def _known_preset(cls, init: str) -> str:
        if init.startswith(SCRATCH) and init.removeprefix(SCRATCH) not in cls.presets:
            raise ValueError(f"there is no such preset; choose {', '.join(SCRATCH + name for name in cls.presets)}")
        return init

    @property
    def pretrained(self) -> bool:
        return not self.fresh and not self.init.startswith(SCRATCH)

    @property
    def trains(self) -> bool:
        return bool(self.steps or self.epochs)


class TokenizerTraining(ModelTraining):
    presets = tuple(TOKENIZERS)
    pretrained_rate = 2e-4
    fresh_rate = 1e-3
    optimizer: ClassVar[dict[str, Any]] = {"clip": 2.0}


class PredictorTraining(ModelTraining):
    presets = tuple(PREDICTORS)
    pretrained_rate = 1e-5
    fresh_rate = 5e-4
    optimizer: ClassVar[dict[str, Any]] = {"clip": 3.0, "betas": (0.9, 0.95)}

    @classmethod
    def defaults(cls, init: str | None) -> dict[str, Any]:
        return {"init": DEFAULT_PREDICTOR, **super().defaults(init)}


class Validation(Section):
    origins: PositiveInt = 500
    paths: Annotated[int, Field(ge=2)] = 20


class Delivery(Section):
    """Folders outside the store that every run copies its models to."""

    tokenizer: Location | None = None
    predictor: Location | None = None
    skip_existing: bool = False  # leave a model that another tool put there, instead of moving it aside

    @field_validator("tokenizer", "predictor")
    @classmethod
    def _is_local(cls, folder: str | None) -> str | None:
        if folder and is_url(folder):
            raise ValueError("name a folder on this machine")
        return folder


class KronosConfig(Config):
    data: Data
    # The predictor comes first, since the tokenizer's default follows it.
    predictor: PredictorTraining = Field(default={}, validate_default=True)
    tokenizer: TokenizerTraining = Field(default={}, validate_default=True)
    validation: Validation = Field(default_factory=Validation, alias="validate")
    deliver: Delivery = Field(default_factory=Delivery)

    @field_validator("tokenizer", mode="before")
    @classmethod
    def _partner_by_default(cls, given: object, info: ValidationInfo) -> object:
        if not isinstance(given, dict) or given.get("init") is not None:
            return given
        # A faulty predictor section has an error of its own.
        predictor = info.data["predictor"].init if "predictor" in info.data else DEFAULT_PREDICTOR
        return given | {"init": _partner(predictor)}


def _partner(predictor: str) -> str:
    if partner := PARTNERS.get(predictor.partition("@")[0].lower()):
        return partner
    folder = Path(predictor)
    if folder.is_absolute() and not folder.is_dir():
        raise ValueError(f"predictor.init names {predictor}, and there is no such folder")
    if folder.is_absolute() and (folder / "tokenizer").is_dir() and (folder / "predictor").is_dir():
        return predictor
    raise ValueError(
        f"set tokenizer.init to the tokenizer that {predictor} was trained with: "
        "it cannot be guessed, and a wrong one would fit and give meaningless forecasts"
    )
