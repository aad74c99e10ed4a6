"""The pages' addresses. One names a config, a version or a listed report, and never becomes a path."""

import base64
import hmac
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from stagetune.deployments.pages.chart import versions_chart
from stagetune.deployments.pages.overview import Forecasts, Overview
from stagetune.tasks.runtime.prefect.artifacts import ROOT, page_path
from stagetune.training.base.errors import StagetuneError, explain
from stagetune.training.report.layout import templates

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'",
    "Cache-Control": "no-store",  # or Back would show the champion from before a rollback
    "X-Content-Type-Options": "nosniff",
}
_UNITS = {"year": 365 * 86400, "month": 30 * 86400, "day": 86400, "hour": 3600, "minute": 60}


def pages_app(configs: Mapping[str, str], cache: Path, password: str | None) -> Starlette:
    """`configs` are files by name. `cache` takes the bars that are parsed to score forecasts."""
    pages = _Pages(configs, cache, password)
    views: dict[str, Callable[..., str | bytes]] = {
        "/": pages.index,
        "/{name}": pages.config,
        "/{name}/record": pages.record,
        "/{name}/versions/{number:int}": pages.version_report,
        "/{name}/reports/{label}": pages.other_report,
        "/{name}/reports/{label}/{file}": pages.linked_file,
    }
    return Starlette(routes=[Route(ROOT + path, pages.endpoint(view)) for path, view in views.items()])


class _Pages:
    def __init__(self, configs: Mapping[str, str], cache: Path, password: str | None) -> None:
        self._configs = configs
        self._forecasts = Forecasts(cache)
        self._login = b"Basic " + base64.b64encode(password.encode()) if password else None
        self._templates = templates(Path(__file__).with_name("templates"))
        self._templates.filters |= {"ago": _ago, "moment": _moment, "page_path": page_path}

    def endpoint(self, view: Callable[..., str | bytes]) -> Callable[[Request], Response]:
        def answer(request: Request) -> Response:  # not async, so that it runs in a thread and Prefect goes on
            if self._login and not hmac.compare_digest(request.headers.get("authorization", "").encode(), self._login):
                problem = "This needs the user and the password of PREFECT_API_AUTH_STRING."
                return self._problem(HTTPStatus.UNAUTHORIZED, problem, {"WWW-Authenticate": 'Basic realm="Stagetune"'})
            try:
                content = view(**request.path_params)
                kind = "text/html" if isinstance(content, str) else "application/octet-stream"
                return Response(content, media_type=kind, headers=_HEADERS)
            except HTTPException as error:
                return self._problem(HTTPStatus(error.status_code), error.detail, {})
            except (StagetuneError, OSError) as error:
                return self._problem(HTTPStatus.INTERNAL_SERVER_ERROR, str(explain(error)), {})

        return answer

    def index(self) -> str:
        overviews: dict[str, Overview] = {}
        problems = {}
        for name, file in self._configs.items():
            try:
                overviews[name] = Overview(name, file)
            except (StagetuneError, OSError) as error:
                problems[name] = str(explain(error))
        return self._render("index", names=self._configs, overviews=overviews, problems=problems)

    def config(self, name: str) -> str:
        overview = self._overview(name)
        recorded = self._forecasts.recorded(overview.recipe, overview.config)
        return self._render("config", it=overview, chart=versions_chart(overview), recorded=recorded)

    def record(self, name: str) -> str:
        overview = self._overview(name)
        recorded = self._forecasts.recorded(overview.recipe, overview.config)
        page = recorded.record.html() if recorded and recorded.record else None
        return self._with_banner(overview, page, None, "No forecast has been recorded, or none can be scored.")

    def version_report(self, name: str, number: int) -> str:
        overview = self._overview(name)
        page, created = overview.version_report(number) or (None, None)
        return self._with_banner(overview, page, created, f"Version {number} has no report in the store.")

    def other_report(self, name: str, label: str) -> str:
        overview = self._overview(name)
        page, created = overview.other_report(label) or (None, None)
        page = page and page.replace('<a download href="', f'<a download href="{label}/')  # on disk they lie beside it
        return self._with_banner(overview, page, created, "The store has no such report.")

    def linked_file(self, name: str, label: str, file: str) -> bytes:
        if (content := self._overview(name).linked_file(label, file)) is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, "That report has no such file.")
        return content

    def _overview(self, name: str) -> Overview:
        if name not in self._configs:
            missing = f"No config is named {name!r} here. There is a page for each one that `stagetune up` was given."
            raise HTTPException(HTTPStatus.NOT_FOUND, missing)
        return Overview(name, self._configs[name])

    def _with_banner(self, overview: Overview, page: str | None, created: str | None, missing: str) -> str:
        """A report tells how things stood when it was written, so today's champion goes above it."""
        if page is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, missing)
        banner = self._render("banner", it=overview, created=created)
        return re.sub("<body>", lambda found: found[0] + banner, page, count=1)

    def _problem(self, status: HTTPStatus, problem: str, headers: dict[str, str]) -> Response:
        page = self._render("problem", title=status.phrase, problem=problem)
        return HTMLResponse(page, status, _HEADERS | headers)

    def _render(self, template: str, **values: Any) -> str:
        return self._templates.get_template(f"{template}.html.jinja").render(root=ROOT, **values)


def _time(stored: str | float) -> datetime:
    """The store keeps times as ISO text, or as seconds since 1970."""
    return datetime.fromisoformat(stored) if isinstance(stored, str) else datetime.fromtimestamp(stored, UTC)


def _moment(stored: str | float) -> str:
    return f"{_time(stored):%Y-%m-%d %H:%M} UTC"


def _ago(stored: str | float) -> str:
    seconds = (datetime.now(UTC) - _time(stored)).total_seconds()
    return next(
        (f"{seconds // size:.0f} {unit}s ago" for unit, size in _UNITS.items() if seconds >= 2 * size), "just now"
    )
