"""Tests of a value at risk against the losses that came: how often it was broken, and whether in runs."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.scoring.portfolio import CONTENDERS, line_column
from stagetune.training.pipeline.panel import (
    ACCENT,
    INK,
    MUTED,
    SECOND,
    Panel,
    Table,
    figure,
    in_percent,
    over_time,
    png,
)
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import Blocks, compare_losses
from stagetune.training.pipeline.wording import phrase

_DOUBT = 0.05
_REACH = 5  # sessions: a wild day is remembered for some


class Breaches(BaseModel):
    breaches: int
    rate: float
    pinball: float

    coverage_p: float
    """The exact binomial test of their number, two-sided."""

    clustering_p: float
    """Fisher's exact test of whether a breach is likelier right after one."""

    @classmethod
    def of(cls, losses: Floats, line: Floats, level: float) -> Self:
        broken = losses > line
        count, chances = int(broken.sum()), _binomial(len(losses), 1 - level)
        return cls(
            breaches=count,
            rate=count / len(losses),
            pinball=float(_pinball(losses, line, level).mean()),
            coverage_p=min(1, 2 * chances[: count + 1].sum(), 2 * chances[count:].sum()),
            clustering_p=_clustering(broken),
        )


class Line(BaseModel):
    """The value at risk at one level."""

    level: float

    expected: tuple[int, int]
    """The numbers of breaches that pass the test."""

    model: Breaches
    historical: Breaches
    versus: Comparison

    @classmethod
    def of(cls, record: pd.DataFrame, level: float) -> Self:
        losses = record["loss"].to_numpy()
        ours, theirs = (record[line_column(contender, level)].to_numpy() for contender in CONTENDERS)
        low, high = np.searchsorted(_binomial(len(losses), 1 - level).cumsum(), [_DOUBT / 2, 1 - _DOUBT / 2])
        pinballs = _pinball(losses, ours, level), _pinball(losses, theirs, level)
        return cls(
            level=level,
            expected=(low, high),
            model=Breaches.of(losses, ours, level),
            historical=Breaches.of(losses, theirs, level),
            versus=compare_losses(*pinballs, Blocks(np.arange(len(losses)), _REACH), "Pinball loss"),
        )

    @property
    def name(self) -> str:
        return f"{100 * self.level:g}%"


class Record(BaseModel):
    """A replay's result. The first line is the one that was asked for."""

    days: int
    breaches: int
    lines: list[Line]

    @classmethod
    def of(cls, table: pd.DataFrame, levels: Sequence[float]) -> Self:
        """From `Replay.table`."""
        lines = [Line.of(table, level) for level in levels]
        return cls(days=len(table), breaches=lines[0].model.breaches, lines=lines)

    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"lines": {"__all__": {"versus": {"headline"}}}})

    def verdict(self, opening: str) -> Comparison:
        """Its colour is that of the comparison with historical simulation, unless the breaches fail a test."""
        line = self.lines[0]
        (low, high), count = line.expected, line.model.breaches
        faults = {"too often": count > high, "too seldom": count < low, "in runs": line.model.clustering_p < _DOUBT}
        failed = [fault for fault, applies in faults.items() if applies]
        outcome = f"broke {' and '.join(failed)}" if failed else "held"
        headline = f"{opening} {line.name} value at risk {outcome}."
        detail = (
            f"It was broken in {count:,} of {self.days:,} steps, where chance allows {low:,} to {high:,}. "
            f"It {phrase(line.versus)} historical simulation, which was broken in {line.historical.breaches:,}. "
            f"{line.versus.detail}"
        )
        objections = ["its breaches"] if failed else []
        return line.versus.model_copy(update={"headline": headline, "detail": detail, "objections": objections})

    def panel(self, title: str, table: pd.DataFrame) -> Panel:
        rows = [
            [
                f"{label}, {line.name}",
                f"{own.breaches:,} ({own.rate:.1%})",
                f"{line.expected[0]:,} to {line.expected[1]:,}",
                f"{own.coverage_p:.3f}",
                f"{own.clustering_p:.3f}",
                f"{own.pinball:.4g}",
            ]
            for line in self.lines
            for label, own in zip(CONTENDERS.values(), (line.model, line.historical), strict=True)
        ]
        header = ["Value at risk", "Breaches", "Chance allows", "p, number", "p, clustering", "Pinball loss"]
        text = f"One step ahead, at {self.days:,} times. A p under {_DOUBT} fails its test."
        return Panel(title, text, Table(header, rows), _draw(table, self.lines[0]), meanings={}, gist=True)


def _pinball(losses: Floats, line: Floats, level: float) -> Floats:
    return np.maximum(level * (losses - line), (1 - level) * (line - losses))


def _log_ways(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def _binomial(count: int, chance: float) -> Floats:
    """The chance of each number of breaches, from none."""
    hits = np.arange(count + 1)
    ways = np.array([_log_ways(count, each) for each in range(count + 1)])
    chances: Floats = np.exp(ways + hits * math.log(chance) + (count - hits) * math.log1p(-chance))
    return chances


def _clustering(broken: NDArray[np.bool_]) -> float:
    pairs, firsts, seconds = len(broken) - 1, int(broken[:-1].sum()), int(broken[1:].sum())
    as_many = range(int((broken[:-1] & broken[1:]).sum()), min(firsts, seconds) + 1)
    ways = (_log_ways(firsts, both) + _log_ways(pairs - firsts, seconds - both) for both in as_many)
    return min(1, sum(math.exp(each - _log_ways(pairs, seconds)) for each in ways))


def _draw(table: pd.DataFrame, line: Line) -> list[bytes]:
    times, losses = table["timestamp"], table["loss"]
    lines = [table[line_column(contender, line.level)] for contender in CONTENDERS]
    contenders = list(zip(map(str.lower, CONTENDERS.values()), lines, (ACCENT, INK), strict=True))
    width, is_broken = 1 if len(table) < 1000 else 0.3, losses > lines[0]
    with figure() as first, figure() as second:
        returns, counts = first.subplots(), second.subplots()
        returns.plot(times, -losses, ".", color=MUTED, markersize=3 * width)
        counts.plot(times, (1 - line.level) * np.arange(1, len(times) + 1), "--", color=MUTED, label="expected")
        for label, own, colour in contenders:
            returns.plot(times, -own, color=colour, linewidth=width)
            counts.plot(times, (losses > own).cumsum(), color=colour, drawstyle="steps-post", label=label)
        returns.plot(times[is_broken], -losses[is_broken], ".", color=SECOND, markersize=2 + 4 * width)
        in_percent(returns)
        over_time(returns, f"Returns, the {line.name} line and its breaches")
        over_time(counts, "Breaches so far")
        counts.legend(loc="upper left")
        return [png(first), png(second)]
