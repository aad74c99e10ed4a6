"""The settings that a sweep tries: every combination of the values given, or a draw from them."""

import itertools
import json
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.config.overrides import lines_of, parse_overrides

Vary = str | Sequence[str] | Mapping[str, Sequence[Any]]
"""KEY=A,B texts, or lists of values by dotted key."""

MOST_TRIALS = 1000
_MOST_VALUES = 10_000  # for one key
_EXAMPLE = "as in predictor.learning_rate=1e-4,1e-3"
_RUNS_ON = re.compile(r"\n|(^|[\s;])[\w.]+\s*=")


def as_texts(vary: Vary) -> list[str]:
    if not isinstance(vary, Mapping):
        return [vary] if isinstance(vary, str) else list(vary)
    lists = {key: values if isinstance(values, list | tuple | range) else [values] for key, values in vary.items()}
    for key, own in lists.items():
        if len(own) > _MOST_VALUES:
            cause = f"that is {len(own):,} values, and the limit is {_MOST_VALUES:,}"
            raise InputError(cause, place=f"--vary {key}", fix="list fewer")
    return [f"{key}={','.join(json.dumps(value, default=str) for value in own)}" for key, own in lists.items()]


def trials_of(vary: Vary, count: int | None, seed: int) -> list[list[str]]:
    """Each trial's KEY=VALUE overrides. A larger `count` draws the same trials first, so none is wasted."""
    axes = _axes(as_texts(vary))
    size = math.prod(map(len, axes))
    if count is not None and count < 1:
        raise InputError(f"{count} is no number of trials", place="--trials", fix="give 1 or more")
    if min(size, count or size) > MOST_TRIALS:
        cause = f"that is {min(size, count or size):,} trials, and the limit is {MOST_TRIALS:,}"
        raise InputError(cause, place="--vary", fix="draw some of them with --trials N")
    if count is None or count >= size:
        return [list(trial) for trial in itertools.product(*axes)]
    chance = random.Random(seed)
    drawn: dict[tuple[str, ...], None] = {}
    while len(drawn) < count:
        drawn[tuple(map(chance.choice, axes))] = None
    return [list(trial) for trial in drawn]


def _axes(texts: Sequence[str]) -> list[list[str]]:
    axes: dict[str, list[str]] = {}
    for text in (line for given in texts for line in lines_of(given)):
        key, _, listed = (part.strip() for part in text.partition("="))
        values = list(_values(listed))
        if not key or not all(values):
            raise InputError("a key or a value is missing", place=text, fix=f"write KEY=A,B, {_EXAMPLE}")
        if odd := next((value for value in values if value[0] not in "[{'\"" and _RUNS_ON.search(value)), None):
            fix = "give each key a line or an item of its own, as KEY=A,B; quote a value that holds ="
            raise InputError(f"{odd!r} is more than one value", place=f"--vary {key}", fix=fix)
        axes[key] = list(dict.fromkeys([*axes.get(key, []), *(f"{key}={value}" for value in values)]))
        parse_overrides(axes[key])
    if not axes:
        raise InputError("there is nothing to vary", place="--vary", fix=f"name a key and its values, {_EXAMPLE}")
    return list(axes.values())


def _values(listed: str) -> Iterator[str]:
    """Commas inside brackets or quotes belong to a value, as in [32,90],[90]."""
    depth = start = 0
    for mark in re.finditer(r"""\"(?:\\.|[^"])*"|'[^']*'|[][{},]""", listed):
        depth += (mark[0] in ("[", "{")) - (mark[0] in ("]", "}"))
        if mark[0] == "," and not depth:
            yield listed[start : mark.start()].strip()
            start = mark.end()
    yield listed[start:].strip()
