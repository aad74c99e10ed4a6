"""A run's result as Prefect artifacts: the verdict, the comparison table and the report's pictures."""

import base64
import json
import re
import string
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prefect.client.schemas.actions import ArtifactCreate

from stagetune.training.pipeline.hashing import digest_json
from stagetune.training.pipeline.outcome import RunResult
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.redaction import redact
from stagetune.training.report.page import read_figures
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
    def artifact(title: str, kind: str, data: str, description: str) -> ArtifactCreate:
        return ArtifactCreate(
            key=artifact_key(result.name, title), type=kind, data=data, description=as_text(description)
        )

    assert result.report is not None
    for panel in read_figures(Path(result.report)):
        picture = f"![{as_text(panel.title)}](data:image/png;base64,{base64.b64encode(panel.png or b'').decode()})"
        yield artifact(panel.title, "markdown", f"### {as_text(panel.title)}\n\n{picture}", panel.text)

    table = comparison_table(recipe, result.metrics)
    rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    yield artifact("comparison", "table", json.dumps(rows), "Every contender, scored on the same held-out data.")

    paragraphs = [
        f"### Version {result.version}",
        *map(as_text, result.verdict),
        *(f"**Warning:** {as_text(warning)}" for warning in result.warnings),
        textwrap.indent(f"Report  {result.report}\nModel   {result.model}", "    "),  # a code block, which scrolls
    ]
    yield artifact("verdict", "markdown", "\n\n".join(paragraphs), result.verdict[-1])
