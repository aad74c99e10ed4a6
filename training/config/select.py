"""The part of a config that a stage reads.

A stage is handed only the keys it declares, and the same keys make its cache key. So a stage cannot depend on a
setting that its key ignores: reading one raises AttributeError.

A selection lists dotted keys. A section stands for all its keys, and "!key" takes one out again.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

Model = TypeVar("Model", bound=BaseModel)


def is_selected(key: str, reads: Sequence[str]) -> bool:
    def covers(entry: str) -> bool:
        return key == entry or key.startswith(f"{entry}.")

    return any(covers(entry) for entry in reads) and not any(covers(entry[1:]) for entry in reads if entry[0] == "!")


def _fields(section: BaseModel, prefix: str) -> Iterator[tuple[str, str, object]]:
    for attribute, field in type(section).model_fields.items():
        if not field.exclude:
            yield attribute, prefix + (field.alias or attribute), getattr(section, attribute)


def flatten(section: BaseModel, prefix: str = "") -> dict[str, Any]:
    """Every setting by its dotted key, as JSON values."""
    dumped = section.model_dump(mode="json")
    flat: dict[str, Any] = {}
    for _, key, value in _fields(section, prefix):
        flat |= flatten(value, f"{key}.") if isinstance(value, BaseModel) else {key: dumped[key.removeprefix(prefix)]}
    return flat


def select(config: BaseModel, reads: Sequence[str]) -> dict[str, Any]:
    """The selected settings. Unset ones are left out, so that a new optional key does not change old cache keys."""
    return {key: value for key, value in flatten(config).items() if value is not None and is_selected(key, reads)}


def restrict(section: Model, reads: Sequence[str], prefix: str = "") -> Model:
    """A copy that has only the selected settings."""
    copy = section.model_copy()
    for attribute, key, value in _fields(section, prefix):
        if isinstance(value, BaseModel):
            copy.__dict__[attribute] = restrict(value, reads, f"{key}.")
        elif not is_selected(key, reads):
            del copy.__dict__[attribute]
    return copy
