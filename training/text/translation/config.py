"""The settings of the translation recipe."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from stagetune.training.config.schema import DataSection, NonNegative, Section, Share, Training
from stagetune.training.sources.source import SCRATCH
from stagetune.training.text.splits import Locations, TextConfig, TextSplit, TextValidation

BEAM = 4
LENGTH_PENALTY = 0.6


@dataclass(frozen=True)
class Preset:
    width: int
    layers: int
    vocabulary: int
    batch_tokens: int
    learning_rate: float


PRESETS = {
    "tiny": Preset(width=64, layers=1, vocabulary=1000, batch_tokens=1000, learning_rate=6e-3),
    "small": Preset(width=192, layers=2, vocabulary=4000, batch_tokens=1500, learning_rate=2e-3),
    "base": Preset(width=768, layers=4, vocabulary=16384, batch_tokens=16000, learning_rate=1e-3),
}
_DEFAULT_INIT = f"{SCRATCH}small"


def _preset(init: str) -> Preset | None:
    return PRESETS.get(init.removeprefix(SCRATCH)) if init.startswith(SCRATCH) else None


def _column(value: object) -> object:
    if isinstance(value, bool):  # YAML reads the language code no as false
        raise ValueError("put the name in quotes")
    if isinstance(value, int) and value < 1:
        raise ValueError("columns are counted from 1")
    return value


Column = Annotated[int | str, BeforeValidator(_column)]
VocabularySize = Annotated[int, Field(ge=260)]  # every byte, and four special tokens


class Reading(Section):
    """How files are read."""

    source: Column | None = None  # a language, a column's name, or its number from 1
    target: Column | None = None
    header: bool | None = None  # whether a table's first row names its columns; by default, worked out
    encoding: str | None = None

    @model_validator(mode="after")
    def _two_columns(self) -> Self:
        if self.source is not None and self.source == self.target:
            raise ValueError("source and target are the same")
        return self


class Data(Reading, DataSection):
    path: Locations = Field(min_length=1)
    split: TextSplit = Field(default_factory=TextSplit)
    max_length: Annotated[int, Field(ge=2)] = 128  # tokens on either side, the end mark included


class TokenizerSettings(Section):
    vocab_size: Annotated[
        tuple[VocabularySize, VocabularySize],
        BeforeValidator(lambda size: size if isinstance(size, list | tuple) else (size, size)),
    ] = (PRESETS["small"].vocabulary,) * 2
    lowercase: bool = False


class PredictorSettings(Training):
    width: Annotated[int, Field(gt=0, multiple_of=2)] | None = None  # by default, the preset's
    layers: PositiveInt | None = None
    dropout: Share = 0.15
    label_smoothing: Share = 0.1
    teacher_forcing: Annotated[float, Field(ge=0, le=1)] = 1.0  # falls linearly from 1 to this

    @classmethod
    def defaults(cls, init: str | None) -> dict[str, Any]:
        preset = _preset(init or _DEFAULT_INIT)
        return {
            "init": _DEFAULT_INIT,
            "epochs": 10 if preset else 3,
            "batch_tokens": (preset or PRESETS["small"]).batch_tokens,
            "learning_rate": preset.learning_rate if preset else 5e-4,
            "final_rate": 0.01,
            "betas": (0.9, 0.98),
        }

    @field_validator("init")
    @classmethod
    def _known_preset(cls, init: str) -> str:
        if init.startswith(SCRATCH) and not _preset(init):
            raise ValueError(f"the presets are {', '.join(SCRATCH + name for name in PRESETS)}")
        return init


class Validation(TextValidation):
    pairs: PositiveInt = 5000  # a larger test split is sampled evenly
    beam: PositiveInt = BEAM
    length_penalty: NonNegative = LENGTH_PENALTY
    lowercase: bool = False  # score without regard to case; by default, as tokenizer.lowercase
    tokenize: Literal["auto", "13a", "intl", "zh", "char", "none"] = "auto"  # sacreBLEU's; its others need downloads


class TranslationConfig(TextConfig):
    recipe: str = "translation"
    data: Data
    tokenizer: TokenizerSettings = Field(default_factory=TokenizerSettings)
    predictor: PredictorSettings = Field(default={}, validate_default=True)
    validation: Validation = Field(default_factory=Validation, alias="validate")

    @model_validator(mode="after")
    def _follow_other_sections(self) -> Self:
        given = self.tokenizer.model_fields_set
        if preset := _preset(self.predictor.init):
            if "vocab_size" not in given:
                self.tokenizer.vocab_size = (preset.vocabulary, preset.vocabulary)
        elif self.predictor.width or self.predictor.layers:
            raise ValueError("a starting model keeps its shape: remove predictor.width and predictor.layers")
        if "lowercase" not in self.validation.model_fields_set:
            self.validation.lowercase = self.tokenizer.lowercase
        return self
