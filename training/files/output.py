"""How every command writes outside the store: whole, or not at all."""

import codecs
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from stagetune.training.base.errors import InputError, StagetuneError, is_disk_full
from stagetune.training.base.filesystems import replacing
from stagetune.training.files.packing import ARCHIVES, COMPRESSED
from stagetune.training.files.records import JSON_LINES

_FORMATS = (".csv", ".tsv", ".json", ".parquet", ".xlsx", *JSON_LINES, *COMPRESSED, *ARCHIVES)


def check_format(output: Path | None, suffixes: Collection[str], fix: str, *, or_plain: bool = False) -> None:
    """`or_plain` also allows any name that promises no format, such as new.en."""
    if output and (suffix := output.suffix.lower()) not in suffixes and (suffix in _FORMATS or not or_plain):
        raise InputError(f"the output cannot be written as {suffix or 'a bare name'}", place=str(output), fix=fix)


@contextmanager
def writing(path: Path | None) -> Iterator[IO[bytes]]:
    """To standard output if there is no path. A file appears, or replaces the old one, whole or not at all.

    A .csv file gets a byte-order mark unless it is all ASCII, since Excel would misread it without one.
    """
    with _errors_named(path or "standard output"):
        if path is None:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # a pipe or a device
            with path.open("wb") as stream:
                yield stream
        else:
            with replacing(path.resolve()) as partial, partial.open("x+b") as stream:
                _inherit_mode(path, partial)
                yield stream
                stream.seek(0)
                if path.suffix.lower() == ".csv" and not all(map(bytes.isascii, stream)):
                    stream.seek(0)
                    content = stream.read().removeprefix(codecs.BOM_UTF8)
                    stream.seek(0)
                    stream.writelines((codecs.BOM_UTF8, content))


@contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes this name once the block has succeeded."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError("it already exists", place=str(path), fix="name a new or empty folder")
    with _errors_named(path), replacing(path.resolve()) as partial:
        partial.mkdir()
        yield partial


def _inherit_mode(target: Path, partial: Path) -> None:
    with suppress(FileNotFoundError):
        target.open("r+b").close()  # a rename would not ask whether the file is read-only
        with suppress(PermissionError):  # some network drives have no modes
            shutil.copymode(target, partial)


@contextmanager
def _errors_named(place: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        if is_disk_full(error):
            fix = "free some space there, or choose another place"
            raise StagetuneError("cannot be written: the disk is full", place=str(place), fix=fix) from None
        fix = "close any program that has it open, or choose another place"
        raise InputError(f"cannot be written: {error.strerror or error}", place=str(place), fix=fix) from None
