"""What the report and `inspect` show."""

import json
from collections import Counter

from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.recipe import Findings, Finished, Inspection
from stagetune.training.pipeline.sources.listing import list_files
from stagetune.training.pipeline.stage import VALIDATE
from stagetune.training.report.panel import Panel, Table
from stagetune.training.text.translation.config import Data, TranslationConfig
from stagetune.training.text.translation.data.cache import Splitter
from stagetune.training.text.translation.data.layout import roles
from stagetune.training.text.translation.text import Pair

TRANSLATIONS_FILE = "translations.jsonl"
_SAMPLES = 12
_SHOWN = 3


def findings(run: Finished[TranslationConfig]) -> Findings:
    data, buckets, scored = (run.notes[stage] for stage in ("cache-data", "build-buckets", VALIDATE))
    settings = run.config.validation
    records = list(map(json.loads, (run.folder(VALIDATE) / TRANSLATIONS_FILE).read_bytes().splitlines()))
    records.sort(key=lambda record: len(record["source"]))
    places = dict.fromkeys((2 * number + 1) * len(records) // (2 * _SAMPLES) for number in range(_SAMPLES))
    samples = [[records[place][key] for key in ("source", "translation", "reference")] for place in places]
    source_tokens, target_tokens = run.notes["finetune-tokenizer"]["vocabulary"]
    preparation = [
        *data["readings"][:_SAMPLES],
        ["Pairs", ", ".join(f"{count:,} {split}" for split, count in data["pairs"].items())],
        ["Vocabulary", f"{source_tokens:,} source and {target_tokens:,} target tokens"],
        ["Training pairs over the length limit", f"{buckets['too_long']:,}"],
        ["Buckets", f"{buckets['buckets']}, with {buckets['padding']:.1%} of their tokens padding"],
        ["sacreBLEU signature", scored["signature"]],
    ]
    return Findings(
        facts={
            "Direction": " → ".join(data["languages"]),
            "Trained on": f"{buckets['pairs']:,} pairs",
            "Scored on": f"{scored['pairs']:,} pairs, beam {settings.beam}, length penalty {settings.length_penalty:g}",
        },
        panels=[
            Panel(
                "Sample translations",
                "Held-out sentences at even steps from short to long, whatever their quality.",
                Table(["Source", "Model", "Reference"], samples),
            ),
            Panel("Data and scoring", table=Table(["What", "How"], preparation)),
        ],
    )


def inspect(data: Data) -> Inspection:
    warnings: list[str] = []
    splitter = Splitter(data, warnings.append)
    files = {role: list(filter(keep, list_files(path))) for role, (path, keep) in roles(data).items()}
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
        "repairs": {"empty_side": reader.empty},
        "files": [{"name": name, "read_as": reading} for name, reading in reader.readings],
        "first": dict(zip(("source", "target"), first[0], strict=True)),
        "last": dict(zip(("source", "target"), last, strict=True)),
        "warnings": warnings,
    }
    sizes = ", ".join(f"{count:,} {split}" for split, count in splitter.counts.items())
    panels = [
        Panel("Files", f"{total:,} pairs: {sizes}.", Table(["File", "Read as"], reader.readings)),
        Panel("First and last pairs", table=Table(reader.languages, first if total <= _SHOWN else [*first, last])),
    ]
    return Inspection(document, [*panels, Panel("Warnings", "\n".join(warnings))] if warnings else panels)
