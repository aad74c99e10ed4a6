"""Which forecasts start from a close that has since been corrected, and by how much."""

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.ledger.snapshots import ROUNDING, basis_at, correction_of, unpacked
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.jumps import SPLIT_JUMP, leaps
from stagetune.training.forecasting.data.series import CLOSE

_AFTER_A_LEAP = r"\b(?:split|spike)\b"  # among a row's flags
_DIVIDENDS = 1.1


def corrections(forecasts: pd.DataFrame, bars: CachedBars) -> pd.DataFrame:
    """For forecasts in order of symbol and origin, with the `row` of each origin and its symbol's `first`.

    `correction` is as `correction_of` has it. `assumed` is true where a last close is far from its bar's, and nothing
    shows why: it is then taken as restated.

    Without a basis, the neighbouring forecasts tell. A restatement reaches all earlier origins, so a factor that is
    out of line with both the one before and the one after is a correction.
    """
    forecasts = forecasts[(forecasts["row"] >= 0) & (forecasts["last_close"] > 0)]
    factors = (bars.values[forecasts["row"], CLOSE] / forecasts["last_close"]).where(lambda factor: factor > 0)
    by_symbol = factors.groupby(forecasts["first"])
    before, after = by_symbol.shift(), by_symbol.shift(-1).fillna(1)
    in_line = factors.clip(np.minimum(before, after), np.maximum(before, after))

    # The first has nothing before it, but its flags may say that its bars had a leap of about that size.
    is_first = before.isna()
    is_flagged = forecasts["flags"].str.contains(_AFTER_A_LEAP) if "flags" in forecasts else False
    in_line = in_line.mask(is_first, after.where(is_flagged & leaps(factors, after, SPLIT_JUMP), factors))
    correction = factors / in_line
    correction = correction.where((correction - 1).abs() > ROUNDING, 1)
    assumed = is_first & (correction == 1) & leaps(factors, after, _DIVIDENDS)

    if "basis" in forecasts and (known := forecasts["basis"].notna()).any():
        own = forecasts[known]
        now = basis_at(bars.values, own["row"].to_numpy(), own["first"].to_numpy())
        correction[known], assumed[known] = correction_of(unpacked(own["basis"]), now), False
    return pd.DataFrame({"correction": correction, "assumed": assumed})
