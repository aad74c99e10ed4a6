"""The forecasting recipe's settings."""

from datetime import date, datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, ValidationInfo, field_validator, model_validator

from stagetune.training.base.errors import InputError
from stagetune.training.base.filesystems import is_url
from stagetune.training.config.schema import (
    AdaptableTraining,
    Config,
    DataSection,
    Positive,
    Promote,
    Schedule,
    Section,
    Training,
)
from stagetune.training.config.values import Location, locate_model
from stagetune.training.forecasting.data.spans import SPAN
from stagetune.training.forecasting.families import DEFAULT_PREDICTOR, FAMILIES, family_of
from stagetune.training.forecasting.limits import (
    LONGEST_LOOKBACK,
    MOST_BARS_IN_ALL,
    MOST_LOOKBACKS,
    MOST_ORIGINS,
    SAMPLED_ORIGINS,
    Horizon,
    PathCount,
    too_many_bars,
)
from stagetune.training.forecasting.model.delivery import Delivery
from stagetune.training.forecasting.reading.settings import BarSettings
from stagetune.training.sources.source import SCRATCH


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


def _span(value: object) -> object:
    if not (span := SPAN.fullmatch(str(value).strip().lower())) or not int(span[1]):
        raise ValueError("write a span such as 90min, 12h, 30d, 12w, 6mo or 3y")
    return span[1] + span[2]


SplitSize = Annotated[float | str, BeforeValidator(_split_size)]
Span = Annotated[str, BeforeValidator(_span)]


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


class DataSettings(BarSettings, DataSection):
    lookback: int | list[int] = 90
    horizon: Horizon = 10
    targets: list[Literal["close", "range", "volume"]] = Field(default=["close", "range", "volume"])
    clip: Positive = 5.0  # standard deviations
    split: TimeSplit = Field(default_factory=TimeSplit)
    train_window: Span | None = None  # measured back from the last bar that is trained on

    @field_validator("lookback", mode="before")
    @classmethod
    def _lengths(cls, given: object) -> object:
        lengths = [str(length) for length in (given if isinstance(given, list) else [given])]
        if not lengths or not all(length.isdecimal() and int(length) >= 2 for length in lengths):
            raise ValueError("write a number of bars, at least 2, or a list of them")
        ordered = sorted({int(length) for length in lengths})
        if ordered[-1] > LONGEST_LOOKBACK or len(ordered) > MOST_LOOKBACKS:
            raise ValueError(f"the limit is {MOST_LOOKBACKS} lookbacks, of up to {LONGEST_LOOKBACK:,} bars")
        return ordered if len(ordered) > 1 else ordered[0]

    @field_validator("targets")
    @classmethod
    def _has_the_close(cls, targets: list[str]) -> list[str]:
        if "close" not in targets:
            raise ValueError("the close is always forecast, since paths and the gate rest on it; add it")
        return sorted(set(targets))

    @property
    def lookbacks(self) -> list[int]:
        """Shortest first."""
        return self.lookback if isinstance(self.lookback, list) else [self.lookback]


class ModelTraining(Training):
    fresh: bool = False  # take only the architecture from `init`

    part: ClassVar[str]

    @classmethod
    def defaults(cls, init: str | None) -> dict[str, Any]:
        init = init or DEFAULT_PREDICTOR
        return {"init": init, **family_of(init).defaults(cls.part, init, fresh=False)}

    @model_validator(mode="before")
    @classmethod
    def _rate_for_fresh_weights(cls, given: object) -> object:
        if isinstance(given, dict) and given.get("fresh") is True and given.get("learning_rate") is None:
            init = str(given.get("init") or DEFAULT_PREDICTOR)
            return given | {"learning_rate": family_of(init).defaults(cls.part, init, fresh=True)["learning_rate"]}
        return given

    @model_validator(mode="before")
    @classmethod
    def _locate_first(cls, given: object, info: ValidationInfo) -> object:
        """The defaults follow a folder's contents. Validators of this kind run from the last to the first."""
        return given | {"init": locate_model(given.get("init"), info)} if isinstance(given, dict) else given

    @field_validator("init")
    @classmethod
    def _known_preset(cls, init: str) -> str:
        if cls.part == "predictor" and not family_of(init).parts:
            return init
        if cls.part not in family_of(init).parts:
            raise ValueError(f"this model has no {cls.part}; name it as predictor.init")
        presets = [SCRATCH + name for family in FAMILIES.values() for name in family.parts.get(cls.part, ())]
        if init.startswith(SCRATCH) and init not in presets:
            raise ValueError(f"there is no such preset; choose {', '.join(presets)}")
        return init

    @property
    def pretrained(self) -> bool:
        return not self.fresh and not self.init.startswith(SCRATCH)

    @property
    def trains(self) -> bool:
        return bool(self.steps or self.epochs)


class TokenizerTraining(ModelTraining):
    part = "tokenizer"


class PredictorTraining(ModelTraining, AdaptableTraining):
    family: str  # follows from `init`
    loss: Literal["all", "horizon"] = "all"  # the bars that Kronos is trained on
    cutoff: date | None = None  # the last day that weights trained elsewhere have seen; by default their family's

    part = "predictor"

    @classmethod
    def defaults(cls, init: str | None) -> dict[str, Any]:
        return super().defaults(init) | {"family": family_of(init or DEFAULT_PREDICTOR).name}

    @field_validator("family")
    @classmethod
    def _known_family(cls, family: str) -> str:
        if family not in FAMILIES:
            raise ValueError("leave it out: it follows from predictor.init")
        return family


class HeadTraining(Training):
    init: Literal["zero"] = "zero"  # it starts as no correction
    views: NonNegativeInt = 20_000  # training origins at which it is shown what the backbone sees

    @classmethod
    def defaults(cls, init: str | None) -> dict[str, Any]:
        return {
            "steps": 1500,
            "batch_size": 512,
            "learning_rate": 3e-3,
            "weight_decay": 0.5,  # markets drift, and what fits the training dates closely does not last
            "clip": 0,
            "validate_every": 100,
            "patience": 3,
        }

    @property
    def trains(self) -> bool:
        return bool(self.steps or self.epochs)


class Calibrating(Section):
    blend: bool = True  # with the statistical model; false serves the network alone


class Validation(Section):
    origins: Annotated[int, Field(ge=1, le=MOST_ORIGINS)]
    paths: Annotated[PathCount, Field(ge=2)] = 20


class Promotion(Promote):
    refit: bool = True  # serve a copy of the champion that has learnt from the held-out bars too
    max_age: Span | None = None


class Forecasts(Schedule):
    """The deployment that writes and records the champion's forecast."""

    output: Location | None = None  # a folder, or a file to replace each time; without it, they are only recorded

    @field_validator("output")
    @classmethod
    def _is_local(cls, output: str | None) -> str | None:
        if output and is_url(output):
            raise ValueError("name a folder or a file on this machine")
        return output


class ForecastConfig(Config):
    data: DataSettings
    # The predictor comes first, since the tokenizer's default follows it.
    predictor: PredictorTraining = Field(default={}, validate_default=True)
    tokenizer: TokenizerTraining | None = Field(default={}, validate_default=True)
    head: HeadTraining = Field(default={}, validate_default=True)
    calibrate: Calibrating = Field(default_factory=Calibrating)
    validation: Validation = Field(default={}, validate_default=True, alias="validate")
    deliver: Delivery = Field(default_factory=Delivery)
    promote: Promotion = Field(default_factory=Promotion)
    forecast: Forecasts | None = None

    @field_validator("tokenizer", mode="before")
    @classmethod
    def _partner_by_default(cls, given: object, info: ValidationInfo) -> object:
        # A faulty predictor section has an error of its own.
        predictor = info.data["predictor"].init if "predictor" in info.data else DEFAULT_PREDICTOR
        if "tokenizer" not in family_of(predictor).parts:
            return None  # and no error, so that one config serves both families
        given = {} if given is None else given
        if not isinstance(given, dict) or given.get("init") is not None:
            return given
        return given | {"init": family_of(predictor).tokenizer_for(predictor)}

    @field_validator("validation", mode="before")
    @classmethod
    def _origins_by_cost(cls, given: object, info: ValidationInfo) -> object:
        """Gains of 1% take thousands of origins to be seen. One pass makes them cheap, and sampling does not."""
        given = {} if given is None else given
        if not isinstance(given, dict) or given.get("origins") is not None:
            return given
        known = info.data
        if not known.keys() >= {"data", "predictor", "calibrate"}:  # each has an error of its own
            return given | {"origins": SAMPLED_ORIGINS}
        family = FAMILIES[known["predictor"].family]
        samples = family.parts and (
            family.gives == "closes" or (family.gives == "view" and not known["calibrate"].blend)
        )
        most = SAMPLED_ORIGINS if samples else 5000 if family.parts else 20_000
        return given | {"origins": max(SAMPLED_ORIGINS, min(most, 200_000 // known["data"].horizon))}

    @field_validator("validation")
    @classmethod
    def _within_limits(cls, validation: Validation, info: ValidationInfo) -> Validation:
        horizon = info.data["data"].horizon if "data" in info.data else 1
        sizes = {"validate.paths": validation.paths, "data.horizon": horizon}
        in_all = {"validate.origins": validation.origins, **sizes}
        if problem := too_many_bars(sizes) or too_many_bars(in_all, MOST_BARS_IN_ALL):
            raise ValueError(f"{problem}; lower one of them")
        return validation

    @field_validator("deliver")
    @classmethod
    def _only_its_own_parts(cls, deliver: Delivery, info: ValidationInfo) -> Delivery:
        if deliver.tokenizer and "tokenizer" in info.data and info.data["tokenizer"] is None:
            raise ValueError("this predictor has no tokenizer; remove deliver.tokenizer")
        if deliver.predictor and "predictor" in info.data and not FAMILIES[info.data["predictor"].family].parts:
            raise ValueError("predictor.init is none, so there is no predictor; remove deliver.predictor")
        return deliver

    @property
    def parts(self) -> dict[str, ModelTraining]:
        """The sections of the models that its family trains, in order."""
        return {
            part.part: part
            for part in (self.tokenizer, self.predictor)
            if part and part.part in FAMILIES[self.predictor.family].parts
        }


def forecast_config(config: Config) -> ForecastConfig:
    """For the commands that only forecasts have."""
    if not isinstance(config, ForecastConfig):
        raise InputError(f"{config.recipe} models make no forecasts", place="recipe", fix="name a forecasting config")
    return config
