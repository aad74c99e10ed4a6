"""`stagetune risk`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any

import numpy as np
from pydantic import ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.base.moments import is_before
from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.ledger.recorder import served_model
from stagetune.training.forecasting.commands.options import Options
from stagetune.training.forecasting.commands.predict.caveats import UNPROVEN_SIGNAL
from stagetune.training.forecasting.commands.predict.flags import is_seen
from stagetune.training.forecasting.commands.predict.loaded import ForecastModel
from stagetune.training.forecasting.commands.risk.outlook import Outlook
from stagetune.training.forecasting.commands.risk.positions import Positions, Source
from stagetune.training.forecasting.commands.risk.report import RECORD_FILE, Findings, risk_page
from stagetune.training.forecasting.commands.tables.checks import refuse_jumps
from stagetune.training.forecasting.config import forecast_config
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import Series
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.limits import MOST_ORIGINS
from stagetune.training.forecasting.model.joint import Kind, by_kind
from stagetune.training.forecasting.reading.parse_cache import units
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.forecasting.scoring.breaches import Record
from stagetune.training.forecasting.scoring.portfolio import LEVELS, Replay
from stagetune.training.pipeline.plan import Plan
from stagetune.training.report.archive import Archive
from stagetune.training.report.layout import Page
from stagetune.training.report.page import REPORT_FILE

Progress = Callable[[Sequence[Any], str], Iterable[Any]]
"""Goes through some items, and may show how far it is under a label."""

_LOWEST_LEVEL, _HIGHEST_LEVEL = 0.8, 0.999


@dataclass(frozen=True)
class Question:
    positions: Source
    level: float = LEVELS[0]
    start: str | date | None = None


def run_risk(
    plan: Plan, question: Question, progress: Progress = lambda items, _: items
) -> tuple[dict[str, Any], Page]:
    """Keeps the report in the store. Returns the command's JSON, and the page."""
    config, level = forecast_config(plan.config), _level(question.level)
    start, positions = _start(question.start, config.data), Positions(question.positions)
    with _opened(plan, held_out=False) as (model, bars, warnings):
        weights = positions.weights(bars.symbols)
        kind = _kind([bars[symbol] for symbol in weights])
        # Only its quantiles are wanted, and those rest on no paths but a backbone's samples.
        made = model.forecast(bars, Options(paths=None if model.card.serves_samples else 1), symbols=weights)
        outlook = Outlook.of(made.forecast, kind, weights, level, config.seed)
        origin = made.forecast.histories.origins.max().item()
        warnings += [note for note in made.table.attrs["notes"] if note != UNPROVEN_SIGNAL]
        ends = zip(made.forecast.histories.series, made.forecast.histories.future, strict=True)
        is_a_test = not all(is_seen(series, future[0], model.used_until) for series, future in ends)
    if (seen := model.used_until) and not is_a_test:
        warnings.append(f"The model has learnt from bars up to {format_time(seen)}, after these, so this is no test.")
    table = record = None
    if start:
        levels = list(dict.fromkeys([level, *LEVELS]))
        with _opened(plan, held_out=True) as (judged, bars, _):
            start = _start(question.start, config.data, bars.has_several_zones) or start
            histories = _origins([bars[symbol] for symbol in weights], start, judged.used_until, warnings)
            warnings += _jumps_left_out(histories, weights)
            forecast = judged.forecast_within(histories, bars, lambda batches: progress(batches, "Forecasting"))
            replay = Replay(forecast, kind, levels, config.seed)
            if not (periods := replay.periods(weights)):
                raise InputError("the histories are too short to replay", place="--from", fix="give longer ones")
            table = replay.table(periods, [replay.losses(period) for period in progress(periods, "Replaying")])
        record = Record.of(table, levels)

    found = Findings(config.name, model.version, origin, level, weights, outlook, record, table, warnings)
    page, files = risk_page(found), {} if table is None else {RECORD_FILE: table.to_csv(index=False).encode()}
    asked = [weights, level, str(start), model.version, plan.data_digest]
    folder = Archive(plan.store.storage, config.name).keep("risk", asked, page, files)
    document = {
        "name": config.name,
        "version": model.version,
        "origin": origin.isoformat(),
        "level": level,
        **{name: getattr(outlook, name).tolist() for name in ("var", "es", "volatility")},
        "contributions": outlook.contributions(0),
        "horizon_contributions": outlook.contributions(-1),
        **({**record.document(), "record": str(folder / RECORD_FILE)} if record else {}),
        "verdict": [callout.headline for callout in page.callouts],
        "warnings": list(page.warnings),
        "report": str(folder / REPORT_FILE),
    }
    return document, page


@contextmanager
def _opened(plan: Plan, held_out: bool) -> Iterator[tuple[ForecastModel, Bars, list[str]]]:
    """The champion, the config's bars as that reads them, and warnings."""
    config, found = forecast_config(plan.config), served_model(plan, held_out)
    assert found.version is not None
    data = config.data.model_dump(exclude_unset=True)
    model = ForecastModel(found.folder, config.runtime.device, data, found.version.number, config.promote.max_age)
    with current_bars(plan, adjust=model.reading.adjust) as bars:
        joined = model.with_covariates(bars, [units(plan.data["data"].files or ())])
        yield model, joined, [found.warning] if found.warning else []


def _level(level: object) -> float:
    if not isinstance(level, int | float) or not _LOWEST_LEVEL <= level <= _HIGHEST_LEVEL:
        cause = f"{level!r} is not a number from {_LOWEST_LEVEL} to {_HIGHEST_LEVEL}"
        raise InputError(cause, place="--level", fix="write 0.99 for the loss that is passed one time in 100")
    return float(level)


def _start(start: str | date | None, reading: Reading, in_utc: bool = False) -> datetime | None:
    """A day counts from its start."""
    if start is None:
        return None
    try:
        given = Reading.model_validate({"until": start, "timezone": reading.timezone})
    except ValidationError:
        fix = "write a day (2024-01-31) or a time (2024-01-31 16:00)"
        raise InputError(f"{start!r} is not a date", place="--from", fix=fix) from None
    moment = given.last_moment(in_utc)
    return moment if "T" in str(given.until) else datetime.combine(moment, time.min, moment.tzinfo)


def _kind(held: Sequence[Series]) -> Kind:
    for series in held:
        if len(series) < 2 or series.close[-1] <= 0:
            cause = f"{series.symbol} has {'only one bar' if len(series) < 2 else 'a last close of zero or less'}"
            raise InputError(f"{cause}, and so no return", place="positions", fix="leave it out")
    (kind, ours), *others = by_kind(held).items()
    for other, theirs in others:
        pair = f"{held[ours[0]].symbol} and {held[theirs[0]].symbol}"
        if other.bar_size != kind.bar_size:
            raise InputError(f"{pair} have bars of different sizes", place="positions", fix="give all the same size")
        cause = f"only one of {pair} has a time zone, so their bars could be hours apart"
        raise InputError(cause, place="data.path", fix="set data.timezone to the zone of the other")
    return kind


def _origins(held: Sequence[Series], start: datetime, used_until: datetime | None, warnings: list[str]) -> Histories:
    """Each bar from `start` on that is new to the model and has a bar after it."""
    rows = []
    for series in held:
        first = max(1, series.count_before(start), series.count_until(used_until or datetime.min))
        own = np.arange(first, len(series) - 1)
        rows.append(own[series.close[own] > 0])
    if (count := sum(map(len, rows))) > MOST_ORIGINS:
        cause = f"that takes {count:,} forecasts, and the limit is {MOST_ORIGINS:,}"
        raise InputError(cause, place="--from", fix="start later")
    if not count:
        used = f", and the model has used those up to {format_time(used_until)}" if used_until else ""
        cause = f"there is nothing to replay: the bars end at {format_time(max(own.end for own in held))}{used}"
        raise InputError(cause, place="--from", fix="start earlier, or train with a data.split.test")
    if used_until and not is_before(used_until, start):
        warnings.append(f"The replay starts after {format_time(used_until)}: the model has used the bars until then.")
    parts = [Histories.within(series, own, 1) for series, own in zip(held, rows, strict=True)]
    series_of = [series for part in parts for series in part.series]
    return Histories(series_of, np.concatenate(rows), np.vstack([part.future for part in parts]))


def _jumps_left_out(histories: Histories, weights: Mapping[str, float]) -> Iterator[str]:
    """To take a gain for a split can only add to a loss. To take a loss for one could hide a breach, so that asks."""
    jumps = [
        (series, int(row))
        for series, places in histories.by_series()
        for row in np.intersect1d(series.breaks.jumps, histories.rows[places] + 1)
    ]
    refuse_jumps((own, row) for own, row in jumps if weights[own.symbol] * (own.open[row] - own.close[row - 1]) < 0)
    for series, row in jumps:
        yield (
            f"The replay leaves out the gain from the unexplained jump of {series.symbol} on "
            f"{format_time(series.times[row])}. If it was real, set data.jumps=real."
        )
