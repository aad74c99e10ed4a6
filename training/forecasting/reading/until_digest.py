"""What names the data when `data.until` is set: the bars that are left, and not the files that hold them."""

import hashlib
from collections.abc import Sequence

import numpy as np

from stagetune.training.base.hashing import digest_json
from stagetune.training.forecasting.data.bars import TIME, VALUE
from stagetune.training.forecasting.reading.parse_cache import units
from stagetune.training.forecasting.reading.read import temporary_dataset
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.sources.source import SourceFile


def digest_of_bars(files: Sequence[SourceFile], settings: Reading) -> str:
    """One hash for each array, since where the reader ends a chunk may depend on later rows."""
    times_hash, values_hash = hashlib.sha256(), hashlib.sha256()
    rows: dict[str, int] = {}
    with temporary_dataset(units(files), settings) as dataset:
        for symbol, times, values in dataset.chunks():
            rows[symbol] = rows.get(symbol, 0) + len(times)
            times_hash.update(np.asarray(times, TIME).tobytes())
            values_hash.update(np.asarray(values, VALUE).tobytes())
    clocks = {symbol: vars(clock) for symbol, clock in dataset.clocks.items()}
    return digest_json([rows, clocks, times_hash.hexdigest(), values_hash.hexdigest()])
