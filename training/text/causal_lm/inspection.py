"""`inspect` and `init`: how the text is read, and a config that suits it."""

from typing import Any

from stagetune.training.pipeline.recipe import Inspection
from stagetune.training.pipeline.sources.listing import list_files
from stagetune.training.report.panel import Panel, Table
from stagetune.training.text.causal_lm.config import DEFAULT_MODEL, CausalLMConfig
from stagetune.training.text.causal_lm.data.corpus import Tally
from stagetune.training.text.causal_lm.data.sources import roles
from stagetune.training.text.splits import held_out_by_name

_SHOWN = 80
_CHARACTERS_A_TOKEN = 4
_HELD_OUT_CHARACTERS = 2_000_000


def _read(config: CausalLMConfig) -> tuple[Tally, dict[str, str]]:
    """The counts, and how each source begins."""
    files = {
        role: [file for location in locations for file in list_files(location) if keep(file)]
        for role, (locations, keep) in roles(config.data).items()
    }
    tally, openings = Tally(config.data, files), dict[str, str]()
    for part, piece in tally.pieces():
        openings.setdefault(part.source, piece.text[:_SHOWN])
    return tally, openings


def inspect(config: CausalLMConfig) -> Inspection:
    tally, openings = _read(config)
    sources: dict[str, Any] = {name: {"opening": opening} for name, opening in openings.items()}
    for part in tally.parts:
        sources[part.source][part.split] = {"documents": part.documents, "characters": part.characters}
    document = {
        "characters": sum(part.characters for part in tally.parts),
        "repairs": dict(tally.repairs),
        "warnings": tally.warnings(),
        "sources": sources,
    }
    counts = [[part.source, part.split, f"{part.documents:,}", f"{part.characters:,}"] for part in tally.parts]
    panels = [
        Panel("Text", "\n".join(tally.warnings()), Table(["Source", "Split", "Documents", "Characters"], counts)),
        Panel(
            "How it begins", table=Table(["Source", "Text"], [[name, repr(text)] for name, text in openings.items()])
        ),
    ]
    if tally.repairs:
        repairs = [[name.replace("_", " "), f"{count:,}"] for name, count in tally.repairs.items()]
        panels.append(Panel("Repairs", table=Table(["Repair", "Count"], repairs)))
    return Inspection(document, panels)


def suggest(config: CausalLMConfig, path: str) -> str:
    characters = sum(part.characters for part in _read(config)[0].parts)
    tokens = characters // _CHARACTERS_A_TOKEN
    share = max(0.001, round(min(0.05, _HELD_OUT_CHARACTERS / characters), 3))
    batch = 1 << min(max((tokens // 200).bit_length(), 10), 17)  # 100 to 200 steps an epoch, within reason
    locations, keep = next(iter(roles(config.data).values()))
    files = [file for location in locations for file in list_files(location) if keep(file)]
    split = {"validation": str(share), "test": str(share)} | held_out_by_name(locations, files, path)
    return f"""\
recipe: causal-lm
data:
  path: {path}  # {characters:,} characters
  context: {512 if tokens > 100_000 else 128}  # tokens in a training window
  split: {{validation: {split["validation"]}, test: {split["test"]}}}
predictor:
  init: {DEFAULT_MODEL}  # a Hub id, a folder, or scratch:tiny, scratch:small or scratch:reference
  epochs: 1  # or steps
  batch_tokens: {batch}
"""
