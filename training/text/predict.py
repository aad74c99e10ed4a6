"""The input and output of the text recipes' `predict`."""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from stagetune.training.files.output import writing
from stagetune.training.files.packing import Readable, in_memory
from stagetune.training.files.records import JSON_LINES
from stagetune.training.files.spreadsheet import as_text
from stagetune.training.files.text import encoding_if_needed
from stagetune.training.pipeline.protection import protect_inputs
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.sources.listing import list_files

Results = Iterable[Mapping[str, Any]]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a terminal would obey them


def input_files(request: PredictRequest) -> list[tuple[Readable, str | None]]:
    """Each with its encoding."""
    protect_inputs([request.output], [request.input])
    piped = request.input == "-"
    files = [in_memory("standard input", sys.stdin.buffer.read())] if piped else list_files(request.input)
    return [(file, encoding_if_needed(file, request.data.get("encoding"))) for file in files]


def as_json(results: Results) -> Iterator[str]:
    yield "["
    for number, result in enumerate(results):
        yield (",\n " if number else "") + json.dumps(result, ensure_ascii=False)
    yield "]\n"


def write_results(
    path: Path | None, results: Results, default: Callable[[Results], Iterable[str]], columns: Sequence[str] = ()
) -> None:
    """In the format that the name promises, or else as `default` gives them. `columns` are those of a table."""
    suffix = path.suffix.lower() if path else ""
    texts: Iterable[str]
    if suffix == ".csv":
        texts = map(_csv_row, chain([columns], ([result[name] for name in columns] for result in results)))
    elif suffix in JSON_LINES:
        texts = (json.dumps(result, ensure_ascii=False) + "\n" for result in results)
    else:
        texts = as_json(results) if suffix == ".json" else default(results)
    with writing(path) as output:
        for text in texts:
            output.write((_CONTROL.sub("\ufffd", text) if output.isatty() else text).encode())
            output.flush()


def _csv_row(cells: Iterable[str]) -> str:
    row = io.StringIO()
    csv.writer(row).writerow(map(as_text, cells))
    return row.getvalue()
