"""The `predict` command: a line out for every line in."""

import csv
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

from stagetune.training.engine.world import resolve_device
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.files.packing import Readable, in_memory, plain_name
from stagetune.training.pipeline.files.records import holds_records
from stagetune.training.pipeline.files.spreadsheet import as_text
from stagetune.training.pipeline.files.text import open_text
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.pipeline.redaction import redact
from stagetune.training.pipeline.sources.listing import list_files
from stagetune.training.recipes.translation.data.delimited import TABLE_SUFFIXES, find_delimiter
from stagetune.training.recipes.translation.text import Pair, tidy
from stagetune.training.recipes.translation.translator import Translator

_CHUNK_LINES = 5000


def predict(model: Path, request: PredictRequest) -> None:
    options, encoding = dict(request.options), request.data.get("encoding")
    device = resolve_device(options.pop("device", "auto"))
    if options.pop("greedy", False) and options.setdefault("beam", 1) != 1:
        raise InputError("--greedy is a beam of 1, and --beam says otherwise", fix="keep one of the two")
    file = _input(request, encoding)
    translator = Translator(model, device)
    as_table = request.output is not None and request.output.suffix.lower() == ".csv"
    done = 0
    with open_text(file, encoding) as text, _output(request.output) as output:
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
        request.tell(f"Lines over {translator.max_length} tokens, translated in pieces: {translator.cut_lines:,}.")
    if request.output:
        request.tell(f"Translated {done:,} lines into {request.output}")


def _input(request: PredictRequest, encoding: str | None) -> Readable:
    file: Readable
    if request.input == "-":
        file = in_memory("standard input", sys.stdin.buffer.read())
    else:
        first, *others = list_files(request.input)
        if others:
            raise InputError(f"this names {1 + len(others)} files", place=redact(request.input), fix="name one")
        if request.output and request.output.resolve() == Path(first.url).resolve():
            raise InputError("the output would replace the input", place=first.name, fix="choose another name for -o")
        file = first
    if holds_records(file) or plain_name(file.name).lower().endswith(TABLE_SUFFIXES) or find_delimiter(file, encoding):
        raise InputError(
            "this is a table, and predict translates whole lines",
            place=file.name,
            fix="give it plain text with one sentence a line, as in: cut -f1 pairs.tsv | stagetune predict MODEL -",
        )
    return file


@contextmanager
def _output(path: Path | None) -> Iterator[IO[bytes]]:
    """An earlier file is replaced only once every line is translated."""
    if path is None:
        yield sys.stdout.buffer
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()  # fail before the work, not after it
        with tempfile.TemporaryFile() as finished:
            yield finished
            finished.seek(0)
            with path.open("wb") as output:
                shutil.copyfileobj(finished, output)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", place=str(path), fix="choose another -o") from None


def _csv(pairs: list[Pair]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(as_text, pair) for pair in pairs)
    return buffer.getvalue()
