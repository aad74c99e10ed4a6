"""The config that `init` writes."""

import json
import math

import yaml

from stagetune.training.pipeline.sources.listing import list_files
from stagetune.training.text.splits import splits_in_name
from stagetune.training.text.translation.config import Data, Reading, TranslationConfig
from stagetune.training.text.translation.data.layout import SPLITS, is_data
from stagetune.training.text.translation.data.pairs import PairReader, name_parts
from stagetune.training.text.translation.findings import inspect
from stagetune.training.text.translation.text import tidy

_LARGE_CORPUS = 300_000
_MOST_HELD_OUT = 5000
_PAIRS_TO_SEE = 75_000  # a small corpus needs more epochs for enough steps


def suggest(config: TranslationConfig, path: str) -> str:
    data = config.data.model_copy(deep=True)
    files = [file for location in data.path for file in list_files(location) if is_data(file)]
    languages = sorted({name_parts(file)[1] for file in files})
    guesses: list[str] = []
    reader = PairReader(data, guesses.append)
    if not (data.source or data.target):
        if not all(map(reader.holds_one_side, files)):
            next(reader.read([files]), None)
            data.source, data.target = reader.first_columns or (None, None)
        elif len(data.path) == 1 and len(languages) == 2:
            data.source, data.target = languages
    lines = _split_by_name(data, path) or [f"path: {path}"]

    found = inspect(data).document
    for key in Reading.model_fields:
        if (value := getattr(data, key)) is not None:
            lines.append(f"{key}: {_yaml(value)}" + ("  # swap the two to translate the other way" * (key == "source")))
    if not data.split.paths():
        share = f"{min(0.05, _MOST_HELD_OUT / found['pairs']):.1g}"
        lines.append(f"split: {{validation: {share}, test: {share}}}")

    first = f"The first is {found['first']['source'][:40]!r} → {found['first']['target'][:40]!r}."
    pairs = found["splits"]["train"]
    large = pairs >= _LARGE_CORPUS
    epochs = max(5, min(60, math.ceil(_PAIRS_TO_SEE / max(pairs, 1))))
    return "\n".join(
        [
            f"# {found['pairs']:,} sentence pairs. `stagetune inspect` shows how they are read.",
            *(f"# {tidy(line)}" for line in [first, *guesses, *found["warnings"]]),
            "recipe: translation",
            "data:",
            *(f"  {line}" for line in lines),
            "tokenizer:",
            "  lowercase: false  # true learns faster from little data, and writes only lower case",
            "predictor:",
            "  init: scratch:base  # needs a GPU; scratch:small suits a CPU"
            if large
            else "  init: scratch:small  # suits a CPU; scratch:base is for a GPU and a large corpus",
            f"  epochs: {epochs}",
            "",
        ]
    )


def _yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _split_by_name(data: Data, path: str) -> list[str]:
    """For a folder whose files are all named for their splits: points `data` at them, and returns the lines."""
    written = yaml.safe_load(path)
    files = list(filter(is_data, list_files(data.path[0])))
    if not isinstance(written, str) or not all(file.url == f"{data.path[0]}/{file.name}" for file in files):
        return []
    groups = {split: [file for file in files if split in splits_in_name(file)] for split in SPLITS}
    if not groups["train"] or len(groups["train"]) == len(files) or sum(map(len, groups.values())) != len(files):
        return []
    lines = []
    for split, group in filter(lambda item: item[1], groups.items()):
        names = _yaml([f"{written.rstrip('/')}/{file.name}" for file in group])
        urls = [file.url for file in group]
        if split == "train":
            data.path = urls
            lines += [f"path: {names}", "split:"]
        else:
            setattr(data.split, split, urls)
            lines.append(f"  {split}: {names}")
    return lines
