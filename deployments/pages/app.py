"""The pages' addresses. One names a config, a version, a symbol or a listed report, and never becomes a path."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from stagetune.deployments.pages.chart import versions_chart
from stagetune.deployments.pages.overview import Overview
from stagetune.tasks.runtime.prefect.artifacts import ROOT, page_path
from stagetune.training.base.errors import InputError, StagetuneError, explain
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.pipeline.wording import in_brief
from stagetune.training.report.layout import templates
from stagetune.training.report.standings import ladder_panels
from stagetune.training.report.versions import version_table

if TYPE_CHECKING:
    from stagetune.deployments.pages.forecasts import Forecasts
    from stagetune.deployments.pages.live import Live

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPT = (_TEMPLATES / "update.js.jinja").read_text(encoding="utf-8")
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; form-action 'self'; "
    f"connect-src 'self'; script-src 'sha256-{_SCRIPT_HASH}'",
    "Cache-Control": "no-store",  # or Back would show the champion from before a rollback
    "X-Content-Type-Options": "nosniff",
}
_UNITS = {"year": 365 * 86400, "month": 30 * 86400, "day": 86400, "hour": 3600, "minute": 60}

Query = Mapping[str, str]
View = Callable[..., str | Response]


def pages_app(configs: Mapping[str, str], cache: Path, password: str | None, patience: float = 10) -> Starlette:
    """`configs` are files by name. `cache` takes parsed bars and scores, for which a page waits `patience` seconds."""
    pages = _Pages(configs, cache, password, patience)
    views: dict[str, View] = {
        "/": pages.index,
        "/{name}": pages.config,
        "/{name}/forecast.{kind}": pages.forecast_file,
        "/{name}/symbols.csv": pages.symbols_file,
        "/{name}/symbols/{symbol:path}": pages.symbol,
        "/{name}/record": pages.record,
        "/{name}/record.csv": pages.record_file,
        "/{name}/versions/{number:int}": pages.version_report,
        "/{name}/reports/{label}": pages.other_report,
        "/{name}/reports/{label}/{file}": pages.linked_file,
    }
    return Starlette(routes=[Route(ROOT + path, pages.endpoint(view)) for path, view in views.items()])


class _Pages:
    def __init__(self, configs: Mapping[str, str], cache: Path, password: str | None, patience: float) -> None:
        self._configs = configs
        self._cache = cache
        self._patience = patience
        self._login = b"Basic " + base64.b64encode(password.encode()) if password else None
        self._templates = templates(_TEMPLATES)
        self._templates.filters |= {"ago": _ago, "moment": _moment, "page_path": page_path, "in_brief": in_brief}
        self._templates.globals |= {"root": ROOT, "script": _SCRIPT, "ladder_panels": ladder_panels}

    def endpoint(self, view: View) -> Callable[[Request], Response]:
        def answer(request: Request) -> Response:  # not async, so that it runs in a thread and Prefect goes on
            if self._login and not hmac.compare_digest(request.headers.get("authorization", "").encode(), self._login):
                problem = "This needs the user and the password of PREFECT_API_AUTH_STRING."
                response = self._problem(HTTPStatus.UNAUTHORIZED, problem)
                response.headers["WWW-Authenticate"] = 'Basic realm="Stagetune"'
            else:
                response = self._response(view, request)
            response.headers.update(_HEADERS)
            return response

        return answer

    def _response(self, view: View, request: Request) -> Response:
        try:
            content = view(request.query_params, **request.path_params)
            return HTMLResponse(content) if isinstance(content, str) else content
        except HTTPException as error:
            return self._problem(HTTPStatus(error.status_code), error.detail)
        except InputError as error:
            return self._problem(HTTPStatus.UNPROCESSABLE_ENTITY, str(error), "This config needs a correction")
        except (StagetuneError, OSError) as error:
            return self._problem(HTTPStatus.INTERNAL_SERVER_ERROR, str(explain(error)), "The store cannot be read")

    def index(self, query: Query) -> str:
        cards, problems = {}, {}
        for name in self._configs:
            try:
                overview = self._overview(name)
                cards[name] = self._render("model", it=overview, live=self._live(overview, self._patience / 4))
            except (StagetuneError, OSError) as error:
                problems[name] = str(explain(error))
        return self._render("index", names=self._configs, cards=cards, problems=problems)

    def config(self, query: Query, name: str) -> str:
        overview = self._overview(name)
        live, versions = self._live(overview, self._patience), version_table(overview.metric, overview.rows)
        return self._render(
            "config", it=overview, live=live, query=query, chart=versions_chart(overview), versions=versions
        )

    def symbol(self, query: Query, name: str, symbol: str) -> str:
        live, symbol = self._forecasting(name, self._patience), symbol or query.get("symbol", "")
        if (page := live.symbol_page(symbol)) is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, f"{name} has no bars and no forecast of {symbol!r}.")
        return self._render("symbol", it=live.overview, live=live, page=page)

    def forecast_file(self, query: Query, name: str, kind: str) -> Response:
        if kind not in ("json", "csv"):
            raise HTTPException(HTTPStatus.NOT_FOUND, "There are forecast.json and forecast.csv.")
        content, states = self._forecasting(name, None).forecast_file(kind, query.get("symbol"))
        header = ", ".join(f"{state.replace(' ', '-')}={count}" for state, count in sorted(states.items()))
        return _file(content, kind, {"Stagetune-States": header})

    def symbols_file(self, query: Query, name: str) -> Response:
        return _file(self._forecasting(name, None).symbols_file(query.get("q", "")), "csv")

    def record_file(self, query: Query, name: str) -> Response:
        if (content := self._forecasting(name, None).record_file(query.get("symbol", ""))) is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, "Name a symbol that has a record, as in record.csv?symbol=AAPL.")
        return _file(content, "csv")

    def record(self, query: Query, name: str) -> str:
        live, version = self._forecasting(name, None), query.get("version", "")[:9]
        page = live.record_page(int(version) if version.isdecimal() else None)
        missing = " ".join(["No such forecast has been recorded, or none can be scored.", *live.latest.problems])
        return self._with_banner(live.overview, page.html() if page else None, None, missing)

    def version_report(self, query: Query, name: str, number: int) -> str:
        overview = self._overview(name)
        page, created = overview.version_report(number) or (None, None)
        return self._with_banner(overview, page, created, f"Version {number} has no report in the store.")

    def other_report(self, query: Query, name: str, label: str) -> str:
        overview = self._overview(name)
        page, created = overview.other_report(label) or (None, None)
        if page:  # its links are to files on disk
            page = page.replace('<a download href="', f'<a download href="{label}/')
            page = re.sub('(<a id="version" href=")[^"]*', rf"\1../versions/{overview.archive[label].version}", page)
        return self._with_banner(overview, page, created, "The store has no such report.")

    def linked_file(self, query: Query, name: str, label: str, file: str) -> Response:
        if (content := self._overview(name).linked_file(label, file)) is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, "That report has no such file.")
        return Response(content, media_type="application/octet-stream")

    def _overview(self, name: str) -> Overview:
        if name not in self._configs:
            missing = f"No config is named {name!r} here. There is a page for each one that `stagetune up` was given."
            raise HTTPException(HTTPStatus.NOT_FOUND, missing)
        return Overview(name, self._configs[name])

    @cached_property
    def _forecasts(self) -> "Forecasts":
        from stagetune.deployments.pages.forecasts import Forecasts  # brings pandas

        return Forecasts(self._cache)

    def _live(self, overview: Overview, patience: float | None) -> "Live | None":
        """None for a recipe that makes no forecasts, and before the first version."""
        is_forecasting = isinstance(overview.config, ForecastConfig) and overview.rows
        return self._forecasts.live(overview, patience) if is_forecasting else None

    def _forecasting(self, name: str, patience: float | None) -> "Live":
        if (live := self._live(self._overview(name), patience)) is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, f"{name} has no model that forecasts bars.")
        return live

    def _with_banner(self, overview: Overview, page: str | None, created: str | None, missing: str) -> str:
        """A report tells how things stood when it was written, so today's champion goes above it."""
        if page is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, missing)
        banner = self._render("banner", it=overview, created=created)
        return re.sub("<body>", lambda found: found[0] + banner, page, count=1)

    def _problem(self, status: HTTPStatus, problem: str, title: str = "") -> Response:
        return HTMLResponse(self._render("problem", title=title or status.phrase, problem=problem), status)

    def _render(self, template: str, **values: Any) -> str:
        return self._templates.get_template(f"{template}.html.jinja").render(**values)


def _file(content: bytes, kind: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(content, headers=headers, media_type="application/json" if kind == "json" else "text/csv")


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
