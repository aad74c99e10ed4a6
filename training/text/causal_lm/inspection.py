"""`inspect` and `init`: how the text is read, and a config that suits it."""

from collections import deque
from itertools import chain
from typing import Any

from stagetune.training.base.errors import StagetuneError
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.recipe import Inspection
from stagetune.training.sources.hub import small_files
from stagetune.training.sources.source import SCRATCH
from stagetune.training.text.causal_lm.chat.chat import Chat, said_in
from stagetune.training.text.causal_lm.chat_defaults import LORA_RANK, Survey
from stagetune.training.text.causal_lm.config import DEFAULT_CHAT_MODEL, DEFAULT_MODEL, CausalLMConfig, Data
from stagetune.training.text.causal_lm.data.corpus import Tally
from stagetune.training.text.data_files import Files
from stagetune.training.text.inspection import Suggestion, as_yaml, inspection

_SHOWN = 80
_CHATS_SHOWN = 20
_CHARACTERS_A_TOKEN = 4
_HELD_OUT_CHARACTERS = 2_000_000


def _read(data: Data, files: Files) -> tuple[Tally, dict[str, str], list[Chat]]:
    """The counts, how each source begins, and the first training chats."""
    tally, openings, chats = Tally(data, files), dict[str, str](), list[Chat]()
    for part, piece in tally.pieces():
        if part.source not in openings:
            openings[part.source] = _opening(Chat.from_json(piece.text)) if part.chats else piece.text[:_SHOWN]
        if part.chats and part.split == "train" and len(chats) < _CHATS_SHOWN:
            chats.append(Chat.from_json(piece.text))
    return tally, openings, chats


def _opening(chat: Chat) -> str:
    return " ".join(f"[{it['role']}] {said_in(it)[:_SHOWN]}" for it in chat.messages[: chat.answers[0] + 1])


def inspect(config: CausalLMConfig, files: Files) -> Inspection:
    tally, openings, chats = _read(config.data, files)
    sources: dict[str, Any] = {name: {"opening": opening} for name, opening in openings.items()}
    for part in tally.parts:
        sources[part.source][part.split] = {"documents": part.documents, "characters": part.characters}
    document: dict[str, Any] = {
        "format": "chat" if tally.chats else "text",
        "characters": sum(part.characters for part in tally.parts),
        "sources": sources,
    }
    counts = [[part.source, part.split, f"{part.documents:,}", f"{part.characters:,}"] for part in tally.parts]
    panels = [
        Panel("Text", table=Table(["Source", "Split", "Chats" if tally.chats else "Documents", "Characters"], counts)),
        Panel(
            "How it begins", table=Table(["Source", "Text"], [[name, repr(text)] for name, text in openings.items()])
        ),
    ]
    warnings = tally.warnings()
    if tally.chats:
        learnt, how = _learnt(config, chats, warnings)
        document |= {"learnt": learnt, "left_out": dict(+tally.reader.left_out)}
        rows = [[repr(chat.prompt[:_SHOWN]), repr(text)] for chat, text in zip(chats, learnt, strict=True)]
        panels.append(Panel("What is learnt", how, Table(["Prompt", "Learnt"], rows)))
        if fields := [[name, f"{count:,}"] for name, count in document["left_out"].items()]:
            panels.append(Panel("Fields left out", table=Table(["Field", "Count"], fields)))
    return inspection(document, panels, tally.reader.repairs, warnings)


def _learnt(config: CausalLMConfig, chats: list[Chat], warnings: list[str]) -> tuple[list[str], str]:
    """And how it was worked out. Looking at a file fetches no model that the user has not named."""
    as_read = [chat.answer_text() for chat in chats]
    if not config.names_a_model:
        return as_read, "The answers as they are read. Inspect a config, to see them as its model's template has them."
    from stagetune.training.text.causal_lm.preparation import learnt_text

    init = str(config.tokenizer.init)
    try:
        tokenizer = None if init.startswith(SCRATCH) else small_files(init, "tokenizer.init")
    except StagetuneError as error:  # the data can be looked at without a network
        warnings.append(f"What is learnt is shown without the model's template: {error.cause}")
        return as_read, "The answers as they are read."
    return learnt_text(config, tokenizer, chats), "The text that the loss is on, in the first training chats."


def suggest(data: Data, files: Files) -> Suggestion:
    if (survey := Survey.of(data, chain(*files.values()))).chats:
        return _for_chats(data, survey)
    tally = Tally(data, files)
    deque(tally.pieces(checked=False), maxlen=0)
    characters = sum(part.characters for part in tally.parts)
    tokens = characters // _CHARACTERS_A_TOKEN
    share = max(0.001, round(min(0.05, _HELD_OUT_CHARACTERS / characters), 3))
    batch = 1 << min(max((tokens // 200).bit_length(), 10), 17)  # 100 to 200 steps an epoch, within reason
    lines = [f"context: {512 if tokens > 100_000 else 128}  # tokens in a training window", *_reading(data)]
    sections = f"""\
predictor:
  init: {DEFAULT_MODEL}  # a Hub id, a folder, or scratch:tiny, scratch:small or scratch:reference
  epochs: 1  # or steps
  batch_tokens: {batch}
"""
    return Suggestion([f"{characters:,} characters.", *tally.reader.warnings()], share, lines, sections)


def _reading(data: Data) -> list[str]:
    return [f"{key}: {as_yaml(getattr(data, key))}" for key in ("text_field", "ignore") if key in data.model_fields_set]


def _for_chats(data: Data, survey: Survey) -> Suggestion:
    sections = f"""\
predictor:
  init: {DEFAULT_CHAT_MODEL}  # a Hub id or a folder
  lora: {{rank: {LORA_RANK}}}  # without this line, every weight trains
  epochs: {survey.epochs}
  batch_size: {survey.batch_size}
"""
    context = f"context: {survey.context}  # tokens; a longer chat is cut, and a shorter one costs no more"
    return Suggestion([f"{survey.chats:,} chats."], survey.share, ["format: chat", context, *_reading(data)], sections)
