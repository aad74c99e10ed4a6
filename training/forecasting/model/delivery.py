"""Copies a run's tokenizer and predictor to folders outside the store, where other tools expect them."""

import shutil
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from pydantic import field_validator

from stagetune.training.base.errors import InputError, StagetuneError
from stagetune.training.base.filesystems import is_url
from stagetune.training.base.hashing import digest_file
from stagetune.training.config.schema import Config, Section
from stagetune.training.config.values import Location
from stagetune.training.files.output import writing
from stagetune.training.pipeline.protection import protect_place

_RECEIPT = ".stagetune-delivered"
"""Holds the digest of the weights that we put there. Hidden, so that it is no part of the model as an `init`."""

_WEIGHTS = "model.safetensors"


class Delivery(Section):
    """Folders outside the store that every run copies its models to."""

    tokenizer: Location | None = None
    predictor: Location | None = None
    skip_existing: bool = False  # leave a model that another tool put there, instead of moving it aside

    @field_validator("tokenizer", "predictor")
    @classmethod
    def _is_local(cls, folder: str | None) -> str | None:
        if folder and is_url(folder):
            raise ValueError("name a folder on this machine")
        return folder


def deliver(model: Path, wanted: Delivery, config: Config | None = None) -> list[str]:
    """Returns the folders that now hold this model's parts."""
    if wanted.tokenizer and wanted.predictor and Path(wanted.tokenizer).resolve() == Path(wanted.predictor).resolve():
        cause = "the tokenizer and the predictor would replace each other"
        raise InputError(cause, place="deliver", fix="give each a folder, and run it again: the models are kept")
    filled = []
    for part, folder in (("tokenizer", wanted.tokenizer), ("predictor", wanted.predictor)):
        if folder is None:
            continue
        is_there = holds_model(Path(folder)) and digest_file(Path(folder, _WEIGHTS)) == digest_file(
            model / part / _WEIGHTS
        )
        if not is_there and not (wanted.skip_existing and holds_foreign_model(Path(folder))):
            protect_place(Path(folder), config)
        try:
            if _copy(model / part, Path(folder), wanted.skip_existing):
                filled.append(folder)
        except (OSError, StagetuneError) as error:
            why = error.strerror if isinstance(error, OSError) else error.cause.removeprefix("cannot be written: ")
            raise StagetuneError(
                f"the {part} cannot be copied here: {why}",
                place=folder,
                fix="name a folder that you may write to, and run it again: the trained models are kept",
            ) from None
    return filled


def holds_model(folder: Path) -> bool:
    return (folder / "config.json").is_file() and (folder / _WEIGHTS).is_file()


def holds_foreign_model(folder: Path) -> bool:
    """Whether the folder has a model that did not come from here, and so may be the only copy."""
    receipt = folder / _RECEIPT
    return holds_model(folder) and not (receipt.is_file() and digest_file(folder / _WEIGHTS) in receipt.read_text())


def _copy(source: Path, folder: Path, skip_existing: bool) -> bool:
    digests = {file.name: digest_file(file) for file in sorted(source.iterdir())}
    present = {name: digest_file(folder / name) for name in digests if (folder / name).is_file()}
    if present == digests:
        return True
    if holds_foreign_model(folder) and skip_existing:
        return False
    if holds_foreign_model(folder) or (present and not (folder / _RECEIPT).is_file()):
        names = (f"{folder.name}.previous{f'-{number}' if number > 1 else ''}" for number in count(1))
        aside = next(path for name in names if not (path := folder.with_name(name)).exists())
        aside.mkdir()
        for name in present:
            (folder / name).rename(aside / name)
        present.clear()
    # Both digests, so that whichever weights a crash leaves here are known as ours.
    with writing(folder / _RECEIPT) as receipt:
        receipt.write(f"{digests[_WEIGHTS]}\n{present.get(_WEIGHTS, '')}".encode())
    with ExitStack() as stack:  # no file is replaced until all are written
        for name in digests:
            copy = stack.enter_context(writing(folder / name))
            with (source / name).open("rb") as original:
                shutil.copyfileobj(original, copy)
            copy.flush()
    return True
