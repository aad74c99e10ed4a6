"""A user's DataFrame as an Arrow table."""

from typing import Any

import pyarrow as pa


def as_arrow(frame: Any) -> Any:
    """The index counts as columns, unless it only numbers the rows."""
    import pandas as pd

    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels = [level for level in levels if level.name is not None or not pd.api.types.is_integer_dtype(level)]
    columns = [*(values for _, values in frame.items()), *levels]
    arrays = []
    for values in columns:
        try:
            arrays.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, TypeError):  # numbers and text in one column
            arrays.append(pa.array(["" if value is None else str(value) for value in values], pa.string()))
    names = ["" if values.name is None else str(values.name) for values in columns]
    return pa.Table.from_arrays(arrays, names)
