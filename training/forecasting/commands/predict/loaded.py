"""What `stagetune.load` returns for a forecasting model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
from stagetune.training.forecasting.data.jumps import Breaks, Jumps, find_breaks
from stagetune.training.forecasting.data.series import CLOSE, Floats
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.data.unbroken import spliced
from stagetune.training.forecasting.limits import LONGEST_HORIZON, MOST_BARS_IN_ALL, MOST_ROWS, too_many_bars
from stagetune.training.forecasting.model.network import History, Sampling, load_network
from stagetune.training.forecasting.model.quantiles import QUANTILES, quantile_columns
from stagetune.training.forecasting.model.serving import serve
from stagetune.training.forecasting.reading.calendars import calendar_of
from stagetune.training.forecasting.reading.given_times import times_in_list
from stagetune.training.forecasting.reading.read import bars_from_frame
from stagetune.training.forecasting.reading.settings import FIELDS
from stagetune.training.pipeline.card import read_card

QUANTILE_COLUMNS = quantile_columns()
_COLUMNS = ["symbol", "timestamp", *FIELDS, *QUANTILE_COLUMNS[1:-1], QUANTILE_COLUMNS[0], QUANTILE_COLUMNS[-1]]


@dataclass(frozen=True)
class Forecast:
    histories: list[History]
    table: pd.DataFrame
    paths: pd.DataFrame | None


class Forecaster:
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
        self._network = load_network(folder, resolve_device(device))
        card = self._network.card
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
        made = self.forecast(bars_from_frame(bars, self.reading, told.append), Options.of(options), times, return_paths)
        made.table.attrs["notes"][:0] = told
        return (made.table, made.paths) if return_paths else made.table

    def forecast(self, bars: pd.DataFrame, options: Options, at: Times | None, keep_paths: bool) -> Forecast:
        """`bars` is as `read_bars` gives it."""
        network = self._network.with_context(options.max_context)
        if not network.has_paths:
            _refuse_path_options(options, keep_paths and (options.raw or network.card.blend is None))
        is_uncalibrated = network.card.calibration is None and network.card.uses_network
        notes = network.quantile_caveats() if options.raw or is_uncalibrated else []
        notes += self._settings_set_aside(bars)
        count = 1 if options.greedy else options.paths
        known, stale = self._histories(bars, options, at, count, keep_paths, notes)
        steps = len(known[0].future)
        breaks = {history.symbol: _breaks_from_end(history, self.reading.jumps) for history in known}
        if not options.raw:
            known = [replace(own, values=spliced(own.values, breaks[own.symbol].jumps)) for own in known]
        histories = known if options.raw else [network.trimmed(history) for history in known]
        if not options.raw:
            notes += caveats(network.card, histories, _sampling(options))
        notes += age_warnings(network.card.lineage, bars["timestamp"].max(), self._max_age)
        flags = flags_of(network.card, histories, breaks, stale)
        notes += flag_notes(network.card, flags)

        means = np.empty((len(histories), steps, len(FIELDS)))
        quantiles = np.empty((len(QUANTILES), len(histories), steps))
        kept = np.empty((len(histories), count, steps, len(FIELDS))) if keep_paths else None
        for places in network.batches(histories, count):
            batch = [histories[place] for place in places]
            ask = partial(network.forecast, batch, network.sample_count(count), options.seed, _sampling(options))
            if options.raw:
                made = ask()
            else:
                made = serve(network.card, ask, batch, [known[place] for place in places], count, options.seed)
            quantiles[:, places], means[places] = made.quantiles, made.samples.mean(1)
            if kept is not None:
                kept[places] = made.samples

        table = _table(histories, means[:, None], repair=not options.raw).drop(columns="path")
        table[QUANTILE_COLUMNS] = quantiles.reshape(len(QUANTILES), -1).T
        table = table[_COLUMNS].assign(**self._provenance(histories, flags))
        table.attrs["notes"] = notes
        return Forecast(histories, table, None if kept is None else _table(histories, kept, repair=not options.raw))

    def _settings_set_aside(self, bars: pd.DataFrame) -> Iterator[str]:
        if (cutoff := self._asked.cutoff) is not None and bars["timestamp"].max() > np.datetime64(cutoff, "us"):
            yield f"The bars are used whole: data.until ({self._asked.until}) cuts only those of data.path."
        if self._asked.adjust != "auto" and bool(self._asked.adjust) != bool(self.reading.adjust):
            prices = "adjusted prices" if self.reading.adjust else "prices as they traded"
            yield f"This version learnt from {prices}, and reads bars that way whatever data.adjust says."

    def _provenance(self, histories: Sequence[History], flags: Mapping[str, Sequence[str]]) -> dict[str, Any]:
        """The columns that say where each row came from."""
        steps = len(histories[0].future)
        origins = np.array([history.times[-1] for history in histories])
        return {
            "origin": np.repeat(origins, steps),
            "step": np.tile(np.arange(1, steps + 1), len(histories)),
            "last_close": np.repeat([history.values[-1, CLOSE] for history in histories], steps),
            "version": pd.Series(self.version, range(steps * len(histories)), "Int64"),
            "flags": np.repeat([" ".join(flags[history.symbol]) for history in histories], steps),
        }

    def _histories(
        self, bars: pd.DataFrame, options: Options, at: Times | None, paths: int, keep_paths: bool, notes: list[str]
    ) -> tuple[list[History], set[str]]:
        """Each symbol's bars and future times, and the symbols that are stale."""
        times, values = bars["timestamp"].to_numpy("datetime64[us]"), bars[list(FIELDS)].to_numpy()
        groups = bars.groupby("symbol", sort=False).indices
        spans = {symbol: slice(rows[0], rows[-1] + 1) for symbol, rows in groups.items() if len(rows) > 1}
        if not spans:
            raise InputError("no symbol has two bars to forecast from", fix="give a longer history")
        if single := [symbol for symbol in groups if symbol not in spans]:
            notes.append(f"Left out for having only one bar: {', '.join(single)}.")
        known = {symbol: times[rows] for symbol, rows in spans.items()}
        horizons = options.horizon, self.reading.horizon
        listed = len(at) if at is not None and at[0] > times.max() else None  # a whole calendar sets no horizon
        _check_size(len(known), paths, options.horizon or listed or self.reading.horizon, keep_paths)
        futures = plan_futures(known, at, horizons, self._calendar, bars.attrs.get("closed", {}))
        notes += futures.notes
        histories = [History(name, times[rows], values[rows], futures.times[name]) for name, rows in spans.items()]
        return histories, futures.stale


def _breaks_from_end(history: History, jumps: Jumps) -> Breaks:
    return Breaks(*(rows - len(history.times) for rows in find_breaks(history.values, jumps)))


def _check_size(symbols: int, paths: int, steps: int, keep_paths: bool) -> None:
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
    cause = "this network gives quantiles, and samples no paths"
    if given := options.model_dump(include={"greedy", "temperature", "top_p", "top_k"}, exclude_defaults=True):
        raise InputError(cause, place=next(iter(given)), fix="leave the option out: it needs a Kronos model")
    if wants_its_paths:
        fix = "a blended forecast has paths: use a model trained with calibrate.blend=true, without raw"
        raise InputError(cause, place="save_paths", fix=fix)


def _sampling(options: Options) -> Sampling:
    given = options.model_dump(include={"temperature", "top_p", "top_k"}, exclude_none=True)
    return Sampling(top_k=1) if options.greedy else Sampling(**given, fp32=options.raw)


def _table(histories: Sequence[History], bars: Floats, repair: bool) -> pd.DataFrame:
    """From [history, path, step, column]."""
    _, count, steps, _ = bars.shape
    rows = bars.reshape(-1, len(FIELDS))
    valid = _valid(rows) if repair else rows
    table = pd.DataFrame(valid, columns=FIELDS)
    table.insert(0, "symbol", np.repeat([history.symbol for history in histories], count * steps))
    table.insert(1, "path", np.tile(np.repeat(np.arange(count), steps), len(histories)))
    table.insert(2, "timestamp", np.concatenate([np.tile(history.future, count) for history in histories]))
    table.attrs["repaired_bars"] = int((valid != rows).any(1).sum())
    return table


def _valid(rows: Floats) -> Floats:
    """The open and the close stand; the high and the low make room for them."""
    valid = rows.copy()
    prices = rows[:, : CLOSE + 1]
    valid[:, 1], valid[:, 2] = prices.max(1), prices.min(1)
    valid[:, CLOSE + 1 :] = valid[:, CLOSE + 1 :].clip(0)
    return valid
