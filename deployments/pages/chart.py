"""Where the marks of the versions' chart go, in percent, so that its text keeps its size on any screen."""

from dataclasses import dataclass

from stagetune.training.report.versions import VersionRow

_MOST_LABELS = 10
_MOST_VERSIONS = 60


@dataclass(frozen=True)
class Mark:
    row: VersionRow
    x: float
    y: float
    whisker: tuple[float, float] | None
    is_labelled: bool


@dataclass(frozen=True)
class Chart:
    is_skill: bool
    """If not, it shows the deciding metric itself."""

    marks: list[Mark]
    ticks: dict[str, float]
    zero: float | None


def chart_of(rows: list[VersionRow]) -> Chart | None:
    from matplotlib.ticker import MaxNLocator

    is_skill = any(row.skill is not None for row in rows)
    values = ((row, row.skill if is_skill else row.value) for row in reversed(rows[:_MOST_VERSIONS]))
    if not (points := [(row, value) for row, value in values if value is not None]):
        return None
    ends = [end for row, value in points for end in (value, *(row.skill_interval or ()))] + [0.0] * is_skill
    margin = 0.06 * ((max(ends) - min(ends)) or abs(ends[0]) or 0.1)
    low, high = min(ends) - margin, max(ends) + margin

    def y(value: float) -> float:
        return round(100 * (high - value) / (high - low), 2)

    every = -(-len(points) // _MOST_LABELS)
    marks = [
        Mark(
            row,
            x=round(100 * (place + 0.5) / len(points), 2),
            y=y(value),
            whisker=(y(row.skill_interval[0]), y(row.skill_interval[1])) if row.skill_interval else None,
            is_labelled=(len(points) - 1 - place) % every == 0,
        )
        for place, (row, value) in enumerate(points)
    ]
    ticks = [round(tick, 12) + 0.0 for tick in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)]
    labels = {f"{100 * tick:g}%" if is_skill else f"{tick:g}": y(tick) for tick in ticks if low <= tick <= high}
    return Chart(is_skill, marks, labels, y(0) if is_skill else None)
