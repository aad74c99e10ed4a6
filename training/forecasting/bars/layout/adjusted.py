"""Finds the adjusted close that belongs to each set of prices."""

import re
from collections.abc import Sequence

from stagetune.training.forecasting.bars.layout.names import key
from stagetune.training.forecasting.bars.layout.table_layout import PriceColumns, Row

_ADJUSTED = re.compile(
    r"(?:adj(?:usted)?|[qh]fq)clos(?:e|ing)(?:price)?|close(?:price)?(?:adj(?:usted)?|[qh]fq)|adjusted$"
    r"|[前后]?复权收盘价?|收盘价?[前后]复权"
)


def adjusted_close(names: Row, labels: Sequence[Row], series: PriceColumns, is_wide: bool) -> int | None:
    """`labels` are the header's other rows, where a wide table may have its symbols."""
    for column, name in enumerate(map(key, names)):
        if "unadj" not in name and _ADJUSTED.search(name) and column not in series.columns.values():
            whose = [_ADJUSTED.sub("", name), *(key(row[column]) for row in labels)]
            if not is_wide or key(series.symbol or "") in whose:
                return column
    return None
