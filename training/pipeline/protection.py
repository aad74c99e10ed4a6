"""Checks, before any work is done, that no output would replace an input, a model or part of a store."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from stagetune.training.base.errors import InputError
from stagetune.training.base.filesystems import is_url
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.card import CARD_FILE
from stagetune.training.sources.listing import list_files, would_list
from stagetune.training.store.layout import is_in_a_store

_WRITTEN_TO = {"runtime", "tracking", "deliver", "forecast"}  # any other section's paths are read


def protect_inputs(
    outputs: Iterable[Path | None],
    locations: Iterable[str | Path | None],
    is_earlier_output: Callable[[Path], bool] = lambda _: False,
    config: Config | None = None,
) -> None:
    """No output may replace another, a model's file, or a file at these locations or at any that the config reads.

    Name the config's own file among the `locations`. An earlier output that only lies in their folder may be replaced.
    """
    inputs = [str(location) for location in locations if location and location != "-"]
    inputs += [path for _, path in _paths_read(config)]
    taken = set()
    for output in filter(None, outputs):
        if output.is_dir():
            raise InputError("this is a folder", place=str(output), fix="name a file")
        if output.resolve() in taken:
            raise InputError("two outputs have this name", place=str(output), fix="choose another name for one")
        taken.add(output.resolve())
        protect_place(output, config)
        if not output.is_file():
            continue
        is_named = any(_is_same(output, location) for location in inputs)
        if is_named or (any(_holds(location, output) for location in inputs) and not is_earlier_output(output)):
            raise InputError("the output would replace an input", place=str(output), fix="choose another name")
        if _is_in_a_model(output.resolve()) and not is_earlier_output(output):
            raise InputError("the output would replace a model's file", place=str(output), fix="choose another folder")


def protect_place(output: Path, config: Config | None = None) -> None:
    """For a file or a folder, even a new one: it may not go among a store's files, or change a starting model."""
    real = output.resolve()
    if is_in_a_store(real):
        raise InputError("this place belongs to the store", place=str(output), fix="choose one outside it")
    for key, path in _paths_read(config):
        if key.endswith(".init") and real.is_relative_to(Path(path).resolve()):
            raise InputError(f"the output would change {key}", place=str(output), fix="choose another folder")


def protect_data(outputs: Collection[Path], data: object) -> None:
    """None of these files, even a new one, may lie where a run with this `data` section would take it for data."""
    for _, location in _paths_below("data", data):
        if taken := next((output for output in outputs if would_list(location, output)), None):
            cause = f"the next run would read this as data, since its config names {location}"
            raise InputError(cause, place=str(taken), fix="choose a place outside the data")


def _paths_read(config: Config | None) -> Iterator[tuple[str, str]]:
    return _paths_below("", config.model_dump(mode="json", exclude=_WRITTEN_TO) if config else None)


def _paths_below(key: str, value: object) -> Iterator[tuple[str, str]]:
    """By key. Validation has made every local path absolute, in a user's own recipe too."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _paths_below(f"{key}.{name}".removeprefix("."), item)
    elif isinstance(value, list):
        for item in value:
            yield from _paths_below(key, item)
    elif isinstance(value, str) and (path := Path(value.removeprefix("file://"))).is_absolute() and path.name:
        yield key, str(path)


def _holds(location: str, output: Path) -> bool:
    location = location.removeprefix("file://")
    if is_url(location):
        return False
    try:
        return any(_is_same(output, file.url) for file in list_files(location))
    except InputError:  # a config's data may be gone, or unreadable in part, and its model still be of use
        return output.resolve().is_relative_to(os.path.realpath(location))


def _is_same(output: Path, location: str) -> bool:
    path = os.path.expanduser(location.removeprefix("file://"))  # noqa: PTH111 (Path refuses some URLs and prompts)
    return os.path.isfile(path) and output.samefile(path)  # noqa: PTH113


def _is_in_a_model(file: Path) -> bool:
    if any((folder / CARD_FILE).is_file() for folder in file.parents[:2]):
        return True
    weights = (found for pattern in ("*.safetensors", "pytorch_model*.bin") for found in file.parent.glob(pattern))
    return file.with_name("config.json").is_file() and any(weights)
