"""`inspect` and `init`: how the text is read, and a config that suits it."""

from collections import Counter
from typing import Any

from stagetune.training.pipeline.recipe import Inspection
from stagetune.training.report.panel import Panel, Table
from stagetune.training.text.causal_lm.chat.records import Chat, said_in
from stagetune.training.text.causal_lm.config import DEFAULT_CHAT_MODEL, DEFAULT_MODEL, Data
from stagetune.training.text.causal_lm.data.corpus import Tally
from stagetune.training.text.data_files import Files
from stagetune.training.text.inspection import Suggestion, as_yaml, inspection

_SHOWN = 80
_CHARACTERS_A_TOKEN = 4
_FEWEST_CHARACTERS_A_TOKEN = 3
_HELD_OUT_CHARACTERS = 2_000_000
_CHATS_HELD_OUT, _CHATS_TO_SEE = 30, 1000


def _read(data: Data, files: Files) -> tuple[Tally, dict[str, str]]:
    """The counts, and how each source begins."""
    tally, openings = Tally(data, files), dict[str, str]()
    for part, piece in tally.pieces():
        if part.source not in openings:
            openings[part.source] = _opening(Chat.from_json(piece.text)) if part.chats else piece.text[:_SHOWN]
    return tally, openings


def _opening(chat: Chat) -> str:
    return " ".join(f"[{it['role']}] {said_in(it)[:_SHOWN]}" for it in chat.messages[: chat.answers[0] + 1])


def inspect(data: Data, files: Files) -> Inspection:
    tally, openings = _read(data, files)
    sources: dict[str, Any] = {name: {"opening": opening} for name, opening in openings.items()}
    for part in tally.parts:
        sources[part.source][part.split] = {"documents": part.documents, "characters": part.characters}
    document = {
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
    return inspection(document, panels, tally.repairs, tally.warnings())


def suggest(data: Data, files: Files) -> Suggestion:
    tally = Tally(data, files)
    sizes = Counter(len(piece.text) for _, piece in tally.pieces(checked=False))
    if tally.chats:
        return _for_chats(sizes)
    characters = sum(part.characters for part in tally.parts)
    tokens = characters // _CHARACTERS_A_TOKEN
    share = max(0.001, round(min(0.05, _HELD_OUT_CHARACTERS / characters), 3))
    batch = 1 << min(max((tokens // 200).bit_length(), 10), 17)  # 100 to 200 steps an epoch, within reason
    lines = [f"context: {512 if tokens > 100_000 else 128}  # tokens in a training window"]
    if "text_field" in data.model_fields_set:
        lines.append(f"text_field: {as_yaml(data.text_field)}")
    sections = f"""\
predictor:
  init: {DEFAULT_MODEL}  # a Hub id, a folder, or scratch:tiny, scratch:small or scratch:reference
  epochs: 1  # or steps
  batch_tokens: {batch}
"""
    return Suggestion([f"{characters:,} characters.", *tally.unread_warnings()], share, lines, sections)


def _for_chats(sizes: Counter[int]) -> Suggestion:
    chats, longest = sizes.total(), max(sizes) // _FEWEST_CHARACTERS_A_TOKEN
    context = min(max(512, 1 << longest.bit_length()), 4096)
    sections = f"""\
predictor:
  init: {DEFAULT_CHAT_MODEL}  # a Hub id or a folder
  lora: {{rank: 16}}  # without this line, every weight trains
  epochs: {min(5, max(1, round(_CHATS_TO_SEE / chats)))}
  batch_size: {8 if chats < 10 * _CHATS_TO_SEE else 32}
"""
    lines = ["format: chat", f"context: {context}  # tokens; a longer chat is cut, and a shorter one costs no more"]
    return Suggestion([f"{chats:,} chats."], min(0.25, max(0.01, round(_CHATS_HELD_OUT / chats, 2))), lines, sections)
