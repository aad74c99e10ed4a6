"""The one self-contained page that every report is: callouts, warnings, facts, then panels."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.wording import Callout
from stagetune.training.report.download import as_csv

if TYPE_CHECKING:
    import jinja2


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    callouts: Sequence[Callout] = ()
    warnings: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    panels: Sequence[Panel] = ()
    settings: Table | None = None

    files: Mapping[str, str] = field(default_factory=dict)
    """The names of files beside it, and what each holds."""

    version: tuple[int, str] | None = None
    """The version that it led to, and the address of that one's own report."""

    def html(self) -> str:
        return templates().get_template("page.html.jinja").render(page=self)


def templates(*folders: Path) -> "jinja2.Environment":
    """Those of reports, and those in these folders. Every value is escaped."""
    import jinja2

    loader = jinja2.FileSystemLoader([Path(__file__).parent, *folders])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["csv"] = as_csv
    return environment
