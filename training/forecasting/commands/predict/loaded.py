"""What `stagetune.load` returns for a forecasting model."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.engine.memory import keeping_freed_memory
from stagetune.training.engine.world import resolve_device
from stagetune.training.forecasting.commands.freshness import age_warnings
from stagetune.training.forecasting.commands.options import Options
from stagetune.training.forecasting.commands.predict.caveats import caveats
from stagetune.training.forecasting.commands.predict.flags import flag_notes, flags_of
from stagetune.training.forecasting.commands.predict.futures import plan_futures
from stagetune.training.forecasting.config import DataSettings
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import CLOSE, COLUMNS, Floats, Series
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.folder import Ladder, Model
from stagetune.training.forecasting.limits import LONGEST_HORIZON, MOST_BARS_IN_ALL, MOST_ROWS, too_many_bars
from stagetune.training.forecasting.model.forecast import Forecast, Forecaster
from stagetune.training.forecasting.model.network import Sampling
from stagetune.training.forecasting.model.quantiles import QUANTILES, quantile_columns
from stagetune.training.forecasting.model.targets import Target
from stagetune.training.forecasting.reading.calendars import calendar_of
from stagetune.training.forecasting.reading.given_times import times_in_list
from stagetune.training.forecasting.reading.read import load_bars
from stagetune.training.pipeline.card import read_card

QUANTILE_COLUMNS = quantile_columns()
_COLUMNS = ["symbol", "timestamp", *COLUMNS, *QUANTILE_COLUMNS[1:-1], QUANTILE_COLUMNS[0], QUANTILE_COLUMNS[-1]]
_COLUMNS += ["origin", "step", "last_close"]


@dataclass(frozen=True)
class Prediction:
    forecast: Forecast
    table: pd.DataFrame
    paths: pd.DataFrame | None


class ForecastModel:
    def __init__(
        self,
        folder: Path,
        device: str = "auto",
        data: Mapping[str, Any] | None = None,
        version: int | None = None,
        max_age: str | None = None,
    ) -> None:
        """`data` is what the user has set in a config's data section. An exported folder knows its own `version`.

        A config's `data.adjust` is for the next model that it trains: each of its versions keeps its own.
        """
        self.version = version or (read_card(folder) or {}).get("version", {}).get("number")
        self._max_age = max_age
        self._model = Model.load(folder, resolve_device(device))
        self.card = card = self._model.card
        learnt = card.model_dump(include={"timezone", "adjust", "jumps", "horizon"})
        self._asked = _data_settings({**learnt, **(data or {})})
        adjust = card.adjust if version or self._asked.adjust == "auto" else self._asked.adjust
        self.reading = self._asked.model_copy(update={"adjust": adjust, "until": None})
        self._calendar = calendar_of(self.reading)

    @keeping_freed_memory()
    def predict(self, bars: pd.DataFrame, *, at: Any = None, return_paths: bool = False, **options: Any) -> Any:
        """Forecasts each symbol of a table of bars from its last bar.

        `at` lists the future timestamps, or a whole calendar; by default each symbol keeps its timetable. The other
        options are those of `stagetune predict`: horizon, paths, seed, max_context, greedy, raw, temperature, top_p and
        top_k. Returns a DataFrame with a row for each symbol and step, whose `attrs` hold "repaired_bars" and "notes".
        With `return_paths`, returns that and a second DataFrame with every sampled bar.
        """
        if not isinstance(bars, pd.DataFrame):
            fix = "pass a table, such as pandas.read_csv(FILE); `stagetune predict` takes files"
            raise InputError(f"this is a {type(bars).__name__}, not a pandas DataFrame", place="bars", fix=fix)
        told: list[str] = []
        times = None if at is None else times_in_list(at, self.reading)
        made = self.forecast(load_bars(bars, self.reading, told.append), Options.of(options), times, return_paths)
        made.table.attrs["notes"][:0] = told
        return (made.table, made.paths) if return_paths else made.table

    def forecast(
        self,
        bars: Bars,
        options: Options,
        at: Times | None = None,
        keep_paths: bool = False,
        symbols: Collection[str] | None = None,
    ) -> Prediction:
        """Of `symbols`, or of all. The head reads the others' bars too."""
        card, ladder = self.card, self._ladder(options, keep_paths)
        asked = [series for series in bars if symbols is None or series.symbol in symbols]
        given = [series for series in asked if len(series) > 1]
        _check_size(given, ladder.paths, options.horizon, self.reading.horizon, at, keep_paths)
        futures = plan_futures(given, at, (options.horizon, self.reading.horizon), self._calendar, bars.closed)
        histories = Histories.at_ends(
            [own if options.raw else own.spliced() for own in given], futures.times, list(bars)
        )
        raw = ladder.raw and replace(ladder.raw, trims=not options.raw)
        seen = raw.seen(histories) if raw else [own.last(card.history_length(len(own.times))) for own in histories]
        flags = flags_of(card, given, seen, futures.stale)

        is_uncalibrated = card.calibration is None and card.serves_samples
        notes = raw.network.quantile_caveats() if raw and (options.raw or is_uncalibrated) else []
        notes += self._settings_set_aside(newest := max(series.end for series in asked))
        if single := [series.symbol for series in asked if len(series) < 2]:
            notes.append(f"Left out for having only one bar: {', '.join(single)}.")
        notes += [*futures.notes, *([] if options.raw else caveats(card, seen, ladder.sampling))]
        notes += [*age_warnings(card.lineage, newest, self._max_age), *flag_notes(card, flags)]

        forecaster: Forecaster = raw if raw and options.raw else ladder.served
        batches = raw.batches(histories) if raw and options.raw else ladder.batches(histories, card.uses_backbone)
        quantiles: dict[Target, Floats] = defaultdict(lambda: np.empty((len(QUANTILES), *histories.future.shape)))
        bars_made = np.empty((len(histories), ladder.paths if keep_paths else 1, histories.steps, len(COLUMNS)))
        means = np.empty_like(bars_made[:, :1])
        for batch in batches:
            made = forecaster.forecast(histories[batch])
            for target, values in made.quantiles.items():
                quantiles[target][:, batch] = values
            for own, place in enumerate(batch):
                paths = made[np.array([own])].paths(ladder.paths, options.seed, len(seen[place].times))[0]
                means[place], bars_made[place] = paths.mean(0), paths if keep_paths else 0

        mean_bars = _table(histories, means, repair=not options.raw)
        forecast = Forecast(histories, dict(quantiles))
        table = forecast.table().join(mean_bars[list(COLUMNS)])
        sizes = table.columns.difference(_COLUMNS, sort=False)
        table["version"] = pd.Series(self.version, table.index, "Int64")
        table["flags"] = np.repeat([" ".join(own) for own in flags.values()], histories.steps)
        table = table[[*_COLUMNS, "version", "flags", *sizes]]
        table.attrs = mean_bars.attrs | {"notes": notes}
        return Prediction(forecast, table, _table(histories, bars_made, repair=not options.raw) if keep_paths else None)

    def _ladder(self, options: Options, keep_paths: bool) -> Ladder:
        backbone = self._model.backbone and self._model.backbone.with_context(options.max_context)
        if options.raw and not backbone:
            raise InputError("this model has no backbone", place="raw", fix="leave the option out")
        if not (backbone and backbone.has_paths):
            _refuse_path_options(
                options, keep_paths and (options.raw or (self.card.serves_samples and not self.card.weights))
            )
        paths = 1 if options.greedy else options.paths
        return Ladder(replace(self._model, backbone=backbone), paths, options.seed, _sampling(options))

    def _settings_set_aside(self, newest: datetime) -> Iterator[str]:
        if (cutoff := self._asked.cutoff) is not None and newest > np.datetime64(cutoff, "us").item():
            yield f"The bars are used whole: data.until ({self._asked.until}) cuts only those of data.path."
        if self._asked.adjust != "auto" and bool(self._asked.adjust) != bool(self.reading.adjust):
            prices = "adjusted prices" if self.reading.adjust else "prices as they traded"
            yield f"This version learnt from {prices}, and reads bars that way whatever data.adjust says."


def _check_size(
    given: Sequence[Series], paths: int, horizon: int | None, default: int, at: Times | None, keep_paths: bool
) -> None:
    if not (symbols := len(given)):
        raise InputError("no symbol has two bars to forecast from", fix="give a longer history")
    # A whole calendar sets no horizon.
    listed = len(at) if at is not None and all(at[0] > series.times[-1] for series in given) else None
    steps = horizon or listed or default
    if steps > LONGEST_HORIZON:
        cause = f"it lists {steps:,} times, and the limit of the horizon is {LONGEST_HORIZON:,}"
        raise InputError(cause, place="at", fix="list fewer, or give a horizon")
    sampled = {"paths": paths, "horizon": steps}
    in_all = {"symbols": symbols, **sampled}
    rows = in_all if keep_paths else {"symbols": symbols, "horizon": steps}
    if problem := too_many_bars(sampled) or too_many_bars(rows, MOST_ROWS) or too_many_bars(in_all, MOST_BARS_IN_ALL):
        raise InputError(problem, place="predict", fix="lower one of them")


def _data_settings(data: Mapping[str, Any]) -> DataSettings:
    try:
        return DataSettings.model_validate({**data, "path": "."})
    except ValidationError as error:
        problem = error.errors()[0]
        fix = f"correct it; the keys are {', '.join(DataSettings.model_fields)}"
        raise InputError(problem["msg"], place=f"data.{problem['loc'][0]}", fix=fix) from None


def _refuse_path_options(options: Options, wants_its_paths: bool) -> None:
    cause = "this model has no network that samples paths"
    if given := options.model_dump(include={"greedy", "temperature", "top_p", "top_k"}, exclude_defaults=True):
        raise InputError(cause, place=next(iter(given)), fix="leave the option out: it needs a backbone such as Kronos")
    if wants_its_paths:
        fix = "a blended forecast has paths: use a model trained with calibrate.blend=true, without raw"
        raise InputError(cause, place="save_paths", fix=fix)


def _sampling(options: Options) -> Sampling:
    given = options.model_dump(include={"temperature", "top_p", "top_k"}, exclude_none=True)
    return Sampling(top_k=1) if options.greedy else Sampling(**given, fp32=options.raw)


def _table(histories: Histories, bars: Floats, repair: bool) -> pd.DataFrame:
    """From [history, path, step, column]."""
    _, count, steps, _ = bars.shape
    rows = bars.reshape(-1, len(COLUMNS))
    valid = _valid(rows) if repair else rows
    table = pd.DataFrame(valid, columns=COLUMNS)
    table.insert(0, "symbol", np.repeat(histories.symbols, count * steps))
    table.insert(1, "path", np.tile(np.repeat(np.arange(count), steps), len(histories)))
    table.insert(2, "timestamp", np.tile(histories.future, count).ravel())
    table.attrs["repaired_bars"] = int((valid != rows).any(1).sum())
    return table


def _valid(rows: Floats) -> Floats:
    """The open and the close stand; the high and the low make room for them."""
    valid = rows.copy()
    prices = rows[:, : CLOSE + 1]
    valid[:, 1], valid[:, 2] = prices.max(1), prices.min(1)
    valid[:, CLOSE + 1 :] = valid[:, CLOSE + 1 :].clip(0)
    return valid
