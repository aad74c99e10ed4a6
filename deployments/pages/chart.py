"""The chart of a config's versions."""

from typing import Any

from stagetune.deployments.pages.overview import Overview
from stagetune.training.pipeline.panel import ACCENT, INK, MUTED, Panel, figure, png

_MOST_VERSIONS = 60


def versions_chart(overview: Overview) -> Panel | None:
    """Their skill where the recipe measures it, or else the metric that decides promotion."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    is_skill = any(row.skill is not None for row in overview.rows)
    values = ((row, row.skill if is_skill else row.value) for row in overview.rows[:_MOST_VERSIONS])
    if not (points := [(row, value) for row, value in values if value is not None]):
        return None
    kinds: dict[str, tuple[Any, dict[str, Any]]] = {
        "live": ([(row, value) for row, value in points if row.is_served], {"ms": 15, "alpha": 0.2, "color": ACCENT}),
        "passed the gate": ([(row, value) for row, value in points if row.passed], {"color": ACCENT}),
        "did not": ([(row, value) for row, value in points if not row.passed], {"color": MUTED, "mfc": "white"}),
    }
    with figure(height=2.2) as drawing:
        axes = drawing.subplots()
        for row, _ in points:
            if row.skill_interval:
                axes.vlines(row.version.number, *row.skill_interval, color=MUTED)
        for label, (own, style) in kinds.items():
            axes.plot([row.version.number for row, _ in own], [value for _, value in own], "o", label=label, **style)
        axes.set(xlabel="version", xlim=(points[-1][0].version.number - 0.5, points[0][0].version.number + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.margins(y=0.12)
        if is_skill:
            axes.axhline(0, color=INK, linestyle="--", linewidth=0.8)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        drawing.legend(loc="outside upper left", ncols=len(kinds), columnspacing=1, handletextpad=0.3)
        return Panel("The versions, oldest first", _caption(overview, is_skill), png=png(drawing))


def _caption(overview: Overview, is_skill: bool) -> str:
    if is_skill:
        shown = f"Skill over {overview.recipe.baseline_label}, with its 90% interval; higher is better."
    else:
        shown = f"{overview.metric.label}; {'higher' if overview.metric.higher_is_better else 'lower'} is better."
    return f"{shown} Each is on its own held-out data; the gate compares two versions on the same."
