"""The recipe's part of the report."""

import json

from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.parts import Findings, Finished
from stagetune.training.pipeline.stage import VALIDATE
from stagetune.training.text.translation.config import TranslationConfig

TRANSLATIONS_FILE = "translations.jsonl"
_SAMPLES = 12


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
