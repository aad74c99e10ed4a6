"""A scorecard's groups, as tables and plots."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stagetune.training.forecasting.model.targets import CLOSE_TARGET, Target
from stagetune.training.forecasting.scoring.scorecard import Tally
from stagetune.training.pipeline.panel import ACCENT, INK, MUTED, SECOND, Panel, Table, figure, png
from stagetune.training.pipeline.wording import INTERVAL

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WORST = 5
BREACH_LABELS = {"below_01": "Below 1%", "below_05": "Below 5%", "above_95": "Above 95%", "above_99": "Above 99%"}


def baseline_label(target: Target, baseline: str) -> str:
    return target.naive_label if baseline == "baseline" else target.statistical_label


def titled(target: Target, title: str) -> str:
    """The close goes without saying."""
    return title if target is CLOSE_TARGET else f"{title}: {target.name}"


def skill_panels(card: Tally) -> list[Panel]:
    about = f"Skill is the share of a baseline's loss that the forecast saves, with its {INTERVAL}."
    panels = [Panel(titled(card.target, "By step"), about, png=draw_groups(card, card.by("step"), "bars ahead"))]
    if "volatility" in card.groupings:
        about = "Each symbol's forecasts in thirds, by the volatility of the lookback at their origins."
        regimes = group_table(card, card.by("volatility"))
        panels.append(Panel(titled(card.target, "By volatility regime"), about, regimes, meanings={}))
    if "symbol" in card.groupings and len(symbols := card.by("symbol")) > 1:
        text = (
            f"The least skill, and the most breaches of one side, among {len(symbols):,} symbols. "
            "Some look bad by chance, the more so the fewer forecasts they have."
        )
        panels.append(
            Panel(titled(card.target, "The worst symbols"), text, group_table(card, _worst(symbols)), meanings={})
        )
    return panels


def _worst(symbols: pd.DataFrame) -> pd.DataFrame:
    evidence = np.sqrt(symbols["forecasts"])  # or those with the fewest forecasts would fill the table
    breaches = (symbols.filter(["below_05", "above_95"]).max(axis=1) - 0.05) * evidence
    chosen = (symbols["skill"] * evidence).nsmallest(_WORST).index.union(breaches.dropna().nlargest(_WORST).index)
    return symbols.loc[chosen].sort_values("skill")


def group_table(card: Tally, groups: pd.DataFrame) -> Table:
    """From `card.by`."""
    key = groups.columns[0]
    columns = {key.capitalize(): groups[key].map(str), "Forecasts": groups["forecasts"].map("{:,}".format)}
    estimates = {
        name: (f"{'Skill over' if name == 'skill' else 'Over'} {baseline_label(card.target, baseline)}", "+.1%")
        for baseline, name in card.skills.items()
    }
    for name, (heading, style) in (estimates | {"rank_ic": ("Rank IC", "+.2f")}).items():
        if name in groups and groups[name].fillna(0).any():
            ends = groups.reindex(columns=[name, f"{name}_low", f"{name}_high"]).to_numpy()
            columns[heading] = [_with_interval(value, low, high, style) for value, low, high in ends]
    columns |= {label: groups[name].map("{:.1%}".format) for name, label in BREACH_LABELS.items() if name in groups}
    return Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _with_interval(value: float, low: float, high: float, style: str) -> str:
    if np.isnan(value):
        return ""
    return f"{value:{style}}" + (f" ({low:{style}} to {high:{style}})" if low < high else "")


def draw_groups(card: Tally, groups: pd.DataFrame, label: str) -> list[bytes]:
    """Skill and breaches along the groups of `card.by`, which are steps or months."""
    places, has_bands = np.arange(len(groups)), "below_05" in groups and "above_95" in groups
    with figure(height=3) as skill, figure(height=3) as breaches:
        drawings = [skill, breaches][: 1 + has_bands]
        plots = [drawing.subplots() for drawing in drawings]
        _draw_skill(plots[0], card, groups)
        if has_bands:
            plots[1].axhline(0.05, color=INK, linewidth=0.8, linestyle="--")
            plots[1].plot(places, groups["below_05"], ".-", color=ACCENT, label="below")
            plots[1].plot(places, groups["above_95"], ".-", color=SECOND, label="above")
            plots[1].set(title="Outside the 90% band; 5% is right")
            plots[1].set_ylim(0, max(0.1, plots[1].get_ylim()[1]))
        ticks = places[:: -(-len(groups) // (10 if groups.columns[0] == "step" else 3))]
        for axes in plots:
            axes.set_xticks(ticks, groups.iloc[ticks, 0].map(str))
            axes.set_xlabel(label)
            axes.yaxis.set_major_formatter("{x:.1%}")
            axes.figure.legend(loc="outside lower left")
        return list(map(png, drawings))


def _draw_skill(axes: "Axes", card: Tally, groups: pd.DataFrame) -> None:
    axes.axhline(0, color=INK, linewidth=0.8, linestyle="--")
    for (baseline, name), colour in zip(card.skills.items(), (ACCENT, MUTED), strict=False):
        axes.plot(groups[name].to_numpy(), ".-", color=colour, label=f"over {baseline_label(card.target, baseline)}")
        ends = groups[f"{name}_low"], groups[f"{name}_high"]
        axes.fill_between(np.arange(len(groups)), *ends, facecolor=colour, alpha=0.15)
    axes.set_title("Skill, higher is better")
