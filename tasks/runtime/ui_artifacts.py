"""A run's result as Prefect artifacts: the verdict, the comparison table and the report's pictures."""

import base64
import json
import re
import string
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from prefect.client.schemas.actions import ArtifactCreate

from stagetune.training.pipeline.hashing import digest_json
from stagetune.training.pipeline.outcome import RunResult
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.redaction import redact
from stagetune.training.report.layout import Page
from stagetune.training.report.page import read_figures
from stagetune.training.report.panel import Panel, Table
from stagetune.training.report.standings import comparison_table

_ENTITIES = {ord(mark): f"&#{ord(mark)};" for mark in string.punctuation if mark not in ",%'?;/"} | {ord("\n"): " "}


def as_text(text: str) -> str:
    """Markdown that shows this text as it is: a symbol's name must not become a picture, a link or a tag."""
    return redact(text).translate(_ENTITIES)


def artifact_key(name: str, title: str) -> str:
    """Prefect lists the artifacts of one key as a history. A key has only a-z, 0-9 and dashes."""
    distinct = name if re.fullmatch(r"[a-z0-9-]+", name) else f"{name}-{digest_json(name)[:6]}"
    return "-".join(re.findall(r"[a-z0-9]+", f"{distinct}-{title}".lower()))


def result_artifacts(recipe: Recipe[Any], result: RunResult) -> Iterator[ArtifactCreate]:
    assert result.report is not None
    yield from (_picture(result.name, panel) for panel in read_figures(Path(result.report)))
    table = comparison_table(recipe, result.metrics)
    yield _table(result.name, "comparison", table, "Every contender, scored on the same held-out data.")
    places = f"Report  {result.report}\nModel   {result.model}"
    yield _verdict(result.name, f"Version {result.version}", result.verdict, result.warnings, places)


def page_artifacts(name: str, page: Page, report: Path) -> Iterator[ArtifactCreate]:
    for panel in page.panels:
        if panel.png:
            yield _picture(name, panel)
        if panel.table:
            yield _table(name, f"{panel.title} table", panel.table, panel.text)
    sentences = [f"{callout.headline} {callout.detail}" for callout in page.callouts]
    yield _verdict(name, as_text(page.title), sentences, page.warnings, f"Report  {report}")


def _picture(name: str, panel: Panel) -> ArtifactCreate:
    picture = f"![{as_text(panel.title)}](data:image/png;base64,{base64.b64encode(panel.png or b'').decode()})"
    return _artifact(name, panel.title, "markdown", f"### {as_text(panel.title)}\n\n{picture}", panel.text)


def _table(name: str, title: str, table: Table, description: str) -> ArtifactCreate:
    rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    return _artifact(name, title, "table", json.dumps(rows), description)


def _verdict(name: str, heading: str, sentences: Sequence[str], warnings: Sequence[str], places: str) -> ArtifactCreate:
    paragraphs = [
        f"### {heading}",
        *map(as_text, sentences),
        *(f"**Warning:** {as_text(warning)}" for warning in warnings),
        textwrap.indent(places, "    "),  # a code block, which scrolls
    ]
    return _artifact(name, "verdict", "markdown", "\n\n".join(paragraphs), sentences[-1])


def _artifact(name: str, title: str, kind: str, data: str, description: str) -> ArtifactCreate:
    return ArtifactCreate(key=artifact_key(name, title), type=kind, data=data, description=as_text(description))
