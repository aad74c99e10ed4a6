"""A command's result as the Python API returns it: its JSON, which a notebook shows as HTML."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import yaml

from stagetune.training.pipeline.outcome import Outcome, RunResult
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.wording import Callout
from stagetune.training.report.layout import Page, templates
from stagetune.training.report.standings import comparison_table, ladder_panels


class Result(dict[str, Any]):
    def __init__(self, document: Mapping[str, Any], page: Page) -> None:
        super().__init__(document)
        self._page = replace(page, panels=[panel for panel in page.panels if panel.gist])

    def _repr_html_(self) -> str:
        return templates().get_template("notebook.html.jinja").render(page=self._page, report=self.get("report"))


yaml.SafeDumper.add_representer(Result, yaml.SafeDumper.represent_dict)  # it takes no subclass for a dict


def run_page(recipe: Recipe[Any], result: RunResult) -> Page:
    comparison = Panel("Comparison", table=comparison_table(recipe, result.metrics, result.version, result.rival))
    panels = [comparison, *ladder_panels(result.ladder)]
    return Page(
        title=f"{result.name}, version {result.version}",
        subtitle="",
        callouts=[Callout("decision", "", sentence) for sentence in result.verdict],
        warnings=result.warnings,
        panels=[*(replace(panel, gist=True) for panel in panels), stages_panel(result.stages)],
    )


def stages_panel(stages: list[Outcome]) -> Panel:
    rows = [[stage.name, stage.status, stage.summary or stage.reason] for stage in stages]
    return Panel("Stages", table=Table(["Stage", "Status", "Result or reason"], rows), gist=True)
