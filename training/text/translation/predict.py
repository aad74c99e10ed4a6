"""The `predict` command: a line out for every line in."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from stagetune.training.base.errors import InputError
from stagetune.training.engine.world import resolve_device
from stagetune.training.files.delimited import TABLE_SUFFIXES, find_delimiter
from stagetune.training.files.output import check_format
from stagetune.training.files.packing import Readable, plain_name
from stagetune.training.files.records import holds_records
from stagetune.training.files.text import open_text
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.text.predict import Results, input_files, write_results
from stagetune.training.text.translation.text import tidy
from stagetune.training.text.translation.translator import Translator

_CHUNK_LINES = 5000


def load(model: Path, device: str) -> Translator:
    return Translator(model, resolve_device(device))


def predict(model: Path, request: PredictRequest) -> None:
    fix = "end the name in .csv for a table, or in .txt for plain lines"
    check_format(request.output, [".csv"], fix, or_plain=True)
    options = dict(request.options)
    device = resolve_device(options.pop("device", "auto"))
    if options.pop("greedy", False) and options.setdefault("beam", 1) != 1:
        raise InputError("--greedy is a beam of 1, and --beam says otherwise", fix="keep one of the two")
    (file, encoding), *others = input_files(request)
    if others:
        raise InputError(f"this names {1 + len(others)} files", place=request.input, fix="name one")
    _refuse_a_table(file, encoding)
    translator = Translator(model, device)
    done = 0

    def translated() -> Results:
        nonlocal done
        with open_text(file, encoding) as text:
            while lines := list(map(tidy, islice(text, _CHUNK_LINES))):
                for source, translation in zip(lines, translator.predict(lines, **options), strict=True):
                    yield {"source": source, "translation": translation}
                done += len(lines)
                if len(lines) == _CHUNK_LINES:
                    request.tell(f"{done:,} lines so far")

    write_results(request.output, translated(), _as_lines, ["source", "translation"])
    if translator.cut_lines:
        request.tell(f"Long lines, or lines of several sentences, translated in pieces: {translator.cut_lines:,}.")
    if request.output:
        request.tell(f"Translated {done:,} lines into {request.output}")


def _refuse_a_table(file: Readable, encoding: str | None) -> None:
    if holds_records(file) or plain_name(file.name).lower().endswith(TABLE_SUFFIXES) or find_delimiter(file, encoding):
        raise InputError(
            "this is a table, and predict translates whole lines",
            place=file.name,
            fix="give it plain text with one sentence a line, as in: cut -f1 pairs.tsv | stagetune predict MODEL -",
        )


def _as_lines(results: Results) -> Iterator[str]:
    return (f"{result['translation']}\n" for result in results)
