"""`inspect` and `init`: how the pairs are read, and a config that suits them."""

import math
from collections import Counter

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.recipe import Inspection
from stagetune.training.text.data_files import Files, training_files
from stagetune.training.text.inspection import Suggestion, as_yaml, inspection
from stagetune.training.text.translation.config import Data
from stagetune.training.text.translation.data.corpus import Splitter
from stagetune.training.text.translation.data.pairs import PairReader, name_parts
from stagetune.training.text.translation.text import Pair

_SHOWN = 3
_LARGE_CORPUS = 300_000
_MOST_HELD_OUT = 5000
_PAIRS_TO_SEE = 75_000  # a small corpus needs more epochs for enough steps


def inspect(data: Data, files: Files) -> Inspection:
    warnings: list[str] = []
    splitter = Splitter(data, warnings.append)
    first: list[Pair] = []
    last, characters = None, Counter[int]()
    for _, last in splitter.split(files):
        if len(first) < _SHOWN:
            first.append(last)
        characters.update(dict(enumerate(map(len, last))))
    if last is None:
        raise InputError("there are no sentence pairs", place="data.path", fix="check that these are the right files")
    try:
        splitter.check()
    except InputError as error:
        warnings.append(f"A run would stop here: {error.cause}.")
    reader, total = splitter.reader, sum(splitter.counts.values())
    document = {
        "pairs": total,
        "languages": list(reader.languages),
        "splits": splitter.counts,
        "mean_characters": [round(characters[side] / total, 2) for side in range(2)],
        "files": [{"name": name, "read_as": reading} for name, reading in reader.readings],
        "first": dict(zip(("source", "target"), first[0], strict=True)),
        "last": dict(zip(("source", "target"), last, strict=True)),
    }
    sizes = ", ".join(f"{count:,} {split}" for split, count in splitter.counts.items())
    panels = [
        Panel("Files", f"{total:,} pairs: {sizes}.", Table(["File", "Read as"], reader.readings)),
        Panel("First and last pairs", table=Table(reader.languages, first if total <= _SHOWN else [*first, last])),
    ]
    return inspection(document, panels, {"empty_side": reader.empty}, warnings)


def suggest(data: Data, files: Files) -> Suggestion:
    guesses = [] if data.source or data.target else _settle_direction(data, files)
    found = inspect(data, files).document
    lines = [
        f"{key}: {as_yaml(value)}" + ("  # swap the two to translate the other way" * (key == "source"))
        for key in ("source", "target", "header")
        if (value := getattr(data, key)) is not None
    ]
    pairs = found["splits"]["train"]
    init = "small  # suits a CPU; scratch:base is for a GPU and a large corpus"
    if pairs >= _LARGE_CORPUS:
        init = "base  # needs a GPU; scratch:small suits a CPU"
    comments = [
        f"{found['pairs']:,} sentence pairs. `stagetune inspect` shows how they are read.",
        f"The first is {found['first']['source'][:40]!r} → {found['first']['target'][:40]!r}.",
    ]
    sections = f"""\
tokenizer:
  lowercase: false  # true learns faster from little data, and writes only lower case
predictor:
  init: scratch:{init}
  epochs: {max(5, min(60, math.ceil(_PAIRS_TO_SEE / max(pairs, 1))))}
"""
    share = float(f"{min(0.05, _MOST_HELD_OUT / found['pairs']):.1g}")
    return Suggestion([*comments, *guesses, *found["warnings"]], share, lines, sections)


def _settle_direction(data: Data, files: Files) -> list[str]:
    """Sets `data.source` and `data.target` where the files allow it, and returns what was guessed."""
    guesses: list[str] = []
    reader, training = PairReader(data, guesses.append), training_files(files)
    languages = sorted({name_parts(file)[1] for file in training})
    if not all(map(reader.holds_one_side, training)):
        next(reader.read([training]), None)
        data.source, data.target = reader.first_columns or (None, None)
    elif len(data.path) == 1 and len(languages) == 2:
        data.source, data.target = languages
    return guesses
