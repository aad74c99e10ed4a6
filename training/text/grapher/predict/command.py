"""`stagetune predict` for a grapher model."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from stagetune.training.files.output import check_format, protect_inputs, writing
from stagetune.training.files.packing import Readable, in_memory, plain_name
from stagetune.training.files.records import JSON_LINES, holds_records, read_records
from stagetune.training.files.text import encoding_if_needed, open_text
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.pipeline.sources.listing import list_files

_CHUNK = 512
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"\w+"\s*:|\s*\[\s*"')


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
    if plain_name(file.name).lower().endswith((".csv", ".tsv")):
        fix = 'give it plain text with one text a line, or JSON records such as {"text": "..."}'
        raise InputError("this is a table, and predict reads whole lines", place=file.name, fix=fix)
    encoding = encoding_if_needed(file, encoding)
    if not holds_records(file):
        with open_text(file, encoding) as text:
            content = text.read()
        if not _JSON_START.match(content):  # standard input has no name to tell by
            yield from content.removesuffix("\n").split("\n") if content else ()
            return
    for place, record in read_records(file, encoding):
        yield from _record_texts(record, place)


def _inputs(request: PredictRequest) -> Sequence[Readable]:
    if request.input == "-":
        return [in_memory("standard input", sys.stdin.buffer.read())]
    files = list_files(request.input)
    protect_inputs(request.output, files)
    return files


def predict(model: Path, request: PredictRequest) -> None:
    check_format(request.output, [".json", *JSON_LINES], "end the name in .json or .jsonl")
    texts = iter([text for file in _inputs(request) for text in read_texts(file, request.data.get("encoding"))])

    from stagetune.training.text.grapher.predict.extractor import Extractor  # slow, so bad input is refused first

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
    with writing(request.output) as output:
        output.write(content.encode())
