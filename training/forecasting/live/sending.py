"""One tick of the schedule: the champion's forecast from each bar that has none yet, written and then recorded."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.bars.results import protect_prices
from stagetune.training.forecasting.bars.settings import FIELDS
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.live.recording import is_among, record, recorded_for
from stagetune.training.registry.locate import FoundModel
from stagetune.training.store.ledger import Ledger

_FILES = (".csv", ".parquet")


@dataclass(frozen=True)
class Sent:
    symbols: int
    version: int
    file: Path | None


def send_forecast(
    config: ForecastConfig, bars: Bars, ledger: Ledger, champion: Callable[[], FoundModel], warn: Callable[[str], None]
) -> Sent | None:
    """None if no symbol has a new bar. The record comes last, so after a kill the next tick does it all again."""
    ends = pd.DataFrame({"symbol": bars.symbols, "origin": bars.times[bars.offsets[1:] - 1]})
    ends = ends[np.diff(bars.offsets) > 1]  # a forecast needs two bars
    earlier = recorded_for(ledger, [entry for entry in ledger.entries() if entry.scheduled], ends)
    if (new := ends[~is_among(ends, earlier)]).empty:
        return None

    from stagetune.training.forecasting.predicting.command import write_table  # these bring torch
    from stagetune.training.forecasting.predicting.forecaster import Forecaster
    from stagetune.training.forecasting.predicting.options import Options

    model, file = champion(), _file(config, ends["origin"].max())
    assert model.version is not None
    protect_prices([file], [], config)
    data = config.data.model_dump(exclude_unset=True)
    forecaster = Forecaster(model.folder, config.runtime.device, data, model.version.number, config.promote.max_age)
    table = forecaster.forecast(_frame(bars, new.index), Options(), at=None, keep_paths=False).table
    for note in filter(None, [model.warning, *table.attrs["notes"]]):
        warn(note)
    if file:  # with the symbols whose newest bar came in time for an earlier tick, as they were sent then
        whole = pd.concat([part for part in (earlier, table) if len(part)])
        write_table(file, whole.sort_values("symbol", kind="stable"))
    return Sent(record(ledger, table, model.version, scheduled=True), model.version.number, file)


def _file(config: ForecastConfig, origin: pd.Timestamp) -> Path | None:
    if not config.forecast or not config.forecast.output:
        return None
    output = Path(config.forecast.output)
    moment = f"{origin:%Y-%m-%dT%H%M%S}".removesuffix("T000000")
    return output if output.suffix.lower() in _FILES else output / f"{config.name}-{moment}.csv"


def _frame(bars: Bars, symbols: "pd.Index[int]") -> pd.DataFrame:
    """These symbols' bars, as `read_bars` gives them."""
    symbol_of = np.repeat(np.arange(len(bars.symbols)), np.diff(bars.offsets))
    rows = np.isin(symbol_of, symbols)
    frame = pd.DataFrame(bars.values[rows], columns=FIELDS, copy=False)
    return frame.assign(symbol=np.array(bars.symbols, object)[symbol_of[rows]], timestamp=bars.times[rows])
