"""Writes the report: one self-contained page, and its pictures again as files for other viewers."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.recipe import Findings, Recipe
from stagetune.training.pipeline.wording import Callout
from stagetune.training.report.curves import METRICS_FILE, loss_curves
from stagetune.training.report.layout import Page
from stagetune.training.report.standings import Standings, comparison_table
from stagetune.training.store.artifacts import Manifest

REPORT_VERSION = 2
REPORT_FILE = "report.html"
_FIGURES_FILE = "figures.json"


def write_report(
    output: Path,
    recipe: Recipe[Any],
    standings: Standings,
    findings: Findings,
    stages: Mapping[str, Manifest],
    folder: Callable[[str], Path],
) -> None:
    trained = {name: manifest for name, manifest in stages.items() if METRICS_FILE in manifest.files}
    curves = [loss_curves(name, folder(name), manifest.notes) for name, manifest in trained.items()]
    panels = [*filter(None, curves), *findings.panels]
    settings = {key: value for manifest in stages.values() for key, value in manifest.cache_key.settings.items()}
    for manifest in stages.values():
        settings |= {role: given.label for role, given in manifest.cache_key.inputs.items() if given.label}

    callouts = [
        Callout(standings.comparisons[rival].verdict, sentence, standings.comparisons[rival].detail)
        for rival, sentence in standings.sentences(recipe).items()
    ]
    outcome = "It is the champion." if standings.is_champion else "It was not promoted."
    decisions = [Callout("decision", outcome, standings.decision)]
    if standings.served:
        twins = "Every score here is of a held-out model, which the gate and warm starts go on using."
        decisions.append(Callout("decision", standings.served, twins))
    continued = f" · continued from version {standings.parent}" if standings.parent else ""
    page = Page(
        title=f"{standings.name}, version {standings.version}",
        subtitle=f"Stagetune report · recipe {recipe.name}{continued}",
        callouts=[*decisions, *callouts],
        warnings=standings.warnings,
        facts=findings.facts,
        panels=[_comparison(recipe, standings), *panels],
        settings=Table(["Setting", "Value"], [[key, str(value)] for key, value in sorted(settings.items())]),
    )
    (output / REPORT_FILE).write_text(page.html(), encoding="utf-8")

    figures = {f"figure-{number}.png": panel for number, panel in enumerate(panels, 1) if panel.png}
    for name, panel in figures.items():
        (output / name).write_bytes(panel.png or b"")
    (output / _FIGURES_FILE).write_text(json.dumps({name: [p.title, p.text] for name, p in figures.items()}))


def _comparison(recipe: Recipe[Any], standings: Standings) -> Panel:
    text = (
        f"Every column is scored on the same samples of the {standings.split} split, unless a warning says otherwise."
    )
    if standings.split == "validation":
        text += " There is no test split, and this one also chose the model, so these scores flatter it."
    if "baseline" in standings.metrics:
        text += f" The baseline is {recipe.baseline_label}."
    meanings = {metric.label: metric.meaning for metric in recipe.metrics.values()}
    table = comparison_table(recipe, standings.metrics, standings.version, standings.champion)
    return Panel("Comparison", text, table, meanings=meanings)


def read_figures(report: Path) -> list[Panel]:
    """The pictures of the report at this path."""
    figures = json.loads(report.with_name(_FIGURES_FILE).read_bytes())
    return [Panel(title, text, png=report.with_name(name).read_bytes()) for name, (title, text) in figures.items()]
