"""The settings that suit some chats. `init` writes them, and a config that leaves one out gets it."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from stagetune.training.base.errors import StagetuneError
from stagetune.training.config.schema import ALTERNATIVES
from stagetune.training.files.packing import Readable
from stagetune.training.sources.hub import small_files
from stagetune.training.sources.source import SCRATCH
from stagetune.training.text.causal_lm.config import DEFAULT_CHAT_MODEL, CausalLMConfig, Data, PredictorSettings
from stagetune.training.text.causal_lm.data.documents import DocumentReader, Record
from stagetune.training.text.splits import HELD_OUT

LORA_RANK = 16
_CHATS_HELD_OUT, _CHATS_TO_SEE = 30, 1000
_SHORTEST_CONTEXT, _LONGEST_CONTEXT = 512, 4096
_TEMPLATE_TOKENS = 128  # about the most that a template says of its own accord


@dataclass(frozen=True)
class Survey:
    chats: int
    """0 for running text."""

    longest: int
    """In bytes, which no tokenizer turns into more tokens."""

    @classmethod
    def of(cls, data: Data, files: Iterable[Readable]) -> Self:
        reader, chats, longest = DocumentReader.for_data(data), 0, 0
        for document in reader.documents(files):
            if reader.found != "chat" or not isinstance(document, Record):
                break
            chats, longest = chats + 1, max(longest, len(document.text.encode()))
        return cls(chats, longest)

    @property
    def share(self) -> float:
        return min(0.25, max(0.01, round(_CHATS_HELD_OUT / self.chats, 2)))

    @property
    def context(self) -> int:
        return min(max(_SHORTEST_CONTEXT, 1 << (self.longest + _TEMPLATE_TOKENS).bit_length()), _LONGEST_CONTEXT)

    @property
    def epochs(self) -> int:
        return min(5, max(1, round(_CHATS_TO_SEE / self.chats)))

    @property
    def batch_size(self) -> int:
        return 8 if self.chats < 10 * _CHATS_TO_SEE else 32


def completed(given: CausalLMConfig, survey: Survey) -> CausalLMConfig:
    config = given.model_copy(deep=True)
    config.predictor = _predictor(config.predictor, survey)
    if "init" not in config.tokenizer.model_fields_set and not config.predictor.init.startswith(SCRATCH):
        config.tokenizer.init = config.predictor.init
    data = config.data
    if "context" not in data.model_fields_set:
        data.context = min(survey.context, _positions(config.predictor) or survey.context)
    for split in set(HELD_OUT) - data.split.model_fields_set:
        room = (1 - sum(it for name, it in data.split.shares().items() if name != split)) / 2
        setattr(data.split, split, min(survey.share, room))
    return config


def _predictor(given: PredictorSettings, survey: Survey) -> PredictorSettings:
    """A preset has a length and a batch of its own. A model that the user names trains whole, unless `lora` is set."""
    if given.init.startswith(SCRATCH):
        return given
    own = given.model_dump(exclude_unset=True)
    chosen: dict[str, Any] = {"epochs": survey.epochs, "batch_size": survey.batch_size}
    if "init" not in own:
        chosen |= {"init": DEFAULT_CHAT_MODEL, "lora": {"rank": LORA_RANK}}
    return PredictorSettings.model_validate({k: it for k, it in chosen.items() if ALTERNATIVES.get(k) not in own} | own)


def _positions(predictor: PredictorSettings) -> int | None:
    """A model that cannot be read is left for the stages to report."""
    stated = dict(predictor.architecture or {})
    if not predictor.init.startswith(SCRATCH) and predictor.init != DEFAULT_CHAT_MODEL:
        with suppress(StagetuneError, OSError, ValueError):
            stated = json.loads((small_files(predictor.init, "predictor.init") / "config.json").read_bytes()) | stated
    positions = stated.get("max_position_embeddings") or stated.get("n_positions")
    return positions if isinstance(positions, int) else None
