"""The settings that every recipe shares. A recipe subclasses `Config` and adds `data`, `predictor` and the rest."""

import os
import re
import unicodedata
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

from stagetune.training.base.redaction import keep_secret
from stagetune.training.config.values import Location, ModelLocation, known_timezone, seconds, size_in_bytes

Share = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
ScheduleName = Literal["one-cycle", "cosine", "linear", "constant", "polynomial", "inverse-sqrt"]

DEFAULT_RECIPE = "forecast"

ALTERNATIVES = {"steps": "epochs", "epochs": "steps", "batch_size": "batch_tokens", "batch_tokens": "batch_size"}
"""Keys that say the same thing in two ways: giving one sets the other's default aside."""

_HIGHEST_ADAPTER_RATE = 1e-3


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, serialize_by_alias=True, defer_build=True
    )


class DataSection(Section):
    """What every recipe's `data` has."""

    # Excluded, so it is in no key, job or stored config: a model can never bring a command with it.
    refresh: list[str] = Field([], exclude=True, repr=False)

    @field_validator("refresh", mode="before")
    @classmethod
    def _is_a_command(cls, given: object) -> object:
        words = [given] if isinstance(given, str) and len(given.split()) == 1 else given
        if not isinstance(words, list):
            raise ValueError("there is no shell, so list the program and each argument, as in [python, update.py]")
        if any(type(word) is not int and not isinstance(word, str) for word in words):
            raise ValueError("quote an argument that YAML would change, such as 1.10 or true")
        return words


class Training(Section):
    """How one model is trained. A recipe subclasses it and overrides `defaults`."""

    init: ModelLocation
    steps: NonNegativeInt | None = None
    epochs: NonNegative | None = None
    batch_size: PositiveInt | None = None
    batch_tokens: PositiveInt | None = None
    learning_rate: Positive
    schedule: ScheduleName = "cosine"
    warmup: NonNegative = 0.03  # below 1 a share of the steps, from 1 a number of steps
    final_rate: Annotated[float, Field(ge=0, le=1)] = 0.0  # where a decay ends, as a share of learning_rate
    betas: tuple[Share, Share] = (0.9, 0.999)
    weight_decay: NonNegative = 0.1
    clip: NonNegative = 1.0  # 0 turns clipping off
    validate_every: PositiveInt | None = None  # steps; by default ten times a run
    patience: PositiveInt | None = None  # validations without a new best before stopping early

    @classmethod
    def defaults(cls, init: str | None) -> dict[str, Any]:
        """Values for the keys the user left out, given the user's `init`. Must cover length, batch and rate."""
        raise NotImplementedError

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        given = {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}
        init = given.get("init")
        defaults = cls.defaults(init if isinstance(init, str) else None)
        return {key: value for key, value in defaults.items() if ALTERNATIVES.get(key) not in given} | given

    @model_validator(mode="after")
    def _one_of_each_pair(self) -> Self:
        for key, other in ALTERNATIVES.items():
            if getattr(self, key) is not None and getattr(self, other) is not None:
                raise ValueError(f"{key} and {other} are both set; keep one")
        return self


class Lora(Section):
    rank: PositiveInt = 16
    alpha: Positive | None = None  # by default twice the rank
    dropout: Share = 0.0
    targets: list[str] | None = Field(None, min_length=1)  # how layers' names end; by default every linear layer

    @field_validator("targets", mode="before")
    @classmethod
    def _listed(cls, given: object) -> object:
        return [name.strip() for name in given.split(",")] if isinstance(given, str) else given


class AdaptableTraining(Training):
    """For a model that may train LoRA adapters in place of its own weights."""

    lora: Lora | None = None

    adapter_rate_key: ClassVar[str] = "learning_rate"

    @field_validator("lora", mode="before")
    @classmethod
    def _on_or_off(cls, given: object) -> object:
        return {} if given is True else None if given is False else given

    @model_validator(mode="before")
    @classmethod
    def _rate_for_adapters(cls, given: object) -> object:
        key = cls.adapter_rate_key
        if not isinstance(given, dict) or given.get("lora") in (None, False) or given.get(key) is not None:
            return given
        rate = cls.defaults(given["init"] if isinstance(given.get("init"), str) else None)[key]
        return given | {key: max(rate, min(float(f"{10 * rate:.3g}"), _HIGHEST_ADAPTER_RATE))}


class Promote(Section):
    enabled: bool = True
    confidence: Annotated[float, Field(gt=0, le=1)] = 0.95


class Retention(Section):
    best: NonNegativeInt = 1
    latest: NonNegativeInt = 2
    models: PositiveInt = 10


class Runtime(Section):
    """Where and how the work runs. Never part of a trained model's key."""

    store: Location = Field(".stagetune", validate_default=True)
    cache: Location | None = None  # local scratch and read cache; see `Store.cache`
    device: str = "auto"
    processes: Literal["auto"] | PositiveInt = "auto"
    threads: Literal["auto"] | PositiveInt = "auto"
    nodes: PositiveInt = 1
    slurm: dict[str, str | bool] | None = None  # srun options without the dashes
    micro_batch: Literal["auto"] | PositiveInt = "auto"
    memory_limit: str = "auto"
    checkpoint_every: PositiveInt | str = "5m"
    stall_timeout: str = "30m"
    retries: NonNegativeInt = 3
    compile: bool = False

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise ValueError("choose auto, cpu, cuda or cuda:N")
        return device

    @field_validator("memory_limit")
    @classmethod
    def _is_size(cls, limit: str) -> str:
        if limit != "auto":
            size_in_bytes(limit)
        return limit

    @field_validator("checkpoint_every", "stall_timeout")
    @classmethod
    def _is_time(cls, interval: int | str) -> int | str:
        if isinstance(interval, str):
            seconds(interval)
        return interval


class Comet(Section):
    project: str = "stagetune"
    workspace: str | None = None
    tags: list[str] = []
    offline: bool = False
    offline_folder: Location = Field("comet-offline", validate_default=True)
    log_model: bool = False


class Tracking(Section):
    comet: Comet | None = None


class Schedule(Section):
    cron: str
    timezone: str = "UTC"

    _known_timezone = field_validator("timezone")(known_timezone)


class Config(Section):
    name: str
    recipe: str = DEFAULT_RECIPE
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    warm_start: bool = False
    promote: Promote = Field(default_factory=Promote)
    retention: Retention = Field(default_factory=Retention)
    runtime: Runtime = Field(default={}, validate_default=True)
    tracking: Tracking = Field(default_factory=Tracking)
    schedule: Schedule | None = None
    notify: list[SecretStr] = Field([], exclude=True, repr=False)

    @field_validator("notify", mode="before")
    @classmethod
    def _addresses_or_variables(cls, given: object) -> list[str]:
        entries = [str(entry).strip() for entry in (given if isinstance(given, list) else [given])]
        for place, entry in enumerate(entries, 1):
            if not re.fullmatch(r"[A-Za-z_]\w*|[\w+.-]+://.*", entry):
                raise ValueError(f"make entry {place} a quoted Apprise address, or a variable's name without the $")
            if "://" in (address := os.environ.get(entry, entry)):
                keep_secret(address)
        return entries

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)  # macOS writes an accent as a character of its own
        if name == "default":
            raise ValueError("'default' is reserved for the default deployment; set another name")
        if not re.fullmatch(r"\w[\w .()+-]{0,99}", name):
            raise ValueError("use up to 100 letters, digits, spaces and . _ - + ( ), starting with a letter or digit")
        return name
