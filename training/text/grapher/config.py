"""The recipe's settings."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationInfo, model_validator

from stagetune.training.config.schema import AdaptableTraining, DataSection, Positive, Share
from stagetune.training.config.values import ModelLocation
from stagetune.training.sources.source import SCRATCH
from stagetune.training.text.splits import Locations, TextConfig, TextSplit, TextValidation

REFERENCE_ENCODER = "microsoft/deberta-v3-base"
SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SETTINGS_FILE = "grapher.json"  # what tells a saved model from a bare encoder

PRESETS = {
    "tiny": {
        "vocab_size": 2000,
        "hidden_size": 48,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 96,
        "max_position_embeddings": 512,
    }
}
"""Fresh BERT encoders, by the name after scratch:."""

_REFERENCE = {"steps": 30_000, "learning_rate": 5e-5, "encoder_learning_rate": 1e-5, "hidden_size": 768, "ffn_mul": 4}
_SMALL = {"epochs": 10, "learning_rate": 1e-3, "encoder_learning_rate": 2e-4, "hidden_size": 256, "ffn_mul": 2}
_FRESH = {"steps": 300, "learning_rate": 5e-3, "encoder_learning_rate": 3e-3, "hidden_size": 48, "ffn_mul": 2}
_TINY_WIDTH, _SMALL_WIDTH = PRESETS["tiny"]["hidden_size"], 384  # of the encoder; the second is MiniLM's


def _saved_encoder_width(folder: Path) -> int | None:
    """None unless this recipe saved the folder, whose name then says nothing of its encoder."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # loading it will say what is wrong
        if folder.is_absolute() and (folder / SETTINGS_FILE).is_file():
            return int(json.loads((folder / "config.json").read_bytes())["hidden_size"])
    return None


class Data(DataSection):
    path: Locations
    split: TextSplit = Field(default_factory=TextSplit)
    encoding: str | None = None
    max_length: PositiveInt = 384  # words
    max_width: PositiveInt = 12  # words in an entity
    max_types: PositiveInt = 20  # of each kind, in one prompt


class PredictorSettings(AdaptableTraining):
    encoder_learning_rate: Positive
    freeze_encoder: bool = False
    hidden_size: PositiveInt
    graph_layers: PositiveInt = 2
    graph_heads: PositiveInt = 4
    ffn_mul: PositiveInt
    dropout: Share = 0.1
    type_dropout: Share = 0.1
    max_top_k: PositiveInt = 54
    add_top_k: NonNegativeInt = 10

    adapter_rate_key = "encoder_learning_rate"

    @classmethod
    def defaults(cls, init: str | None) -> dict[str, Any]:
        init = init or REFERENCE_ENCODER
        shared = {"init": init, "batch_size": 8, "warmup": 0.1, "weight_decay": 0.01}
        if init.startswith(SCRATCH):
            return shared | _FRESH
        if width := _saved_encoder_width(Path(init)):
            return shared | (_FRESH if width <= _TINY_WIDTH else _SMALL if width <= _SMALL_WIDTH else _REFERENCE)
        return shared | (_SMALL if "minilm" in init.lower() else _REFERENCE)

    @model_validator(mode="before")
    @classmethod
    def _locate_before_the_defaults(cls, given: object, info: ValidationInfo) -> object:
        if not (isinstance(given, dict) and isinstance(given.get("init"), str)):
            return given
        return given | {"init": TypeAdapter(ModelLocation).validate_python(given["init"], context=info.context)}

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if self.init.startswith(SCRATCH) and self.init.removeprefix(SCRATCH) not in PRESETS:
            raise ValueError(f"{self.init} is not a preset; choose {', '.join(SCRATCH + name for name in PRESETS)}")
        if self.lora and self.freeze_encoder:
            raise ValueError("lora adapts the encoder, and freeze_encoder leaves it as it is; keep one")
        if self.hidden_size % 2 or self.hidden_size % self.graph_heads:
            raise ValueError(f"hidden_size must be even and a multiple of graph_heads ({self.graph_heads})")
        return self


class Validation(TextValidation):
    whole_split: bool = False  # also give F1 as papers do, with the sentences that were seen in training


class GrapherConfig(TextConfig):
    recipe: str = "grapher"
    data: Data
    predictor: PredictorSettings = Field(default={}, validate_default=True)
    validation: Validation = Field(default_factory=Validation, alias="validate")
