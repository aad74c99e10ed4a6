"""The settings of the causal-lm recipe, and the fresh Llama-style models that `scratch:PRESET` names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from stagetune.training.config.schema import AdaptableTraining, DataSection, NonNegative, Section
from stagetune.training.config.values import ModelLocation
from stagetune.training.pipeline.scores import Metric
from stagetune.training.sources.source import SCRATCH
from stagetune.training.text.splits import Locations, TextConfig, TextSplit, TextValidation

BPE, CHARACTERS = "scratch:bpe", "scratch:characters"
NAME = "causal-lm"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
DEFAULT_CHAT_MODEL = f"{DEFAULT_MODEL}-Instruct"
ONLY_SOURCE = "text"
"""The name of the source when `data.path` names none."""

ANSWER_METRICS = {
    "exact_match": Metric(
        "Exact match", "answers that equal the reference, but for reasoning and spacing", ".1%", True
    ),
    "chrf": Metric("chrF", "overlap with the reference in character n-grams, from 0 to 100", ".1f", True),
    "stopped": Metric("Answers that stop", "within twice the reference's tokens, and 64 more", ".1%", True),
    "tool_calls_parsed": Metric("Tool calls that parse", "where the reference calls a tool", ".1%", True),
    "tool_calls_matched": Metric("Tool calls that match", "the same tools with the same arguments", ".1%", True),
}

_PRETRAINED_CONTEXT = 512

Format = Literal["auto", "text", "chat"]


@dataclass(frozen=True)
class Preset:
    architecture: Mapping[str, Any]
    """Arguments of transformers' LlamaConfig."""

    context: int
    training: Mapping[str, Any]
    tokenizer: str = BPE
    vocab_size: int = 8192

    yarn_factor: int = 1
    """How far YaRN stretches the rotary positions beyond the training context. 1 leaves it out."""


def _llama(width: int, layers: int, heads: int, key_value_heads: int, feed_forward: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_value_heads,
        "intermediate_size": feed_forward,
        "tie_word_embeddings": True,
    }


PRESETS = {
    "tiny": Preset(
        _llama(width=128, layers=4, heads=4, key_value_heads=4, feed_forward=336),
        context=128,
        training={"steps": 2000, "batch_tokens": 1024, "learning_rate": 2e-3},
        vocab_size=1024,
    ),
    "small": Preset(
        _llama(width=512, layers=8, heads=8, key_value_heads=4, feed_forward=1408),
        context=512,
        training={"steps": 5000, "batch_tokens": 32_768, "learning_rate": 1e-3},
    ),
    "reference": Preset(
        _llama(width=1536, layers=12, heads=12, key_value_heads=4, feed_forward=4096),
        context=1024,
        training={"steps": 20_000, "batch_tokens": 262_144, "learning_rate": 3e-4, "gradient_checkpointing": True},
        tokenizer="Qwen/Qwen2.5-0.5B",
        vocab_size=32_768,
        yarn_factor=4,
    ),
}


def _named(path: object) -> object:
    return {str(name): value for name, value in path.items()} if isinstance(path, dict) else {ONLY_SOURCE: path}


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _preset(init: str | None) -> Preset | None:
    return PRESETS.get(init.removeprefix(SCRATCH)) if init and init.startswith(SCRATCH) else None


class Data(DataSection):
    path: Annotated[dict[str, Locations], BeforeValidator(_named), Field(min_length=1)]
    weights: dict[str, NonNegative] | None = None  # by default each source counts by its size
    text_field: Annotated[list[str], BeforeValidator(listed)] = Field(default=["text"], min_length=1)
    format: Format = "auto"
    loss: Literal["answers", "all"] = "answers"  # of a chat's tokens
    ignore: Annotated[list[str], BeforeValidator(listed)] = Field(default=[])  # what chats hold that is to be left out
    encoding: str | None = None
    context: Annotated[int, Field(ge=2)] = _PRETRAINED_CONTEXT
    split: TextSplit = Field(default_factory=TextSplit)

    @field_validator("path")
    @classmethod
    def _usable_sources(cls, sources: dict[str, list[str]]) -> dict[str, list[str]]:
        for name, locations in sources.items():
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise ValueError(f"name the source {name!r} with letters, digits and . _ - only")
            if not locations:
                raise ValueError(f"the source {name} has no path")
        return sources

    @model_validator(mode="after")
    def _a_weight_for_each_source(self) -> Self:
        if self.weights is not None and set(self.weights) != set(self.path):
            raise ValueError(
                f"weights has {', '.join(self.weights) or 'nothing'}; give one for each source: {', '.join(self.path)}"
            )
        if self.weights and not any(self.weights.values()):
            raise ValueError("every weight is 0; raise at least one")
        return self


class TokenizerSettings(Section):
    init: ModelLocation | None = None  # by default the predictor's own, or its preset's
    vocab_size: Annotated[int, Field(ge=258)] | None = None  # the most tokens that a fresh one gets

    @field_validator("init")
    @classmethod
    def _known_kind(cls, init: str | None) -> str | None:
        if init and init.startswith(SCRATCH) and init not in (BPE, CHARACTERS):
            raise ValueError(f"choose {BPE}, {CHARACTERS}, a Hub id or a folder")
        return init


class PredictorSettings(AdaptableTraining):
    architecture: dict[str, JsonValue] | None = None  # replaces values in the model's transformers config
    gradient_checkpointing: bool = False
    trust_remote_code: bool = False

    @classmethod
    def defaults(cls, init: str | None) -> dict[str, Any]:
        preset = _preset(init)
        amounts = preset.training if preset else {"epochs": 1, "batch_tokens": 8192, "learning_rate": 5e-5}
        return {"init": DEFAULT_MODEL, "betas": (0.9, 0.95), "warmup": 0.05, "final_rate": 0.1, **amounts}

    @model_validator(mode="wrap")
    @classmethod
    def _defaults_stay_unset(cls, given: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Chats get others, once the data has been seen."""
        settings = validate(given)
        if isinstance(given, dict):
            settings.model_fields_set.intersection_update(given)
        return settings

    @field_validator("init")
    @classmethod
    def _known_preset(cls, init: str) -> str:
        if init.startswith(SCRATCH) and not _preset(init):
            raise ValueError(f"choose one of {', '.join(SCRATCH + name for name in PRESETS)}, a Hub id or a folder")
        return init


class Sampling(Section):
    max_new_tokens: PositiveInt = 200
    temperature: NonNegative = 0.8  # 0 is greedy
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.95
    top_k: NonNegativeInt = 0  # 0 keeps every token
    greedy: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    max_context: Annotated[int, Field(ge=2)] | None = None  # by default the model's own limit


class Validation(TextValidation):
    characters: Annotated[int, Field(ge=100)] = 250_000  # the most that are scored of each source
    prompts: list[str] | None = None  # by default, the openings of held-out passages
    answers: NonNegativeInt = 100  # of chats: how many held-out prompts are answered in full


class CausalLMConfig(TextConfig):
    recipe: str = NAME
    data: Data
    tokenizer: TokenizerSettings = Field(default_factory=TokenizerSettings)
    predictor: PredictorSettings = Field(default={}, validate_default=True)
    validation: Validation = Field(default_factory=Validation, alias="validate")

    @property
    def names_a_model(self) -> bool:
        return "init" in self.predictor.model_fields_set | self.tokenizer.model_fields_set

    @property
    def leaves_nothing_to_the_data(self) -> bool:
        given = self.predictor.model_fields_set | self.data.model_fields_set | self.data.split.model_fields_set
        amounts = _preset(self.predictor.init) or (
            given & {"steps", "epochs"} and given & {"batch_size", "batch_tokens"}
        )
        return bool(amounts) and given >= {"init", "context", "validation", "test"}

    @model_validator(mode="after")
    def _follow_the_predictor(self) -> Self:
        preset, tokenizer = _preset(self.predictor.init), self.tokenizer
        if preset and "context" not in self.data.model_fields_set:
            self.data.context = preset.context
            self.data.model_fields_set.remove("context")
        if not tokenizer.init:
            tokenizer.init = preset.tokenizer if preset else self.predictor.init
            tokenizer.model_fields_set.remove("init")
        if not tokenizer.init.startswith(SCRATCH):
            if tokenizer.vocab_size:
                raise ValueError(f"tokenizer.vocab_size applies only when tokenizer.init is {BPE} or {CHARACTERS}")
        elif preset:
            tokenizer.vocab_size = tokenizer.vocab_size or preset.vocab_size
        else:
            raise ValueError(
                "a pretrained model cannot use a fresh tokenizer; remove tokenizer.init, "
                "or set predictor.init to scratch:tiny or another preset"
            )
        return self
