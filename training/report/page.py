"""A run's report: one self-contained page, and its pictures again as files for other viewers."""

import json
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.parts import Findings, Finished
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.stage import (
    CACHE_DATA_CHAMPION,
    COVARIATES_CHAMPION,
    PROBE,
    REFIT,
    REPORT,
    VALIDATE_CHAMPION,
)
from stagetune.training.pipeline.wording import Callout
from stagetune.training.report.curves import METRICS_FILE, loss_curves
from stagetune.training.report.layout import Page
from stagetune.training.report.standings import Standings, comparison_table, ladder_panels
from stagetune.training.store.artifacts import Manifest
from stagetune.training.store.keys import CacheKey, Input
from stagetune.training.store.records import DamagedError

REPORT_FILE = "report.html"
_VERSION = 3
_FIGURES_FILE = "figures.json"
_NOT_THE_MODELS = (PROBE, CACHE_DATA_CHAMPION, COVARIATES_CHAMPION, VALIDATE_CHAMPION, REFIT)


def report_key(run: Finished[Any], standings: Standings) -> CacheKey:
    inputs = {name: Input(digest=manifest.key + manifest.digest) for name, manifest in _shown(run).items()}
    return CacheKey(kind=REPORT, version=_VERSION, settings=standings.model_dump(mode="json"), inputs=inputs)


def publish_report(plan: Plan, run: Finished[Any], standings: Standings, key: CacheKey) -> Manifest:
    """An artifact like any other, so that an unchanged run draws nothing."""
    artifacts = run.store.artifacts
    found = artifacts.lookup(key.kind, key.digest)
    if found.manifest:
        with suppress(DamagedError):
            artifacts.open(found.manifest)
            return found.manifest
    output = artifacts.begin(key)
    _write(output, plan.recipe, run, standings, plan.findings(run))
    return artifacts.publish(key, found.next_generation, output, {}, [])


def _shown(run: Finished[Any]) -> dict[str, Manifest]:
    return {name: manifest for name, manifest in run.manifests.items() if name not in _NOT_THE_MODELS}


def _write(output: Path, recipe: Recipe[Any], run: Finished[Any], standings: Standings, findings: Findings) -> None:
    stages = _shown(run)
    trained = {name: manifest for name, manifest in stages.items() if METRICS_FILE in manifest.files}
    curves = [loss_curves(name, run.folder(name), manifest.notes) for name, manifest in trained.items()]
    panels = [*filter(None, curves), *findings.panels]
    settings = {key: value for manifest in stages.values() for key, value in manifest.cache_key.settings.items()}
    for manifest in stages.values():
        settings |= {role: given.label for role, given in manifest.cache_key.inputs.items() if given.label}

    outcome = "It is the champion." if standings.is_champion else "It was not promoted."
    decisions = [Callout("decision", outcome, standings.decision)]
    if standings.served:
        held_out = "Every score here is of a held-out model, which the gate and warm starts go on using."
        decisions.append(Callout("decision", standings.served, held_out))
    continued = f" · continued from version {standings.parent}" if standings.parent else ""
    page = Page(
        title=f"{standings.name}, version {standings.version}",
        subtitle=f"Stagetune report · recipe {recipe.name}{continued}",
        callouts=[*decisions, *standings.callouts(recipe)],
        warnings=standings.warnings,
        facts=findings.facts,
        panels=[*ladder_panels(standings.ladder), *_comparisons(recipe, standings), *panels],
        settings=Table(["Setting", "Value"], [[key, str(value)] for key, value in sorted(settings.items())]),
    )
    (output / REPORT_FILE).write_text(page.html(), encoding="utf-8")

    figures: dict[str, list[str]] = {}
    for panel in panels:
        for picture in panel.pictures:
            (output / (name := f"figure-{len(figures) + 1}.png")).write_bytes(picture)
            figures[name] = [panel.title, panel.text]
    (output / _FIGURES_FILE).write_text(json.dumps(figures))


def _comparisons(recipe: Recipe[Any], standings: Standings) -> list[Panel]:
    text = (
        f"Every column is scored on the same samples of the {standings.split} split, unless a warning says otherwise."
    )
    if standings.split == "validation":
        text += " There is no test split, and this one also chose the model, so these scores flatter it."
    if "baseline" in standings.metrics:
        text += f" The baseline is {recipe.baseline_label}."
    meanings = {metric.label: metric.meaning for metric in recipe.metrics.values()}
    return [
        Panel(
            title,
            text,
            comparison_table(recipe, columns.metrics, standings.version, standings.champion),
            meanings=meanings if columns is standings else {},
        )
        for title, text, columns in [
            ("Comparison", text, standings),
            *((f"Comparison: {name}", "", columns) for name, columns in standings.targets.items()),
        ]
    ]


def read_figures(report: Path) -> list[Panel]:
    """The pictures of the report at this path."""
    figures = json.loads(report.with_name(_FIGURES_FILE).read_bytes())
    return [
        Panel(title, text, png=[report.with_name(name).read_bytes() for name in names])
        for (title, text), names in groupby(figures, key=figures.get)
    ]
