"""`stagetune predict` for a grapher model."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.files.packing import Readable, in_memory
from stagetune.training.pipeline.files.records import JSON_LINES, holds_records, read_records
from stagetune.training.pipeline.files.text import open_text
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.pipeline.sources.listing import list_files

_CHUNK = 512


def _is_words(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


def _record_texts(record: object, place: str) -> Iterator[str | Sequence[str]]:
    """Only the text is taken from a record, never its labels."""
    fields: Mapping[str, Any] = record if isinstance(record, Mapping) else {"text": record}
    words = next((fields[key] for key in ("tokenized_text", "tokens") if _is_words(fields.get(key))), None)
    if isinstance(fields.get("text"), str):
        yield fields["text"]
    elif words is not None:
        yield words
    elif isinstance(fields.get("sentences"), list) and all(map(_is_words, fields["sentences"])):
        yield from fields["sentences"]
    else:
        fix = 'make each record a string, {"text": "..."}, or a record in one of the training formats'
        raise InputError("the record has no text", place=place, fix=fix)


def read_texts(file: Readable, encoding: str | None) -> Iterator[str | Sequence[str]]:
    """The records of a JSON or Parquet file, or else the lines of the file."""
    if holds_records(file):
        for place, record in read_records(file, encoding):
            yield from _record_texts(record, place)
    else:
        with open_text(file, encoding) as lines:
            yield from (line.removesuffix("\n") for line in lines)


def predict(model: Path, request: PredictRequest) -> None:
    files = (
        [in_memory("standard input", sys.stdin.buffer.read())] if request.input == "-" else list_files(request.input)
    )
    texts = iter([text for file in files for text in read_texts(file, request.data.get("encoding"))])

    from stagetune.training.recipes.grapher.predict.extractor import Extractor  # slow, so bad input is refused first

    extractor = Extractor(model, request.options.get("device", "auto"))
    types = {name: request.options.get(name) for name in ("entity_types", "relation_types")}
    if untrained := extractor.untrained(**types):
        request.tell(f"The model was not trained on {', '.join(untrained)}: it has only their names to go by.")
    lines: list[str] = []
    while chunk := list(islice(texts, _CHUNK)):
        lines += (json.dumps(result, ensure_ascii=False) for result in extractor.predict(chunk, **types))
    if request.output and request.output.suffix.lower() in JSON_LINES:
        content = "".join(f"{line}\n" for line in lines)
    else:
        content = "[" + ",\n ".join(lines) + "]\n"
    if request.output:
        request.output.write_bytes(content.encode())
    else:
        sys.stdout.buffer.write(content.encode())
