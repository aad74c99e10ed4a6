"""Finds the adjusted close, or else the factor, that belongs to each set of prices."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from stagetune.training.forecasting.reading.cells.numbers import is_number
from stagetune.training.forecasting.reading.layout.evidence import cells
from stagetune.training.forecasting.reading.layout.names import key
from stagetune.training.forecasting.reading.layout.table_layout import ColumnRoles, PriceColumns, Row
from stagetune.training.forecasting.reading.settings import Role

_ADJUSTMENTS: dict[Role, re.Pattern[str]] = {
    "adj_close": re.compile(
        r"(?:adj(?:usted|ustment)?|[qh]fq)clos(?:e|ing)(?:price)?|close(?:price)?(?:adj(?:usted)?|[qh]fq)"
        r"|adjusted$|^adjc$|[前后]?复权收盘价?|收盘价?[前后]复权"
    ),
    "adj_factor": re.compile(
        r"(?:cum(?:ulative)?)?(?:adj(?:ust(?:ed|ment|ing)?)?|[qh]fq|split|price)(?:fact(?:or)?|coef(?:ficient)?)"
        r"|cumfact?or|(?:cum|c)facpr|ajexdi|(?:split|adj(?:ust(?:ment)?)?)ratio|[前后]?[复復][权權]因子|調整係数"
    ),
}


def with_adjustments(
    columns: ColumnRoles, names: Row, labels: Sequence[Row], sample: Sequence[Row], chosen: Mapping[Role, int]
) -> ColumnRoles:
    """`labels` are the header's other rows, where a wide table may have its symbols."""
    if not any(_could_adjust(name) for name in names) and _ADJUSTMENTS.keys().isdisjoint(chosen):
        return columns
    is_wide = len(columns.series) > 1
    names = [
        "" if _could_adjust(name) and _is_a_remark(name, cells(sample, c)) else name for c, name in enumerate(names)
    ]
    given: dict[str, int] = {role: chosen[role] for role in _ADJUSTMENTS if role in chosen and not is_wide}
    series = [replace(one, adjustments=given or dict(_found(names, labels, one, is_wide))) for one in columns.series]
    return replace(columns, series=series)


@lru_cache(maxsize=1 << 16)
def _could_adjust(name: str) -> bool:
    return any(pattern.search(key(name)) for pattern in _ADJUSTMENTS.values())


def _is_a_remark(name: str, own: Sequence[str]) -> bool:
    """Words, or a flag that says whether the prices are adjusted."""
    is_flag = set(own) <= {"0", "1"} and not _ADJUSTMENTS["adj_factor"].search(key(name))
    return bool(own) and (is_flag or not any(map(is_number, own)))


def _found(names: Row, labels: Sequence[Row], series: PriceColumns, is_wide: bool) -> Iterator[tuple[str, int]]:
    for role, pattern in _ADJUSTMENTS.items():
        for column, name in enumerate(map(key, names)):
            if "unadj" not in name and pattern.search(name) and column not in series.columns.values():
                whose = [pattern.sub("", name), *(key(row[column]) for row in labels)]
                if not is_wide or key(series.symbol or "") in whose:
                    yield role, column
                    break
