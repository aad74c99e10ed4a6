"""`stagetune predict` for a grapher model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stagetune.training.base.errors import InputError
from stagetune.training.files.output import check_format
from stagetune.training.files.packing import Readable, plain_name
from stagetune.training.files.records import JSON_LINES, holds_records, read_records
from stagetune.training.files.text import open_text
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.text.predict import as_json, input_files, write_results

if TYPE_CHECKING:
    from stagetune.training.text.grapher.extraction.extractor import Extractor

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
    if not holds_records(file):
        with open_text(file, encoding) as text:
            content = text.read()
        if not _JSON_START.match(content):  # standard input has no name to tell by
            yield from content.removesuffix("\n").split("\n") if content else ()
            return
    for place, record in read_records(file, encoding):
        yield from _record_texts(record, place)


def load(model: Path, device: str) -> "Extractor":
    from stagetune.training.text.grapher.extraction.extractor import Extractor  # slow, so bad input is refused first

    return Extractor(model, device)


def predict(model: Path, request: PredictRequest) -> None:
    check_format(request.output, [".json", *JSON_LINES], "end the name in .json or .jsonl", or_plain=True)
    texts = [text for file, encoding in input_files(request) for text in read_texts(file, encoding)]
    extractor = load(model, request.options.get("device", "auto"))
    types = {name: request.options.get(name) for name in ("entity_types", "relation_types")}
    if untrained := extractor.untrained(**types):
        request.tell(f"The model was not trained on {', '.join(untrained)}: it has only their names to go by.")
    chunks = (extractor.predict(texts[start : start + _CHUNK], **types) for start in range(0, len(texts), _CHUNK))
    write_results(request.output, chain.from_iterable(chunks), as_json)
