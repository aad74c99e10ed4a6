"""What reading found, worded for the log, the manifest and the report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.spacing import describe
from stagetune.training.forecasting.reading.dataset import Dataset, why_empty
from stagetune.training.forecasting.reading.layout.names import key
from stagetune.training.forecasting.reading.rules.quality import RULES
from stagetune.training.forecasting.reading.settings import PRICES, Reading
from stagetune.training.pipeline.panel import Panel, Table

_FIXED_POINT = 1e6
_NAMED = 5


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


def notes(dataset: Dataset) -> dict[str, Any]:
    rows = sum(series.rows for series in dataset.series)
    first = min(series.first["timestamp"] for series in dataset.series)
    last = max(series.last["timestamp"] for series in dataset.series)
    bars = counted(rows, "bar") + (f" of {describe(dataset.bar_size)}" if dataset.bar_size else "")
    return {
        "summary": f"{counted(len(dataset.series), 'symbol')}, {bars}, {first[:10]} to {last[:10]}",
        "symbols": len(dataset.series),
        "rows": rows,
        "bar_size": describe(dataset.bar_size),
        "first_bar": first,
        "last_bar": last,
        "adjusted": dataset.adjusted,
        "repairs": dataset.repairs,
        "repair_examples": dataset.examples,
        "doubts": doubts(dataset),
    }


def passed_over(dataset: Dataset) -> dict[str, str]:
    return {table.name: why_empty(table) for table in dataset.tables if table.has_bars and not table.rows}


def unused_columns(dataset: Dataset) -> list[str]:
    return list(dict.fromkeys(name for table in dataset.tables if table.rows for name in table.unused))


def doubts(dataset: Dataset) -> list[str]:
    """What was read as it stands, and may mean something else."""
    lines = []
    for series in dataset.series:
        prices = [bar[role] for bar in (series.first, series.last) for role in PRICES]
        if all(price >= _FIXED_POINT and price % 1 == 0 for price in prices):
            lines.append(
                f"Prices are large whole numbers (such as {series.symbol} at {prices[-1]:,.0f}). If they are"
                " fixed-point, forecasts come in the same units: divide them by the vendor's scale, such as 1e9"
            )
            break
    plain = [table for table in dataset.tables if table.rows and not table.can_adjust]
    if plain and dataset.settings.adjust is True:
        count = counted(len(plain), "file")
        lines.append(f"data.adjust found no adjusted close in {count} (such as {plain[0].name}); read as they are")
    return lines


def warnings(dataset: Dataset) -> list[str]:
    lines = [RULES[rule].warning(count, dataset.examples[rule]) for rule, count in dataset.repairs.items() if count]
    if empty := passed_over(dataset):
        reasons = "; ".join(f"{name}: {why}" for name, why in list(empty.items())[:3])
        lines.append(f"{counted(len(empty), 'file')} gave no bars (such as {reasons})")
    spellings = defaultdict(list)
    for symbol in dataset.symbols:
        spellings[symbol.casefold().rstrip(".").replace(". ", " ")].append(symbol)
    if alike := next((symbols for symbols in spellings.values() if len(symbols) > 1), None):
        lines.append(f"Symbols spelt almost alike are read as different ones (such as {' and '.join(alike)})")
    return lines + doubts(dataset)


def repairs_panel(notes: Mapping[str, Any]) -> Panel:
    """From the notes of cache-data."""
    examples = notes.get("repair_examples", {})
    rows = [
        [RULES[rule].found, f"{count:,}", RULES[rule].done, examples.get(rule, "")]
        for rule, count in notes["repairs"].items()
        if count and rule in RULES
    ]
    text = " ".join(f"{doubt}." for doubt in notes.get("doubts", ()))
    if not rows:
        clean = "No duplicates, blanks, impossible bars, gaps, likely splits or mixed bar sizes."
        return Panel("Data quality", f"{clean} {text}".strip())
    return Panel("Data quality", text, table=Table(["Found", "Count", "What was done", "Such as"], rows))


def check_columns_were_found(dataset: Dataset, settings: Reading) -> None:
    """A name in `data.columns` need not be in every file, but one that is in none is a slip."""
    if settings.adjust is True and not any(table.can_adjust for table in dataset.tables):
        fix = "name it with data.columns: {adj_close: NAME} or {adj_factor: NAME}, or remove data.adjust"
        raise InputError("no file has an adjusted close or a factor", place="data.adjust", fix=fix)
    for role, name in settings.chosen.items():
        if role in ("adj_close", "adj_factor") and not settings.adjust:
            continue
        read = {table.columns.get(role) for table in dataset.tables}
        if isinstance(name, str) and key(name) not in {key(each) for each in read if each}:
            fix = "check its spelling against the header, or remove it"
            raise InputError(f"no file has a column named {name!r}", place=f"data.columns.{role}", fix=fix)
