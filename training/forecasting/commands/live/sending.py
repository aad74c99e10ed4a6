"""One tick of the schedule: the champion's forecast from each new or corrected bar, written and then recorded."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stagetune.training.forecasting.commands.current import current_bars, last_times
from stagetune.training.forecasting.commands.ledger.loading import BOOKKEEPING, all_rows_for, is_among
from stagetune.training.forecasting.commands.ledger.recorder import refuse_other_size, served_model
from stagetune.training.forecasting.commands.ledger.recording import last_sent, record, unsent
from stagetune.training.forecasting.commands.ledger.snapshots import ends_of, with_snapshots
from stagetune.training.forecasting.commands.options import Options
from stagetune.training.forecasting.config import ForecastConfig, forecast_config
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.reading.parse_cache import units
from stagetune.training.forecasting.reading.results import protect_prices
from stagetune.training.pipeline.plan import Plan
from stagetune.training.store.ledger import Ledger

_NAMED = 10
_FILES = (".csv", ".parquet")


@dataclass(frozen=True)
class Sent:
    symbols: int
    version: int
    file: Path | None


def send_forecast(plan: Plan, bars: Bars, ledger: Ledger, warn: Callable[[str], None]) -> Sent | None:
    """None if no symbol has a new or corrected bar. The record comes last, so after a kill a tick does it all again."""
    config, ends = forecast_config(plan.config), ends_of(bars)
    earlier = all_rows_for(ledger, ledger.entries(), ends)
    if (new := ends[unsent(ends, earlier)]).empty:
        return None

    from stagetune.training.forecasting.commands.predict.command import write_table  # these bring torch
    from stagetune.training.forecasting.commands.predict.loaded import ForecastModel

    model, file = served_model(plan), _file(config, ends["origin"].max())
    assert model.version is not None
    protect_prices([file], [], config)
    refuse_other_size(load_card(model.folder), bars)
    data = config.data.model_dump(exclude_unset=True)
    forecaster = ForecastModel(model.folder, config.runtime.device, data, model.version.number, config.promote.max_age)
    adjust = forecaster.reading.adjust  # a model keeps the adjustment that it was trained with
    with nullcontext(bars) if adjust == config.data.adjust else current_bars(plan, adjust=adjust) as given:
        files = units(plan.data["data"].files or ())
        joined = forecaster.with_covariates(given, [files], cache=plan.cache / "parsed-covariates-served")
        table = forecaster.forecast(joined, Options(), symbols=set(new["symbol"])).table
    with current_bars(plan, until=None) if config.data.until else nullcontext(bars) as uncut:
        newest = last_times(uncut)

    sent = last_sent(earlier)
    is_again = is_among(sent, new)
    again = f"Forecast again, since their bars were corrected: {_some(sent[is_again])}." if is_again.any() else None
    for note in filter(None, [model.warning, again, *table.attrs["notes"]]):
        warn(note)
    if file:  # with the symbols whose newest bar came in time for an earlier tick, as they were sent then
        whole = pd.concat([part for part in (sent[~is_again].drop(columns=BOOKKEEPING), table) if len(part)])
        write_table(file, whole.sort_values("symbol", kind="stable"))
    count = record(ledger, with_snapshots(table, new), model.version, scheduled=True, newest=newest)
    return Sent(count, model.version.number, file)


def _some(table: pd.DataFrame) -> str:
    symbols = table["symbol"].unique()
    return ", ".join(symbols[:_NAMED]) + (", ..." if len(symbols) > _NAMED else "")


def _file(config: ForecastConfig, origin: pd.Timestamp) -> Path | None:
    if not config.forecast or not config.forecast.output:
        return None
    output = Path(config.forecast.output)
    moment = f"{origin:%Y-%m-%dT%H%M%S}".removesuffix("T000000")
    return output if output.suffix.lower() in _FILES else output / f"{config.name}-{moment}.csv"
