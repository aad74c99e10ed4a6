"""`stagetune predict` for a forecasting model."""

import sys
from pathlib import Path
from typing import cast

import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.base.redaction import redact
from stagetune.training.engine.memory import keeping_freed_memory
from stagetune.training.files.output import check_format, writing
from stagetune.training.files.spreadsheet import as_text
from stagetune.training.forecasting.commands.ledger.recorder import Recorder, refuse_other_options
from stagetune.training.forecasting.commands.options import Options
from stagetune.training.forecasting.commands.predict.loaded import ForecastModel
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.reading.given_times import times_in_file
from stagetune.training.forecasting.reading.parse_cache import units
from stagetune.training.forecasting.reading.read import bars_in, units_of
from stagetune.training.forecasting.reading.results import protect_prices
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.forecasting.scoring.fans import MOST_FANS, fan_figure
from stagetune.training.pipeline.panel import picture
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.recipe import PredictRequest

_TABLES = (".csv", ".parquet", ".pq", ".txt", "")
_IMAGES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


@keeping_freed_memory()
def predict(model: Path, request: PredictRequest, plan: Plan | None) -> None:
    """`plan` is the config's, if the forecast is to be recorded."""
    given = dict(request.options)
    at, plot, save_paths = (given.pop(name, None) for name in ("at", "plot", "save_paths"))
    for path, suffixes in ((request.output, _TABLES), (save_paths, _TABLES), (plot, _IMAGES)):
        check_format(path, suffixes, f"name a {suffixes[0]} or {suffixes[1]} file")
    protect_prices([request.output, save_paths, plot], [request.input, at])
    if request.input == "-" and sys.stdin.isatty():
        raise InputError("there are no bars to forecast from", fix="name a price file or folder after the model")
    config = cast(ForecastConfig | None, request.config)
    if given.pop("record", False) and not plan:
        raise InputError("a model folder has no ledger", place="--record", fix="name the config instead")
    max_age = config.promote.max_age if config else None
    forecaster = ForecastModel(model, given.pop("device", "auto"), request.data, request.version, max_age)
    settings, options = forecaster.reading, Options.of(given)
    recorder = Recorder(plan, model, request.version) if plan else None
    if recorder:
        # Further quantiles only add columns, which are not recorded.
        paths = None if options.paths == forecaster.default_paths(options) else options.paths
        refuse_other_options(
            options.model_copy(update={"quantiles": (), "paths": paths}), at is not None, settings.horizon
        )

    times = None if at is None else times_in_file(at, settings)
    bars = bars_in(given_units := units_of(request.input), settings, request.tell)
    known = recorder.take(bars, settings.adjust, redact(request.input)) if recorder else bars
    # The served forecast reads the config's values, wherever it has any.
    prices = [given_units, *([units(plan.data["data"].files or ())] if plan else [])]
    made = forecaster.forecast(
        forecaster.with_covariates(known, prices), options, times, bool(save_paths), set(bars.symbols)
    )
    for note in made.table.attrs["notes"]:
        request.tell(note)

    write_table(request.output, made.table)
    if recorder:
        for line in recorder.keep(made.table.drop(columns=made.further)):
            request.tell(line)
    if made.paths is not None:
        write_table(save_paths, made.paths)
    histories = made.forecast.histories
    if plot:
        with writing(plot) as output:
            output.write(picture(fan_figure(made.forecast), plot.suffix[1:].lower()))
        if len(histories) > MOST_FANS:
            request.tell(f"The plot shows the first {MOST_FANS} symbols.")
    size = f"{counted(histories.steps, 'bar')} for {counted(len(histories), 'symbol')}"
    repairs = "" if options.raw else f"; {made.table.attrs['repaired_bars']:,} needed a high, low or volume repaired"
    request.tell(f"Forecast {size}{f' into {request.output}' if request.output else ''}{repairs}.")


def write_table(path: Path | None, table: pd.DataFrame) -> None:
    with writing(path) as output:
        if path and path.suffix.lower() in (".parquet", ".pq"):
            output.write(table.to_parquet(index=False))
        else:
            table = table.assign(symbol=table["symbol"].map(as_text))
            output.write(table.to_csv(index=False, float_format="%.10g", lineterminator="\n").encode())
