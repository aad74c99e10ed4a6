"""`inspect` and `init`: how the text is read, and a config that suits it."""

from typing import Any

from stagetune.training.pipeline.recipe import Inspection
from stagetune.training.report.panel import Panel, Table
from stagetune.training.text.causal_lm.config import DEFAULT_MODEL, Data
from stagetune.training.text.causal_lm.data.corpus import Tally
from stagetune.training.text.data_files import Files
from stagetune.training.text.inspection import Suggestion, as_yaml, inspection

_SHOWN = 80
_CHARACTERS_A_TOKEN = 4
_HELD_OUT_CHARACTERS = 2_000_000


def _read(data: Data, files: Files) -> tuple[Tally, dict[str, str]]:
    """The counts, and how each source begins."""
    tally, openings = Tally(data, files), dict[str, str]()
    for part, piece in tally.pieces():
        openings.setdefault(part.source, piece.text[:_SHOWN])
    return tally, openings


def inspect(data: Data, files: Files) -> Inspection:
    tally, openings = _read(data, files)
    sources: dict[str, Any] = {name: {"opening": opening} for name, opening in openings.items()}
    for part in tally.parts:
        sources[part.source][part.split] = {"documents": part.documents, "characters": part.characters}
    document = {"characters": sum(part.characters for part in tally.parts), "sources": sources}
    counts = [[part.source, part.split, f"{part.documents:,}", f"{part.characters:,}"] for part in tally.parts]
    panels = [
        Panel("Text", table=Table(["Source", "Split", "Documents", "Characters"], counts)),
        Panel(
            "How it begins", table=Table(["Source", "Text"], [[name, repr(text)] for name, text in openings.items()])
        ),
    ]
    return inspection(document, panels, tally.repairs, tally.warnings())


def suggest(data: Data, files: Files) -> Suggestion:
    characters = sum(part.characters for part in _read(data, files)[0].parts)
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
    return Suggestion([f"{characters:,} characters."], share, lines, sections)
