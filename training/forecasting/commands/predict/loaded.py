"""What `stagetune.load` returns for a forecasting model."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.engine.memory import keeping_freed_memory
from stagetune.training.engine.world import resolve_device
from stagetune.training.forecasting.commands.freshness import age_warnings
from stagetune.training.forecasting.commands.options import Options
from stagetune.training.forecasting.commands.predict.caveats import UNPROVEN_SIGNAL, caveats
from stagetune.training.forecasting.commands.predict.covariates import checked, to_read, unread
from stagetune.training.forecasting.commands.predict.flags import flag_notes, flags_of
from stagetune.training.forecasting.commands.predict.futures import Futures, plan_futures
from stagetune.training.forecasting.commands.predict.prediction import ForecastBars, PathOptions, Prediction
from stagetune.training.forecasting.commands.predict.request import Request
from stagetune.training.forecasting.config import DataSettings
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.histories import Histories, History
from stagetune.training.forecasting.data.series import Series
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.folder import Ladder, Model
from stagetune.training.forecasting.limits import LONGEST_LOOKBACK
from stagetune.training.forecasting.model.forecast import Forecast, Forecaster
from stagetune.training.forecasting.model.network import Sampling
from stagetune.training.forecasting.model.paths import DEALT_PATHS, SAMPLED_PATHS
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.reading.calendars import calendar_of
from stagetune.training.forecasting.reading.covariates.read import covariate_files, with_covariates
from stagetune.training.forecasting.reading.given_times import times_in_list
from stagetune.training.forecasting.reading.parse_cache import ParseUnit, units
from stagetune.training.forecasting.reading.read import bars_in, units_of
from stagetune.training.forecasting.scoring.fans import fan_figure
from stagetune.training.forecasting.stages.rolling import as_known
from stagetune.training.pipeline.card import read_card

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        stored = read_card(folder) or {}
        self.version = version or stored.get("version", {}).get("number")
        # The mean close depends on the number of paths, so a card of the releases that had a `blend` keeps theirs.
        self._dealt_paths = SAMPLED_PATHS if "blend" in stored else DEALT_PATHS
        self._max_age = max_age
        self._model = Model.load(folder, resolve_device(device))
        self.card = card = self._model.card
        learnt = card.model_dump(include={"timezone", "adjust", "jumps", "horizon"})
        learnt["calendar"] = next((each.exchange for each in card.covariates if each.is_free and each.effects), None)
        self._asked = _data_settings({**learnt, **(data or {})})
        adjust = card.adjust if version or self._asked.adjust == "auto" else self._asked.adjust
        covariates = to_read(card.covariates, self._asked.extra)
        self.reading = self._asked.model_copy(update={"adjust": adjust, "until": None, "covariates": covariates})
        # A config that no longer names a column says that there is none to be had.
        self._withdrawn = set(covariates.names) - set(self._asked.extra.names) if "path" in (data or {}) else set()
        self._calendar = calendar_of(self.reading)

    @keeping_freed_memory()
    def predict(
        self,
        bars: pd.DataFrame,
        *,
        at: Any = None,
        covariates: pd.DataFrame | Sequence[pd.DataFrame] = (),
        return_paths: bool = False,
        **options: Any,
    ) -> Any:
        """Forecasts each symbol of a table of bars from its last bar.

        `at` lists the future timestamps, or a whole calendar; by default each symbol keeps its timetable. The other
        options are those of `stagetune predict`: horizon, quantiles, paths, seed, max_context, greedy, raw,
        temperature, top_p and top_k. Returns a DataFrame with a row for each symbol and step, whose `attrs` hold
        "repaired_bars" and "notes". With `return_paths`, returns that and a second DataFrame with every path's bars.

        The model's covariates are columns of `bars`, of the files of `data.covariates.path`, or of `covariates`: one
        table or several, with a time and perhaps a symbol. Rows without prices give known values for the coming bars.
        """
        made = self._from_frames(bars, at, covariates, Options.of(options), return_paths)
        return (made.table, made.paths) if return_paths else made.table

    @keeping_freed_memory()
    def plot(
        self,
        bars: pd.DataFrame,
        symbols: str | Collection[str] | None = None,
        *,
        at: Any = None,
        covariates: pd.DataFrame | Sequence[pd.DataFrame] = (),
        **options: Any,
    ) -> "Figure":
        """What `predict` would say of `symbols`, or of the first twelve, as a matplotlib figure."""
        chosen = [symbols] if isinstance(symbols, str) else symbols
        return fan_figure(self._from_frames(bars, at, covariates, Options.of(options), False, chosen).forecast)

    def _from_frames(
        self,
        bars: pd.DataFrame,
        at: Any,
        covariates: pd.DataFrame | Sequence[pd.DataFrame],
        options: Options,
        keep_paths: bool,
        symbols: Collection[str] | None = None,
    ) -> Prediction:
        frames = covariates if isinstance(covariates, list | tuple) else [covariates]
        for place, frame in [("bars", bars), *(("covariates", frame) for frame in frames)]:
            if not isinstance(frame, pd.DataFrame):
                fix = "pass a table, such as pandas.read_csv(FILE); `stagetune predict` takes files"
                raise InputError(f"this is a {type(frame).__name__}, not a pandas DataFrame", place=place, fix=fix)
        told: list[str] = []
        times = None if at is None else times_in_list(at, self.reading)
        given, further = units_of(bars), list(map(units_of, frames))
        read = self.with_covariates(bars_in(given, self.reading, told.append), [given], further)
        told += unread(self.card, (with_covariates(read, [frame], self.reading) for frame in further))
        if unknown := [symbol for symbol in symbols or () if symbol not in read]:
            fix = f"choose among the table's, such as {read.symbols[0]!r}"
            raise InputError(f"there are no bars of {unknown[0]!r}", place="symbols", fix=fix)
        made = self.forecast(read, options, times, keep_paths, symbols or None)
        made.table.attrs["notes"][:0] = told
        return made

    def with_covariates(
        self,
        bars: Bars,
        prices: Sequence[Sequence[ParseUnit]],
        last: Sequence[Sequence[ParseUnit]] = (),
        cache: Path | None = None,
    ) -> Bars:
        """From what holds the bars, then from `data.covariates.path`, then from `last`. A later value stands."""
        learnt = [each for each in self.card.covariates if each.effects or not each.is_free]
        if not learnt:
            return bars
        calendar = self._calendar if any(each.is_free for each in learnt) else None
        sources = [*prices, units(covariate_files(self.reading)), *last]
        return with_covariates(bars, sources, self.reading, calendar, cache)

    def forecast(
        self,
        bars: Bars,
        options: Options,
        at: Times | None = None,
        keep_paths: bool = False,
        symbols: Collection[str] | None = None,
    ) -> Prediction:
        """Of `symbols`, or of all. The head reads the others' bars too."""
        ladder, horizons = self._ladder(options, keep_paths), (options.horizon, self.reading.horizon)
        asked = [series for series in bars if symbols is None or series.symbol in symbols]
        given = [series for series in asked if len(series) > 1]
        paths = Request.of(given, at, horizons, keep_paths).paths(options.path_count, self.default_paths(options))
        futures = plan_futures(given, at, horizons, self._calendar, bars.closed)
        known = given if options.raw else [series.spliced() for series in given]
        histories = Histories.at_ends(known, futures.times, list(bars))
        doubts = [] if options.raw else list(checked(self.card, histories, futures.stale, self._withdrawn))

        forecaster, batches, seen = self._plan(ladder, histories, options.raw)
        lookback = max(self.card.lookbacks, default=LONGEST_LOOKBACK)
        made = ForecastBars.make(forecaster, histories, batches, PathOptions(paths, options.seed, lookback, keep_paths))
        flags = flags_of(self.card, given, seen, futures)
        prediction = made.prediction(self.version, flags.values(), options.quantiles, repair=not options.raw)

        notes = [*self._notes(ladder, options, asked, seen, futures), *doubts, *flag_notes(self.card, flags)]
        if self.card.signal_is_real is False and "signal" in prediction.table:
            notes.append(UNPROVEN_SIGNAL)
        if not options.path_count and paths < self.default_paths(options):
            notes.append(f"Each symbol has {paths} paths, since {self._dealt_paths} would be past the limits.")
        prediction.table.attrs["notes"][:0] = notes
        return prediction

    def forecast_moments(
        self,
        moments: Sequence[Sequence[Series]],
        company: Bars,
        fitted: Callable[[list[list[int]]], Iterable[list[int]]],
    ) -> pd.DataFrame:
        """The tables that `forecast` gives of each moment's series, made together, in batches that `fitted` may cut.

        The series are parts of the company's, which have no break that they lack.
        """
        ladder, horizons = self._ladder(options := Options(), keep_paths=False), (None, self.reading.horizon)
        futures = [plan_futures(own, None, horizons, self._calendar, {}) for own in moments]
        for own, coming in zip(moments, futures, strict=True):
            list(checked(self.card, Histories.at_ends(own, coming.times), coming.stale, self._withdrawn))
        spliced, given = Bars(series.spliced() for series in company), [series for own in moments for series in own]
        known = [spliced[series.symbol] for series in given]
        rows = np.array([whole.count_until(series.times[-1]) - 1 for whole, series in zip(known, given, strict=True)])
        histories = Histories(known, rows, np.vstack([coming.times for coming in futures]), list(company))

        forecaster, batches, seen = self._plan(ladder, histories, is_raw=False)
        places = np.split(np.arange(len(given)), np.cumsum([len(own) for own in moments])[:-1])
        paths = Request.of(max(moments, key=len), None, horizons, False).paths(None, self.default_paths(options))
        wanted = PathOptions(paths, options.seed, self.card.lookback, are_kept=False)
        flags = [
            flags
            for own, at, coming in zip(moments, places, futures, strict=True)
            for flags in flags_of(self.card, own, seen[at[0] : at[-1] + 1], coming).values()
        ]
        made = ForecastBars.make(forecaster, histories, fitted(batches), wanted, places)
        return made.prediction(self.version, flags, (), repair=True).table

    def forecast_within(
        self, histories: Histories, bars: Bars, progress: Callable[[list[list[int]]], Iterable[list[int]]]
    ) -> Forecast:
        """The closes' quantiles from past origins among the bars, as they would have been forecast then."""
        ladder, known = self._ladder(Options(), keep_paths=False), as_known(histories, bars)
        closes = np.empty((len(QUANTILES), *histories.future.shape))
        for batch in progress(ladder.batches(known, self.card.uses_backbone)):
            closes[:, batch] = ladder.served.forecast(known[batch]).quantiles[CLOSE_TARGET]
        return Forecast(histories, {CLOSE_TARGET: closes * (histories.last_closes / known.last_closes)[:, None]})

    @property
    def used_until(self) -> datetime | None:
        """The last bar that what it serves may know."""
        return self.card.lineage.seen_until if self.card.uses_backbone else self.card.lineage.used_until

    def default_paths(self, options: Options) -> int:
        return SAMPLED_PATHS if options.raw or self.card.serves_own_paths else self._dealt_paths

    def _ladder(self, options: Options, keep_paths: bool) -> Ladder:
        backbone = self._model.backbone and self._model.backbone.with_context(options.max_context)
        if not backbone and (given := options.model_dump(include={"raw", "max_context"}, exclude_defaults=True)):
            raise InputError("this model has no backbone", place=next(iter(given)), fix="leave the option out")
        if not (backbone and backbone.has_paths):
            _refuse_path_options(options, keep_paths and (options.raw or self.card.serves_own_paths))
        samples = options.path_count or SAMPLED_PATHS
        return Ladder(replace(self._model, backbone=backbone), samples, options.seed, _sampling(options))

    def _plan(
        self, ladder: Ladder, histories: Histories, is_raw: bool
    ) -> tuple[Forecaster, list[list[int]], list[History]]:
        """What forecasts, the places that it takes together, and the part of each history that flags are about."""
        if ladder.raw and is_raw:
            raw = replace(ladder.raw, trims=False)
            return raw, raw.batches(histories), raw.seen(histories)
        lookbacks = [own.last(self.card.history_length(len(own.times))) for own in histories]
        seen = ladder.raw.seen(histories) if ladder.raw else lookbacks
        return ladder.served, ladder.batches(histories, self.card.uses_backbone), seen

    def _notes(
        self, ladder: Ladder, options: Options, asked: Sequence[Series], seen: Sequence[History], futures: Futures
    ) -> Iterator[str]:
        card, newest = self.card, max(series.end for series in asked)
        if ladder.raw and (options.raw or (card.calibration is None and card.serves_samples)):
            yield from ladder.raw.network.quantile_caveats()
        yield from self._settings_set_aside(newest)
        if single := [series.symbol for series in asked if len(series) < 2]:
            yield f"Left out for having only one bar: {', '.join(single)}."
        yield from futures.notes
        if not options.raw:
            yield from caveats(card, seen, ladder.sampling)
        yield from age_warnings(card.lineage, newest, self._max_age)

    def _settings_set_aside(self, newest: datetime) -> Iterator[str]:
        if (cutoff := self._asked.cutoff) is not None and newest > np.datetime64(cutoff, "us").item():
            yield f"The bars are used whole: data.until ({self._asked.until}) cuts only those of data.path."
        if self._asked.adjust != "auto" and bool(self._asked.adjust) != bool(self.reading.adjust):
            prices = "adjusted prices" if self.reading.adjust else "prices as they traded"
            yield f"This version learnt from {prices}, and reads bars that way whatever data.adjust says."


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
