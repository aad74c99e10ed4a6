"""Refuses a signal that has seen bars after its origin, as when its rows are labelled one bar early.

What the returns up to the origin explain is taken out first, of the signal and of what followed. So momentum, reversal
and the bounce between bid and ask are no evidence, and a slow signal shows the one bar that it should not have.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Floats, Rows, Series
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.pipeline.significance import FEWEST_BLOCKS

TOO_GOOD = 0.3
"""As a correlation with coming returns. Good models have about 0.05."""

_NOT_LUCK = 4.5  # standard errors
_STILL_TOO_GOOD = 0.25  # two standard errors lower
_BARS = 32  # on each side of an origin
_ROWS_A_LAG = 10
_MANY_ROWS, _MOST_ROWS = 100, 30_000
_LARGEST = 5  # times the usual size, so that no crash decides
_ROUNDING = 1e-6


def refuse_foresight(scores: pd.DataFrame, bars: Bars) -> None:
    """`scores` has a `score` for each `symbol` and `origin`, in order of origin. Each origin is one of its bars."""
    if not (parts := list(_samples(scores, bars))):
        return
    dates, signals, past, coming = map(np.concatenate, zip(*parts, strict=True))
    signals[:, 0] = _scaled(signals[:, 0] - signals[:, 0].mean())
    known = np.column_stack([np.ones(len(past)), past[:, : len(past) // _ROWS_A_LAG]])
    signals, coming = _unexplained(signals, known), _unexplained(coming, known)
    # Symbols move together, so the evidence is counted in dates.
    by_date = np.stack([pd.DataFrame(own[:, None] * coming).groupby(dates).sum().to_numpy() for own in signals.T])
    correlations, errors = by_date.sum(axis=1), np.linalg.norm(by_date, axis=1)
    sizes = np.abs(correlations)
    if len(dates) >= _MANY_ROWS and by_date.shape[1] >= FEWEST_BLOCKS:  # then what the signal explains is no noise
        errors *= np.sqrt((1 - sizes**2).clip(0))
    is_evident = (sizes > np.maximum(TOO_GOOD, _NOT_LUCK * errors)) & (sizes - 2 * errors > _STILL_TOO_GOOD)
    if is_evident.any():
        form, outcome = np.unravel_index(np.argmax(sizes * is_evident), sizes.shape)
        raise _refusal(correlations[form, outcome], int(outcome) + 1)


def _samples(scores: pd.DataFrame, bars: Bars) -> Iterator[tuple[Times, Floats, Floats, Floats]]:
    """For each symbol: origins, the signal and its change, the returns up to each origin, and those after it."""
    origins, values = scores["origin"].to_numpy("M8[us]"), scores["score"].to_numpy(np.float64)
    is_drawn = np.random.default_rng(0).random(len(scores)) < _MOST_ROWS / len(scores)
    for series, own in bars.rows_of(scores):
        own = own[np.isfinite(values[own])]
        if (kept := is_drawn[own]).any():
            signals = np.column_stack([values[own], _scaled(np.diff(values[own], prepend=values[own[0]]))])
            rows = series.rows_at(origins[own])
            yield origins[own[kept]], signals[kept], *_returns(series, rows[kept], np.append(rows[1:], rows[-1])[kept])


def _returns(series: Series, rows: Rows, next_origins: Rows) -> tuple[Floats, Floats]:
    """Of the bars back from each origin; and of those after it, and last up to the next origin.

    These start at the next open, since an honest signal may know of the gap, and cannot trade on it.
    """
    opens, closes = (np.log(np.where(prices > 0, prices, np.nan)) for prices in (series.open, series.close))
    padded, steps = np.pad(_scaled(np.diff(closes, prepend=np.nan)), _BARS), np.arange(_BARS)
    past, coming = padded[rows[:, None] + _BARS - steps], padded[rows[:, None] + _BARS + 1 + steps]
    entries = np.append(opens, np.nan)[rows + 1]
    coming[:, 0] = _scaled(series.closes_at(rows + 1) / np.exp(entries) - 1)
    held = np.where(next_origins > rows, closes[next_origins] - entries, np.nan)
    return past, np.column_stack([coming, _scaled(held) * (np.median(next_origins - rows) > 1)])


def _scaled(values: Floats) -> Floats:
    """Not centred, since a symbol's mean holds its later values. An unknown one is 0."""
    values = np.nan_to_num(values)
    scaled: Floats = (values / (np.sqrt(np.mean(values**2)) or 1)).clip(-_LARGEST, _LARGEST)
    return scaled


def _unexplained(columns: Floats, known: Floats) -> Floats:
    """Each with a length of 1, or 0 if nothing is left of it."""
    left = columns - known @ np.linalg.lstsq(known, columns)[0]
    lengths = np.linalg.norm(left, axis=0)
    units: Floats = left / np.where(lengths > _ROUNDING * np.linalg.norm(columns, axis=0), lengths, np.inf)
    return units


def _refusal(correlation: float, ahead: int) -> InputError:
    if ahead > _BARS:
        outcome, shift = "the return up to the next origin", "one row of its symbol"
    else:
        outcome, shift = f"the return {counted(ahead, 'bar')} after its origin", counted(ahead, "bar")
    return InputError(
        f"the signal has seen the future: beyond what earlier returns explain, it has a correlation of "
        f"{correlation:.2f} with {outcome}. Most likely each origin is {shift} early",
        place="forecasts",
        fix=f"move each origin {shift} later, to the last bar that its signal saw; if the signal truly was known by "
        "then, add --trust-signal (trust_signal=True in Python)",
    )
