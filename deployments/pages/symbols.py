"""The table of a config's symbols, each symbol's page, and both as files."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

import pandas as pd
from pydantic_core import to_json

from stagetune.deployments.pages.overview import Overview
from stagetune.tasks.runtime.prefect.artifacts import page_path
from stagetune.training.files.spreadsheet import as_text
from stagetune.training.forecasting.commands.ledger.snapshots import ROUNDING
from stagetune.training.forecasting.commands.live.latest import Latest
from stagetune.training.forecasting.commands.predict.flags import MEANINGS
from stagetune.training.forecasting.commands.score.report import targets_panel
from stagetune.training.forecasting.scoring.fans import KEY, draw_fans
from stagetune.training.pipeline.panel import NO_VALUE, Panel, Table
from stagetune.training.pipeline.wording import format_moment
from stagetune.training.report.download import for_excel

PAGE_ROWS = 100
_PAST_ROWS = 20

Style = Callable[[Any], str]
_CHANGE, _SHARE, _SIZE = "{:+z.1%}".format, "{:.0%}".format, "{:.2%}".format
_MOVE, _WHOLE = "{:+z.2%}".format, "{:.0f}".format


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:,.6g}"


def _time(value: pd.Timestamp) -> str:
    return format_moment(value.to_pydatetime())


_COLUMNS: dict[str, tuple[str, Style]] = {
    "symbol": ("Symbol", str),
    "state": ("Forecast", str),
    "origin": ("From", _time),
    "version": ("Version", _WHOLE),
    "last_close": ("Last close", _number),
    "return_q05": ("5%", _CHANGE),
    "return_q50": ("Median", _MOVE),
    "return_q95": ("95%", _CHANGE),
    "range_q50": ("Range", _SIZE),
    "signal": ("Signal", "{:+z.2f}".format),
    "change_since": ("Since", _CHANGE),
    "close_forecasts": ("Scored", _WHOLE),
    "close_skill": ("Skill", _CHANGE),
    "close_coverage_90": ("In band", _SHARE),
    "flags": ("Flags", str),
}
_STEPS: dict[str, tuple[str, Style]] = {
    "timestamp": ("Bar", _time),
    "close_q05": ("Close: 5%", _number),
    "close_q50": ("Median", _number),
    "close_q95": ("95%", _number),
    "close_outcome": ("Actual close", _number),
    "range_q50": ("Range: median", _SIZE),
    "range_outcome": ("Actual range", _SIZE),
    "volume_q50": ("Volume: median", _number),
    "volume_outcome": ("Actual volume", _number),
}
_PAST: dict[str, tuple[str, Style]] = {
    "origin": ("From", _time),
    "version": ("Version", _WHOLE),
    "status": ("Status", lambda status: status.replace("_", " ")),
    "last_close": ("Last close", _number),
    "timestamp": ("To", _time),
    **{name: _STEPS[name] for name in ("close_q05", "close_q50", "close_q95")},
    "outcome": ("Actual close", _number),
}


def symbol_path(name: str, symbol: str) -> str:
    """A browser takes "." and ".." for folders however they are escaped, and no route matches a line break."""
    if symbol in (".", "..") or not symbol.isprintable():
        return f"{page_path(name)}/symbols/?{urlencode({'symbol': symbol})}"
    return f"{page_path(name)}/symbols/{quote(symbol, safe='')}"


def symbol_table(overview: Overview, latest: Latest) -> pd.DataFrame:
    table = latest.symbols().drop(columns="expires")
    standings = {number: overview.standing_of(int(number)) for number in table["version"].dropna().unique()}
    lasts = table["last_close"].where(table["last_close"] > 0)
    returns = {f"return_{level}": table[f"close_{level}"] / lasts - 1 for level in ("q05", "q50", "q95")}
    return table.assign(version_is=table["version"].map(standings), **returns)


def states(table: pd.DataFrame) -> Counter[str]:
    """How many symbols of `symbol_table` are in each state, and how many have a forecast by no live version."""
    return Counter(table["state"]) + Counter(table["version_is"].dropna().loc[lambda it: it != "live"])


@dataclass(frozen=True)
class Listing:
    """A page of the symbols whose name, state or flags hold every word of `q`. `sort` is a column, or -column."""

    q: str
    sort: str
    page: int
    pages: int
    found: int
    headings: dict[str, str]
    rows: list[dict[str, str]]

    @classmethod
    def of(cls, table: pd.DataFrame, query: Mapping[str, str]) -> "Listing":
        shown = _filled(table, _COLUMNS)
        sort = query.get("sort", "") if query.get("sort", "").removeprefix("-") in shown else "symbol"
        found = searched(table, query.get("q", ""))
        found = found.sort_values(sort.removeprefix("-"), ascending=not sort.startswith("-"), kind="stable")
        pages, asked = max(1, -(-len(found) // PAGE_ROWS)), query.get("page", "")[:9]
        page = min(max(1, int(asked)), pages) if asked.isdecimal() else 1
        styles = {name: style for name, (_, style) in shown.items()} | {"version_is": str}
        rows = found[(page - 1) * PAGE_ROWS :][:PAGE_ROWS].to_dict("records")
        cells = [
            {name: "" if pd.isna(row[name]) else style(row[name]) for name, style in styles.items()} for row in rows
        ]
        headings = {name: heading for name, (heading, _) in shown.items()}
        return cls(query.get("q", ""), sort, page, pages, len(found), headings, cells)

    def link(self, **changes: object) -> str:
        return f"?{urlencode({'q': self.q, 'sort': self.sort} | changes)}#forecast"


def searched(table: pd.DataFrame, words: str) -> pd.DataFrame:
    """By name. Failing that, by state, flags or "rolled back", so that the ticker ACT is not found in each of those."""
    for columns in (["symbol"], ["state", "version_is", "flags"]):
        texts = table[columns].astype(object).fillna("").to_numpy()
        is_found = [words.strip().casefold() in " ".join(own).casefold() for own in texts]
        if any(is_found):
            return table[is_found]
    return table[:0]


@dataclass(frozen=True)
class SymbolPage:
    symbol: str
    row: dict[str, Any]
    facts: dict[str, str]
    flags: dict[str, str]
    fans: Panel
    steps: Table
    record: Panel | None
    past: Table
    made_by: list[int]

    restated: float | None
    """The factor by which the prices have changed since the forecast was made."""

    @classmethod
    def of(cls, latest: Latest, row: dict[str, Any]) -> "SymbolPage":
        """`row` has the cells of its row in `symbol_table` that are not blank."""
        symbol, (fans, scale) = row["symbol"], latest.fans(row["symbol"])
        labels = _COLUMNS | {"timestamp": ("To", _time), "newest": ("Newest bar", _time)}
        labels |= {"bars_since": ("Bars since", _WHOLE), "change_since": ("The close since", _MOVE)}
        names = ("origin", "timestamp", "last_close", "signal", "newest", "bars_since", "change_since")
        facts = {labels[name][0]: labels[name][1](row[name]) for name in names if name in row}
        flags = {flag: MEANINGS.get(flag, "") for flag in row.get("flags", "").split()}
        steps = latest.rows_of(symbol).reset_index(drop=True)
        steps = steps.assign(**{f"{fan.target}_outcome": pd.Series(fan.outcome, dtype=float) for fan in fans})
        cards, past = latest.track.of_symbol(symbol) if latest.track and "origin" in row else ([], pd.DataFrame())
        pictures = Panel(f"The forecast of {symbol}", KEY if fans else "", png=draw_fans(fans, are_named=False))
        made_by = sorted(past.loc[past["status"] == "scored", "version"].unique().tolist()) if cards else []
        recent = _shown(past[::-1][:_PAST_ROWS], _PAST)
        record = targets_panel(cards) if cards else None
        restated = 1 / scale if scale > 0 and abs(scale - 1) > ROUNDING else None
        return cls(symbol, row, facts, flags, pictures, _shown(steps, _STEPS), record, recent, made_by, restated)


def _filled(table: pd.DataFrame, columns: Mapping[str, tuple[str, Style]]) -> dict[str, tuple[str, Style]]:
    return {name: own for name, own in columns.items() if name in table and table[name].dropna().ne("").any()}


def _shown(table: pd.DataFrame, columns: Mapping[str, tuple[str, Style]]) -> Table:
    shown = _filled(table, columns)
    rows = [
        [NO_VALUE if pd.isna(row[name]) else style(row[name]) for name, (_, style) in shown.items()]
        for row in table.to_dict("records")
    ]
    return Table([heading for heading, _ in shown.values()], rows)


def as_csv(table: pd.DataFrame) -> bytes:
    """As `predict` writes its table."""
    texts = {"symbol": table["symbol"].map(as_text)} if "symbol" in table else {}
    return for_excel(table.assign(**texts).to_csv(index=False, float_format="%.10g", lineterminator="\n"))


def as_json(table: pd.DataFrame) -> bytes:
    # pandas rounds to a number of decimals, which would leave few digits of a tiny price.
    times = {name: table[name].map(pd.Timestamp.isoformat) for name in ("timestamp", "origin")}
    rows = table.assign(**times).astype(object).where(table.notna(), None).to_dict("records")
    return to_json(rows, inf_nan_mode="null")
