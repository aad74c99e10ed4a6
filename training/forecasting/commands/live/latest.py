"""The newest recorded forecast, and the record of all of them, for people to look at."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import pandas as pd

from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.score.drift import shortfalls
from stagetune.training.forecasting.commands.score.report import score_page
from stagetune.training.forecasting.commands.score.status import Statuses
from stagetune.training.forecasting.commands.score.track import Track
from stagetune.training.forecasting.commands.tables import PAIR
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, VOLUME_TARGET
from stagetune.training.forecasting.scoring.fans import Fan, draw_fans
from stagetune.training.forecasting.scoring.outcomes import quantile_columns_of, targets_in
from stagetune.training.pipeline.panel import NO_VALUE, Panel, Table
from stagetune.training.pipeline.plan import Plan
from stagetune.training.report.layout import Page
from stagetune.training.store.ledger import Ledger

_MOST_FANS = 9


@dataclass(frozen=True)
class RecordedForecasts:
    forecast: Panel | None = None
    symbols: Table | None = None
    record: Page | None = None
    newest_bar: str | None = None
    problems: Sequence[str] = ()


def recorded_forecasts(plan: Plan, config: ForecastConfig, ledger: Ledger) -> RecordedForecasts:
    """Writes only to the plan's cache."""
    with current_bars(plan) as bars:
        track = Track(config, ledger, bars, plan.cache)
        if not (result := track.result()).census.counts:
            return RecordedForecasts(problems=ledger.problems)
        page, newest = score_page(config.name, result), located(track.newest(bars), bars, config.data.lookbacks[-1])
        warnings = [*page.warnings, *ledger.problems, *shortfalls(config, ledger.entries(), bars, result.cards)]
        shown = islice(_fans(newest, bars), _MOST_FANS // len(targets_in(newest.dropna(axis=1, how="all"))))
        fans, newest_bar = [fan for own in shown for fan in own], format_time(bars.newest.end)
    record = replace(page, subtitle="The recorded forecasts, against today's bars", warnings=warnings)
    if newest.empty:
        return RecordedForecasts(record=record, newest_bar=newest_bar)
    first, count, drawn = newest.iloc[0], newest["symbol"].nunique(), len({fan.symbol for fan in fans})
    text = f"Made by version {first['version']}, from the bar of {format_time(first['origin'].to_pydatetime())}."
    text += f" These are {drawn} of {count:,} symbols." if 0 < drawn < count else ""
    forecast = Panel("The live forecast", text, png=draw_fans(fans) if fans else None)
    return RecordedForecasts(forecast, _horizon_table(newest), record, newest_bar)


def located(table: pd.DataFrame, bars: Bars, lookback: int) -> pd.DataFrame:
    """The rows of `Track.newest`, each with its origin's `row` and today's `close` there, and how it was restated."""
    if table.empty:
        return pd.DataFrame(columns=["symbol", "close"])
    known = Statuses(table, bars, lookback).forecasts.filter([*PAIR, "row", "close", "correction", "volume_factor"])
    newest = table.drop(columns="close", errors="ignore").merge(known, on=PAIR)
    return newest.sort_values(["origin", "symbol", "step"], ascending=[False, True, True])


def _fans(newest: pd.DataFrame, bars: Bars) -> Iterator[list[Fan]]:
    """Each symbol's, with the bars that have arrived since, and on the forecast's scale, should they be restated."""
    for symbol, rows in newest[newest["close"] > 0].groupby("symbol", sort=False):
        first, fans = rows.iloc[0], []
        scales = {
            CLOSE_TARGET: first["last_close"] * first["correction"] / first["close"],
            VOLUME_TARGET: 1 / first.dropna().get("volume_factor", 1),
        }
        for target in targets_in(rows):
            quantiles = {level: rows[name].to_numpy() for level, name in quantile_columns_of(target).items()}
            if target is CLOSE_TARGET or (quantiles[95] > 0).any():
                fans.append(Fan.at(bars[symbol], first["row"], target, quantiles, scales.get(target, 1)))
        yield fans


def _horizon_table(newest: pd.DataFrame) -> Table:
    styles = {"range_q50": ("Median range", ".2%"), "volume_q50": ("Median volume", ",.7g")}
    sizes = {name: style for name, style in styles.items() if name in newest and (newest[name] > 0).any()}
    rows = [
        [
            row["symbol"],
            *(format_time(row[name].to_pydatetime()) for name in ("origin", "timestamp")),
            *(f"{row[name]:,.6g}" for name in ("last_close", "close_q05", "close_q50", "close_q95")),
            *(f"{row[name]:{style}}" if row[name] > 0 else NO_VALUE for name, (_, style) in sizes.items()),
            str(row["version"]),
            row["flags"],
        ]
        for row in newest.groupby("symbol", sort=False).tail(1).to_dict("records")
    ]
    header = ["Symbol", "From", "To", "Last close", "5%", "Median", "95%", *(heading for heading, _ in sizes.values())]
    return Table([*header, "Version", "Flags"], rows)
