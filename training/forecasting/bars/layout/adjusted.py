"""Finds the adjusted close, or else the factor, that belongs to each set of prices."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from stagetune.training.forecasting.bars.layout.names import key
from stagetune.training.forecasting.bars.layout.table_layout import ColumnRoles, PriceColumns, Row
from stagetune.training.forecasting.bars.settings import Role

_ADJUSTMENTS: dict[Role, re.Pattern[str]] = {
    "adj_close": re.compile(
        r"(?:adj(?:usted|ustment)?|[qh]fq)clos(?:e|ing)(?:price)?|close(?:price)?(?:adj(?:usted)?|[qh]fq)"
        r"|adjusted$|^adjc$|[前后]?复权收盘价?|收盘价?[前后]复权"
    ),
    "adj_factor": re.compile(
        r"(?:cum(?:ulative)?)?(?:adj(?:ust(?:ed|ment|ing)?)?|[qh]fq|split|price)(?:fact(?:or)?|coef(?:ficient)?)"
        r"|cumfact?or|(?:cum|c)facpr|ajexdi|splitratio|[前后]?[复復][权權]因子|調整係数"
    ),
}


def with_adjustments(
    columns: ColumnRoles, names: Row, labels: Sequence[Row], chosen: Mapping[Role, int]
) -> ColumnRoles:
    """`labels` are the header's other rows, where a wide table may have its symbols."""
    if not any(_could_adjust(name) for name in names) and _ADJUSTMENTS.keys().isdisjoint(chosen):
        return columns
    is_wide = len(columns.series) > 1
    given: dict[str, int] = {role: chosen[role] for role in _ADJUSTMENTS if role in chosen and not is_wide}
    series = [replace(one, adjustments=given or dict(_found(names, labels, one, is_wide))) for one in columns.series]
    return replace(columns, series=series)


@lru_cache(maxsize=1 << 16)
def _could_adjust(name: str) -> bool:
    return any(pattern.search(key(name)) for pattern in _ADJUSTMENTS.values())


def _found(names: Row, labels: Sequence[Row], series: PriceColumns, is_wide: bool) -> Iterator[tuple[str, int]]:
    for role, pattern in _ADJUSTMENTS.items():
        for column, name in enumerate(map(key, names)):
            if "unadj" not in name and pattern.search(name) and column not in series.columns.values():
                whose = [pattern.sub("", name), *(key(row[column]) for row in labels)]
                if not is_wide or key(series.symbol or "") in whose:
                    yield role, column
                    break
