"""A run's result as Prefect artifacts: the verdict, the comparison table and the report's pictures."""

import base64
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey
from prefect.client.schemas.sorting import ArtifactSort
from prefect.variables import Variable

from stagetune.training.base.hashing import digest_json
from stagetune.training.base.redaction import redact
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.outcome import RunResult, TargetResult
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.registry.registry import Registry
from stagetune.training.report.layout import Page
from stagetune.training.report.page import read_figures
from stagetune.training.report.standings import comparison_table, ladder_panels
from stagetune.training.report.versions import deciding_metric, live_sentence, version_rows, version_table
from stagetune.training.store.store import Store

ROOT = "/stagetune"
_VARIABLE = "stagetune_pages"
_MOST_VERSIONS = 12

# Prefect's newer UI makes a link of an address however it is escaped, unless it is code.
_ADDRESS = re.compile(r"([^\s`|]*(?:://|www\.|@)[^\s`|]*)", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|#]|^[-+](?=[-\s]|$)")
_LIST_NUMBER = re.compile(r"^(\d+)([.)](?:\s|$))")


def page_path(name: str) -> str:
    return f"{ROOT}/{quote(name, safe='')}"


def announce_pages(configs: Iterable[Config]) -> None:
    """`up` lists its pages in a Prefect variable, which a team's server does not have."""
    Variable.set(_VARIABLE, [_mark(config) for config in configs], overwrite=True)


def page_of(client: SyncPrefectClient, config: Config) -> str | None:
    """Without a host, so that it holds through a tunnel. The list of pages, for a config that has none."""
    if (pages := client.read_variable_by_name(_VARIABLE)) is None or not isinstance(pages.value, list):
        return None
    return page_path(config.name) if _mark(config) in pages.value else f"{ROOT}/"


def _mark(config: Config) -> str:
    return digest_json([config.name, config.runtime.store])[:12]


def as_text(text: str) -> str:
    """Shows this text as it is: a symbol's name must not become a picture, a link or a tag.

    It reads the same in both of Prefect's UIs. The older one shows a character reference as it is typed.
    """
    parts = _ADDRESS.split(" ".join(redact(text).split()))
    shown = [f"`{part}`" if place % 2 else _MARKUP.sub(r"\\\g<0>", part) for place, part in enumerate(parts)]
    return _LIST_NUMBER.sub(r"\1\\\2", "".join(shown))


def as_table(table: Table) -> str:
    rows = [map(as_text, table.header), ["---"] * len(table.header), *(map(as_text, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def artifact_key(name: str, title: str) -> str:
    """Prefect lists the artifacts of one key as a history. A key has only a-z, 0-9 and dashes."""
    distinct = name if re.fullmatch(r"[a-z0-9-]+", name) else f"{name}-{digest_json(name)[:6]}"
    return "-".join(re.findall(r"[a-z0-9]+", f"{distinct}-{title}".lower()))


class Verdicts:
    """Each says which version is live, links to the config's page if there is one, and has the versions' table."""

    def __init__(self, client: SyncPrefectClient, recipe: Recipe[Any], config: Config) -> None:
        self._client = client
        self._recipe = recipe
        self._config = config
        self._store = Store(config.runtime)
        self._state = Registry(self._store.storage, config.name).state()
        self._live = live_sentence(self._state)

    def are_outdated(self) -> bool:
        """Whether the newest one names another version as live."""
        history = ArtifactFilter(key=ArtifactFilterKey(any_=[artifact_key(self._config.name, "verdict")]))
        newest = self._client.read_artifacts(artifact_filter=history, sort=ArtifactSort.CREATED_DESC, limit=1)
        return any(not (verdict.description or "").startswith(self._live) for verdict in newest)

    def of_run(self, result: RunResult) -> ArtifactCreate:
        places = f"Report  {result.report}\nModel   {result.model}"
        heading = f"This run's model: version {result.version}"
        return self._verdict(
            self._config.name, heading, result.verdict, result.warnings, places, f"versions/{result.version}"
        )

    def of_page(self, name: str, page: Page, report: Path) -> ArtifactCreate:
        sentences = [f"{callout.headline} {callout.detail}" for callout in page.callouts]
        return self._verdict(
            name, page.title, sentences, page.warnings, f"Report  {report}", f"reports/{quote(report.parent.name)}"
        )

    def of_change(self, why: str) -> ArtifactCreate:
        return self._verdict(self._config.name, "", [why], [], "")

    def _verdict(
        self, name: str, heading: str, sentences: Sequence[str], warnings: Sequence[str], places: str, report: str = ""
    ) -> ArtifactCreate:
        """`report` is the address of one, below the config's page."""
        rows = version_rows(self._recipe, self._state)
        shown = [
            row for place, row in enumerate(rows) if place < _MOST_VERSIONS or row.role == "champion" or row.is_served
        ]
        page = page_of(self._client, self._config)
        paragraphs = [
            f"### {self._live}",
            page and f"[Open the page of versions and reports]({page})",
            heading and f"#### {as_text(heading)}",
            report and page == page_path(self._config.name) and f"[Open this report]({page}/{report})",
            *map(as_text, sentences),
            *(f"**Warning:** {as_text(warning)}" for warning in warnings),
            rows and as_table(version_table(deciding_metric(self._recipe, self._state)[1], shown)),
            textwrap.indent(redact(places), "    "),  # a code block, which scrolls
        ]
        text = "\n\n".join(map(str, filter(None, paragraphs)))
        return _artifact(name, "verdict", "markdown", text, f"{self._live} {sentences[-1]}")


def result_artifacts(recipe: Recipe[Any], result: RunResult) -> Iterator[ArtifactCreate]:
    assert result.report is not None
    yield from (_picture(result.name, panel) for panel in read_figures(Path(result.report)))
    for target, own in {"": TargetResult(metrics=result.metrics, versus=result.versus), **result.targets}.items():
        table = comparison_table(recipe, own.metrics, result.version, result.rival)
        yield _table(result.name, f"comparison {target}", table, "Every contender, scored on the same held-out data.")
    yield from (_table(result.name, "ladder", it.table, it.text) for it in ladder_panels(result.ladder) if it.table)


def page_artifacts(name: str, page: Page) -> Iterator[ArtifactCreate]:
    for panel in page.panels:
        if panel.png:
            yield _picture(name, panel)
        if panel.table:
            yield _table(name, f"{panel.title} table", panel.table, panel.text)


def _picture(name: str, panel: Panel) -> ArtifactCreate:
    encoded = (base64.b64encode(picture).decode() for picture in panel.pictures)
    pictures = " ".join(f"![{as_text(panel.title)}](data:image/png;base64,{each})" for each in encoded)
    return _artifact(name, panel.title, "markdown", f"### {as_text(panel.title)}\n\n{pictures}", panel.text)


def _table(name: str, title: str, table: Table, description: str) -> ArtifactCreate:
    """One UI reads a table artifact's cells as Markdown and the other as text, so it takes only cells that are both."""
    if any(as_text(cell) != cell for row in table.rows for cell in row):
        return _artifact(name, title, "markdown", as_table(table), description)
    rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    return _artifact(name, title, "table", json.dumps(rows), description)


def _artifact(name: str, title: str, kind: str, data: str, description: str) -> ArtifactCreate:
    return ArtifactCreate(key=artifact_key(name, title), type=kind, data=data, description=as_text(description))
