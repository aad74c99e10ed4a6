"""The sizes past which a forecast is refused at once, since it would fill the memory or never end."""

import math
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

LONGEST_HORIZON = 10_000
LONGEST_LOOKBACK = 100_000
MOST_LOOKBACKS = 20
MOST_COVARIATES = 100
MOST_PATHS = 100_000
MOST_ORIGINS = 1_000_000

SAMPLED_ORIGINS = 500
"""How many origins a backbone samples paths from, unless more are asked for and they are what is served."""

MOST_SAMPLED_BARS = 5_000_000
"""For one symbol from one origin: paths times steps."""

MOST_BARS_IN_ALL = 200_000_000
"""The same over all the symbols of a forecast, or all the origins of a split."""

MOST_ROWS = 20_000_000
"""In a table of forecasts, or of paths."""

Horizon = Annotated[int, Field(ge=1, le=LONGEST_HORIZON)]
PathCount = Annotated[int, Field(ge=1, le=MOST_PATHS)]


def too_many_bars(sizes: Mapping[str, int], limit: int = MOST_SAMPLED_BARS) -> str | None:
    """In words, if the product of these named sizes is over the limit."""
    if (bars := math.prod(sizes.values())) <= limit:
        return None
    factors = " times ".join(f"{name} ({size:,})" for name, size in sizes.items())
    return f"{factors} is {bars:,} bars, and the limit is {limit:,}"
