"""Where the text recipes' `predict` writes."""

import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from stagetune.training.files.packing import ARCHIVES, COMPRESSED
from stagetune.training.files.records import JSON_LINES
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.sources.source import SourceFile

_FORMATS = (".csv", ".tsv", ".json", ".parquet", ".xlsx", *JSON_LINES, *COMPRESSED, *ARCHIVES)


def check_format(output: Path | None, written: Collection[str], fix: str) -> None:
    """Refuses a name that promises another format than those that can be `written`."""
    if output and (suffix := output.suffix.lower()) in _FORMATS and suffix not in written:
        raise InputError(f"the output cannot be written as {suffix}", place=str(output), fix=fix)


def protect_inputs(output: Path | None, inputs: Iterable[SourceFile]) -> None:
    if output and output.resolve() in {Path(file.url).resolve() for file in inputs}:
        raise InputError("the output would replace an input", place=str(output), fix="choose another name for -o")


@contextmanager
def writing(path: Path | None) -> Iterator[IO[bytes]]:
    """To standard output if there is no path. An earlier file is replaced only once the block has succeeded."""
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
