"""The newest recorded forecast, and the record of all of them, for people to look at."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.ledger.loading import on_trading_dates, with_cutoffs
from stagetune.training.forecasting.commands.ledger.recording import PAIR, recorded
from stagetune.training.forecasting.commands.score.drift import broken_promises
from stagetune.training.forecasting.commands.score.report import score_arrivals
from stagetune.training.forecasting.commands.score.status import Arrivals, newest_times
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.scoring.fans import Fan, draw_fans
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.plan import Plan
from stagetune.training.report.layout import Page
from stagetune.training.store.ledger import Ledger

_MOST_FANS = 6
_HISTORY = 30


@dataclass(frozen=True)
class Outlook:
    forecast: Panel | None = None
    symbols: Table | None = None
    record: Page | None = None
    newest_bar: str | None = None
    problems: Sequence[str] = ()


def outlook_of(plan: Plan, config: ForecastConfig, ledger: Ledger) -> Outlook:
    """Writes only to the plan's cache."""
    table = recorded(ledger, ledger.entries())
    if table.empty:
        return Outlook(problems=ledger.problems)
    with current_bars(plan) as bars:
        table = with_cutoffs(on_trading_dates(table, bars), plan)
        arrivals = Arrivals(table, bars, config.data.lookbacks[-1])
        page = score_arrivals(arrivals).page
        warnings = [*page.warnings, *broken_promises(ledger, bars, config.data)]
        newest = _newest(table, arrivals)
        fans, newest_bar = list(islice(_fans(newest, bars), _MOST_FANS)), format_time(newest_times(bars)[-1].item())
    title, subtitle = (
        f"{config.name}: how the forecasts did",
        "The recorded forecasts, against today's bars",
    )
    record = replace(page, title=title, subtitle=subtitle, warnings=warnings)
    if newest.empty:
        return Outlook(record=record, newest_bar=newest_bar)
    first, count = newest.iloc[0], newest["symbol"].nunique()
    text = f"Made by version {first['version']}, from the bar of {format_time(first['origin'].to_pydatetime())}."
    text += f" These are {len(fans)} of {count:,} symbols." if 0 < len(fans) < count else ""
    forecast = Panel("The live forecast", text, png=draw_fans(fans) if fans else None)
    return Outlook(forecast, _horizon_table(newest), record, newest_bar)


def _newest(table: pd.DataFrame, arrivals: Arrivals) -> pd.DataFrame:
    """The rows of each symbol's last forecast, with its `correction`."""
    forecasts = arrivals.forecasts[~arrivals.forecasts["other_size"]].drop_duplicates("symbol", keep="last")
    newest = table.merge(forecasts[[*PAIR, "correction"]], on=PAIR)
    return newest.sort_values(["origin", "symbol", "step"], ascending=[False, True, True])


def _fans(newest: pd.DataFrame, bars: CachedBars) -> Iterator[Fan]:
    """With the bars that have arrived since, and on the forecast's scale, should prices have been adjusted."""
    numbers = {symbol: number for number, symbol in enumerate(bars.symbols)}
    for symbol, rows in newest[newest["symbol"].isin(numbers)].groupby("symbol", sort=False):
        own, origin = slice(*bars.offsets[numbers[symbol] :][:2]), rows["origin"].iloc[0]
        closes, found = bars.values[own, CLOSE], np.flatnonzero(bars.times[own] == origin.to_datetime64())
        if len(found) and closes[found[0]] > 0:
            then = rows["last_close"].iloc[0] * rows["correction"].iloc[0]
            end, closes = found[0] + 1, closes * (then / closes[found[0]])
            yield Fan(
                symbol=symbol,
                origin=origin.to_pydatetime(),
                closes=closes[:end][-max(_HISTORY, 3 * len(rows)) :].tolist(),
                quantiles=[rows[f"close_q{level:02d}"].tolist() for level in QUANTILES],
                outcome=closes[end : end + len(rows)].tolist(),
            )


def _horizon_table(newest: pd.DataFrame) -> Table:
    rows = [
        [
            row.symbol,
            format_time(row.origin.to_pydatetime()),
            format_time(row.timestamp.to_pydatetime()),
            *(f"{price:,.6g}" for price in (row.last_close, row.close_q05, row.close_q50, row.close_q95)),
            str(row.version),
            row.flags,
        ]
        for row in newest.groupby("symbol", sort=False).tail(1).itertuples()
    ]
    return Table(["Symbol", "From", "To", "Last close", "5%", "Median", "95%", "Version", "Flags"], rows)
