"""The one self-contained page that every report is: callouts, warnings, facts, then panels."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stagetune.training.pipeline.scores import Verdict
from stagetune.training.report.panel import Panel, Table


@dataclass(frozen=True)
class Callout:
    kind: Verdict | Literal["decision"]
    """Its colour."""

    headline: str
    detail: str = ""


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    callouts: Sequence[Callout] = ()
    warnings: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    panels: Sequence[Panel] = ()
    settings: Table | None = None

    def html(self) -> str:
        import jinja2

        template = Path(__file__).with_name("page.html.jinja").read_text(encoding="utf-8")
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        return environment.from_string(template).render(page=self)
