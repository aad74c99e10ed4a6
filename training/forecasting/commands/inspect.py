"""`stagetune inspect` for price files."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.columns import are_labels
from stagetune.training.forecasting.data.spacing import describe
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.reading.covariates.read import (
    columns_of,
    covariate_files,
    parsed_covariates,
    refuse_missing,
)
from stagetune.training.forecasting.reading.dataset import Dataset, SeriesFacts
from stagetune.training.forecasting.reading.parse_cache import units
from stagetune.training.forecasting.reading.read import load_bars, price_files, temporary_dataset
from stagetune.training.forecasting.reading.settings import FIELDS, BarSettings
from stagetune.training.forecasting.reading.summary import (
    check_columns_were_found,
    counted,
    notes,
    passed_over,
    repairs_panel,
)
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.recipe import Inspection

_SHOWN = 10


def survey(settings: BarSettings) -> tuple[Dataset, dict[str, str]]:
    """The data, read to its end and measured, and why each file without bars has none."""
    files, others = price_files(settings.path)
    with temporary_dataset(units(files), settings) as dataset:
        check_columns_were_found(dataset, settings)
        for _ in dataset.chunks():
            pass
    return dataset, passed_over(dataset) | dict.fromkeys(others, "it is not a price file")


def inspect(settings: BarSettings) -> Inspection:
    dataset, unused = survey(settings)
    facts = notes(dataset)
    layouts = _layouts(dataset)
    document = {name: value for name, value in facts.items() if name != "summary"} | {
        "layouts": layouts,
        "passed_over": unused,
        "series": [vars(series) | {"bar_size": describe(series.bar_size)} for series in dataset.series],
    }
    panels = [_series_panel(dataset.series, facts["summary"]), _bars_panel(dataset.series[0])]
    panels += [_columns_panel(layouts), repairs_panel(facts)]
    if settings.extra.names:
        document["covariates"] = coverage = _coverage(settings)
        panels.append(_coverage_panel(coverage))
    if unused:
        rows = [[name, why] for name, why in unused.items()]
        panels.append(Panel("Passed over", table=Table(["File", "Why"], _shortened(rows))))
    return Inspection(document, panels)


def _coverage(settings: BarSettings) -> dict[str, dict[str, Any]]:
    files = list({file.url: file for file in (*price_files(settings.path)[0], *covariate_files(settings))}.values())
    bars = load_bars(settings.path, settings)
    with parsed_covariates([units(files)], settings) as parsed:
        refuse_missing(parsed[0], settings)
        bars = bars.with_covariates(dict(columns_of(parsed, bars, settings, None)))
    return {name: _covered(name, name in settings.extra.known, bars) for name in settings.extra.names}


def _covered(name: str, is_known: bool, bars: Bars) -> dict[str, Any]:
    """A bar is covered once there is a value to carry, and has its own if one came since the bar before."""
    having = [(own, column) for own in bars if (column := own.covariates.get(name)) and len(column.times)]
    counts = np.zeros(2)
    for series, column in having:
        first, end = column.arrivals(np.append(series.times[0] - np.timedelta64(1, "us"), series.times))
        counts += np.count_nonzero(end), np.count_nonzero(end > first)
    covered, own = counts / sum(map(len, bars))
    columns = {column for _, column in having}
    are_flags = all(np.isin(column.values, (0, 1)).all() for column in columns)
    return {
        "kind": "known" if is_known else "past",
        "type": "category" if any(are_labels(it.values).any() for it in columns) else "flag" if are_flags else "number",
        "symbols": len(having),
        "coverage": float(covered),
        "own_value": float(own),
        "first": format_time(min(column.times[0] for column in columns)) if columns else None,
        "last": format_time(max(column.times[-1] for column in columns)) if columns else None,
    }


def _coverage_panel(coverage: dict[str, dict[str, Any]]) -> Panel:
    rows = [
        [
            name,
            f"{own['kind']} {own['type']}",
            f"{own['symbols']:,}",
            *(f"{own[share]:.1%}" for share in ("coverage", "own_value")),
            *(own[end] or "" for end in ("first", "last")),
        ]
        for name, own in coverage.items()
    ]
    text = (
        "Shares of all bars. A value is carried forward to the bars that have none of their own. "
        "First and Last are when a value starts to count, which may be the day after its date."
    )
    header = ["Column", "Read as", "Symbols", "Covered", "Own value", "First", "Last"]
    return Panel("Covariates", text, Table(header, rows))


def _layouts(dataset: Dataset) -> list[dict[str, Any]]:
    files = defaultdict(list)
    for table in dataset.tables:
        if table.rows:
            files[tuple(table.columns.items()), table.date_order, tuple(table.unused)].append(table.name)
    return [
        {"columns": dict(columns), "date_order": order, "unused": list(unused), "files": list(dict.fromkeys(names))}
        for (columns, order, unused), names in files.items()
    ]


def _shortened(rows: Sequence[list[str]]) -> list[list[str]]:
    if len(rows) <= _SHOWN + 1:
        return list(rows)
    return [*rows[:_SHOWN], [f"and {len(rows) - _SHOWN:,} more", *[""] * (len(rows[0]) - 1)]]


def _time(bar: dict[str, Any]) -> str:
    return str(bar["timestamp"]).removesuffix("T00:00:00").replace("T", " ")


def _series_panel(series: Sequence[SeriesFacts], summary: str) -> Panel:
    rows = [[one.symbol, f"{one.rows:,}", describe(one.bar_size), _time(one.first), _time(one.last)] for one in series]
    return Panel("Series", summary, Table(["Symbol", "Bars", "Size", "First", "Last"], _shortened(rows)))


def _bars_panel(series: SeriesFacts) -> Panel:
    def number(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 1e6 else f"{value:,.7g}"

    rows = [[_time(bar), *(number(bar[field]) for field in FIELDS)] for bar in (series.first, series.last)]
    return Panel(f"First and last bar of {series.symbol}", table=Table(["Time", *map(str.title, FIELDS)], rows))


def _columns_panel(layouts: Sequence[dict[str, Any]]) -> Panel:
    rows = []
    for layout in layouts:
        columns, files = layout["columns"], layout["files"]
        parts = [f"{role}: {name}" for role, name in columns.items()]
        if layout["date_order"]:
            parts[0] += f" ({layout['date_order']})"
        if "amount" not in columns:
            parts.append("amount: volume × mean price" if "volume" in columns else "no volume")
        where = files[0] if len(files) == 1 else counted(len(files), "file")
        rows.append(
            [where, ", ".join(parts), ", ".join(layout["unused"][:12]) + ", ..." * (len(layout["unused"]) > 12)]
        )
    return Panel("Columns", table=Table(["In", "Read as", "Not used"], _shortened(rows)))
