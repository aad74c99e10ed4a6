"""Where `predict` writes, for every recipe: the checks before any work is done, and the writer."""

import codecs
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from stagetune.training.files.packing import ARCHIVES, COMPRESSED
from stagetune.training.files.records import JSON_LINES
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.sources.listing import list_files

_FORMATS = (".csv", ".tsv", ".json", ".parquet", ".xlsx", *JSON_LINES, *COMPRESSED, *ARCHIVES)


def check_format(output: Path | None, suffixes: Collection[str], fix: str, *, or_plain: bool = False) -> None:
    """`or_plain` also allows any name that promises no format, such as new.en."""
    if output and (suffix := output.suffix.lower()) not in suffixes and (suffix in _FORMATS or not or_plain):
        raise InputError(f"the output cannot be written as {suffix or 'a bare name'}", place=str(output), fix=fix)


def protect_inputs(
    outputs: Iterable[Path | None],
    locations: Iterable[str | Path | None],
    is_earlier_output: Callable[[Path], bool] = lambda _: False,
) -> None:
    """No output may replace another, or a file at these locations, unless it is an earlier output in their folder."""
    inputs = [str(location) for location in locations if location and location != "-"]
    taken = set()
    for output in filter(None, outputs):
        if output.is_dir():
            raise InputError("this is a folder", place=str(output), fix="name a file")
        if output.resolve() in taken:
            raise InputError("two outputs have this name", place=str(output), fix="choose another name for one")
        taken.add(output.resolve())
        for location in inputs if output.is_file() else ():
            is_read = any(_is_same(output, file.url) for file in list_files(location))
            if is_read and (_is_same(output, location) or not is_earlier_output(output)):
                raise InputError("the output would replace an input", place=str(output), fix="choose another name")


def _is_same(output: Path, location: str) -> bool:
    path = Path(location.removeprefix("file://")).expanduser()
    return os.path.isfile(path) and output.samefile(path)  # noqa: PTH113 (a URL can be too long for Path)


@contextmanager
def writing(path: Path | None) -> Iterator[IO[bytes]]:
    """To standard output if there is no path. A file is made or replaced only once the block has succeeded.

    A .csv file gets a byte-order mark unless it is all ASCII, since Excel would misread it without one.
    """
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        _try_to_open(path)
        with tempfile.TemporaryFile() as finished:
            yield finished
            finished.seek(0)
            marked = path.suffix.lower() == ".csv" and not all(map(bytes.isascii, finished))
            finished.seek(0)
            with path.open("wb") as output:
                output.write(codecs.BOM_UTF8 if marked else b"")
                shutil.copyfileobj(finished, output)
    except OSError as error:
        fix = "close any program that has it open, or choose another place"
        raise InputError(f"cannot be written: {error.strerror}", place=str(path), fix=fix) from None


def _try_to_open(path: Path) -> None:
    """So as to fail before the work, and not after it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_new = not path.exists()
    path.open("ab").close()
    if is_new:
        path.resolve().unlink()
