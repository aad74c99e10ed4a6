"""The `predict` command: a line out for every line in."""

import csv
import io
import sys
from itertools import islice
from pathlib import Path

from stagetune.training.engine.world import resolve_device
from stagetune.training.files.output import check_format, protect_inputs, writing
from stagetune.training.files.packing import Readable, in_memory, plain_name
from stagetune.training.files.records import holds_records
from stagetune.training.files.spreadsheet import as_text
from stagetune.training.files.text import encoding_if_needed, open_text
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.pipeline.redaction import redact
from stagetune.training.pipeline.sources.listing import list_files
from stagetune.training.text.translation.data.delimited import TABLE_SUFFIXES, find_delimiter
from stagetune.training.text.translation.text import Pair, tidy
from stagetune.training.text.translation.translator import Translator

_CHUNK_LINES = 5000


def predict(model: Path, request: PredictRequest) -> None:
    check_format(request.output, [".csv"], "end the name in .csv for a table, or in .txt for plain lines")
    options = dict(request.options)
    device = resolve_device(options.pop("device", "auto"))
    if options.pop("greedy", False) and options.setdefault("beam", 1) != 1:
        raise InputError("--greedy is a beam of 1, and --beam says otherwise", fix="keep one of the two")
    file = _input(request)
    encoding = encoding_if_needed(file, request.data.get("encoding"))
    _refuse_a_table(file, encoding)
    translator = Translator(model, device)
    as_table = request.output is not None and request.output.suffix.lower() == ".csv"
    done = 0
    with open_text(file, encoding) as text, writing(request.output) as output:
        if as_table:
            output.write(b"\xef\xbb\xbfsource,translation\r\n")  # without the mark, Excel misreads UTF-8
        while lines := list(map(tidy, islice(text, _CHUNK_LINES))):
            pairs = list(zip(lines, translator.predict(lines, **options), strict=True))
            output.write((_csv(pairs) if as_table else "".join(f"{target}\n" for _, target in pairs)).encode())
            output.flush()
            done += len(lines)
            if len(lines) == _CHUNK_LINES:
                request.tell(f"{done:,} lines so far")
    if translator.cut_lines:
        request.tell(f"Long lines, or lines of several sentences, translated in pieces: {translator.cut_lines:,}.")
    if request.output:
        request.tell(f"Translated {done:,} lines into {request.output}")


def _input(request: PredictRequest) -> Readable:
    if request.input == "-":
        return in_memory("standard input", sys.stdin.buffer.read())
    first, *others = list_files(request.input)
    if others:
        raise InputError(f"this names {1 + len(others)} files", place=redact(request.input), fix="name one")
    protect_inputs(request.output, [first])
    return first


def _refuse_a_table(file: Readable, encoding: str | None) -> None:
    if holds_records(file) or plain_name(file.name).lower().endswith(TABLE_SUFFIXES) or find_delimiter(file, encoding):
        raise InputError(
            "this is a table, and predict translates whole lines",
            place=file.name,
            fix="give it plain text with one sentence a line, as in: cut -f1 pairs.tsv | stagetune predict MODEL -",
        )


def _csv(pairs: list[Pair]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(as_text, pair) for pair in pairs)
    return buffer.getvalue()
