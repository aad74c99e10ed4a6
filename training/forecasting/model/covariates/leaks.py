"""Finds a column that gives away what follows.

An honest column may say much about how large a move will be, and next to nothing about which way it goes. So it is a
leak if it tracks the direction of later returns, or if it is, step for step, the very size of a later bar.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stagetune.training.forecasting.data.columns import Column, are_labels
from stagetune.training.forecasting.data.histories import evenly
from stagetune.training.forecasting.data.series import Floats, Rows, Series
from stagetune.training.forecasting.model.targets import RANGE_TARGET

GIVES_DIRECTION, HINTS_DIRECTION, GIVES_SIZE = 0.5, 0.25, 0.97
"""Rank correlations."""

_MOST_SERIES, _MOST_BARS, _MOST_STEPS = 8, 4000, 30
_FEWEST = 30
_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Leak:
    outcome: str
    correlation: float

    is_certain: bool
    """If not, it is only too good to take on trust."""


def find_leak(name: str, is_known: bool, series: Sequence[Series], horizon: int) -> Leak | None:
    having = [own for own in series if name in own.covariates and len(own) > _FEWEST and own.close.min() > 0]
    found: dict[tuple[str, bool, int], list[tuple[float, int]]] = {}
    for own in (having[place] for place in evenly(len(having), _MOST_SERIES)):
        column = own.covariates[name]
        for kind, correlation, count in _correlations(column, is_known, own, min(horizon, _MOST_STEPS)):
            found.setdefault(kind, []).append((correlation, count))

    leaks, by_themselves = [], _own_skill(having)
    for (outcome, is_direction, _), each in found.items():
        correlations, counts = np.array(each).T
        correlation = abs(float(np.average(correlations, weights=counts)))
        # Symbols move together, so more of them are not counted as more evidence.
        least = np.tanh(np.arctanh(min(correlation, 0.9999)) - _STANDARD_ERRORS / np.sqrt(counts.max() - 3))
        if is_direction and least > HINTS_DIRECTION + by_themselves:
            leaks.append(Leak(outcome, correlation, correlation > GIVES_DIRECTION + by_themselves / 2))
        elif not is_direction and correlation > GIVES_SIZE and least > GIVES_SIZE - 0.1:
            leaks.append(Leak(outcome, correlation, True))
    return max(leaks, key=lambda leak: (leak.is_certain, round(leak.correlation, 2)), default=None)


def _own_skill(series: Sequence[Series]) -> float:
    """How well a return follows from the one before, as where prices are stale or bounce between bid and ask."""
    returns = [np.diff(np.log(series[place].close[-_MOST_BARS:])) for place in evenly(len(series), _MOST_SERIES)]
    return abs(float(np.mean([_ranked(own[1:]) @ _ranked(own[:-1]) for own in returns] or 0)))


def _correlations(
    column: Column, is_known: bool, series: Series, steps: int
) -> Iterator[tuple[tuple[str, bool, int], float, int]]:
    """At the bars at which its value is new: with each outcome, whether that is a direction, and the form of both."""
    counts = column.counts(series.times)
    if not len(column.values) or len(rows := np.flatnonzero(np.diff(counts, prepend=counts[0]))[1:]) < _FEWEST:
        return
    changes = rows[column.values[counts[rows] - 1] != column.values[counts[rows - 1] - 1]]
    if 5 * len(changes) < len(rows) and len(changes) >= _FEWEST:  # such as a day's value, repeated in each of its bars
        rows = changes
    rows = rows[rows < len(series) - steps][-_MOST_BARS:]
    if len(rows) < _FEWEST:
        return
    values = column.values[counts[rows] - 1]
    if are_labels(values).any():  # "up" and "down"
        values = (values == pd.Series(values).mode()[0]).astype(np.float64)
    level, *moves = (_ranked(each) for each in (values[1:], *_changes(values)))
    # A known value is read before its own bar, and a past one after it.
    first = rows[0] - 1
    for outcome, is_direction, followed in _outcomes(series[first:], rows - first - is_known, steps):
        if is_direction:
            ranks = _ranked(followed[1:])
            pairs = [(own, ranks) for own in (level, *moves)]
        else:
            pairs = list(zip(moves, map(_ranked, _changes(followed)), strict=True))
        for form, (ours, theirs) in enumerate(pairs):
            yield (outcome, is_direction, form), float(ours @ theirs), len(ours)


def _outcomes(series: Series, origins: Rows, steps: int) -> Iterator[tuple[str, bool, Floats]]:
    logs = np.log(series.close)
    returns = np.diff(logs, prepend=logs[0])
    squares = np.square(returns).cumsum()
    sizes = {
        "size of the return": np.abs(returns),
        "range": RANGE_TARGET.values(series),
        "high less the low": series.high - series.low,
        "volume": series.volume,
    }
    for step in range(1, steps + 1):
        ends, bar = origins + step, "the next bar" if step == 1 else f"the bar {step} ahead"
        yield f"the return of {bar}", True, returns[ends]
        yield from ((f"the {name} of {bar}", False, values[ends]) for name, values in sizes.items())
        if step > 1:
            yield f"the return over the next {step} bars", True, logs[ends] - logs[origins]
            yield f"the volatility of the next {step} bars", False, np.sqrt(squares[ends] - squares[origins])
    yield "the return up to its next value", True, np.diff(logs[origins], append=logs[origins[-1]])


def _changes(values: Floats) -> tuple[Floats, Floats]:
    """Steps and not levels, since two things that only drift alike give nothing away. Plain, and relative."""
    steps = np.diff(values)
    return steps, steps / np.maximum(np.abs(values[1:]) + np.abs(values[:-1]), 1e-300)


def _ranked(values: Floats) -> Floats:
    """So that the product of two is their rank correlation."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - (counts - 1) / 2)[places] - (len(values) + 1) / 2
    scaled: Floats = ranks / max(float(np.linalg.norm(ranks)), 1e-12)
    return scaled
