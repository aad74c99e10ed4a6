"""`stagetune predict` for a forecasting model."""

import io
import sys
from pathlib import Path

import pandas as pd

from stagetune.training.files.spreadsheet import as_text
from stagetune.training.forecasting.bars.read import holds_a_forecast, read_bars
from stagetune.training.forecasting.bars.summary import counted
from stagetune.training.forecasting.plot import MOST_FANS, Fan, bars_shown, draw_fans
from stagetune.training.forecasting.predicting.forecaster import QUANTILE_COLUMNS, Forecast, Forecaster
from stagetune.training.forecasting.predicting.given_times import times_in_file
from stagetune.training.forecasting.predicting.options import Options
from stagetune.training.forecasting.windows.origins import CLOSE
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.pipeline.sources.listing import list_files

_TABLES = (".csv", ".parquet", ".pq", ".txt", "")
_IMAGES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def predict(model: Path, request: PredictRequest) -> None:
    given = dict(request.options)
    at, plot, save_paths = (given.pop(name, None) for name in ("at", "plot", "save_paths"))
    _check_outputs([request.input, at], [(request.output, _TABLES), (save_paths, _TABLES), (plot, _IMAGES)])
    _protect_prices(request.input, [request.output, save_paths])
    if request.input == "-" and sys.stdin.isatty():
        raise InputError("there are no bars to forecast from", fix="name a price file or folder after the model")
    forecaster = Forecaster(model, given.pop("device", "auto"), request.data)
    settings, options = forecaster.reading, Options.of(given)

    times = None if at is None else times_in_file(at, settings)
    made = forecaster.forecast(read_bars(request.input, settings, request.tell), options, times, bool(save_paths))
    for note in made.table.attrs["notes"]:
        request.tell(note)

    _write(request.output, _encoded(made.table, request.output))
    if made.paths is not None:
        _write(save_paths, _encoded(made.paths, save_paths))
    if plot:
        _write(plot, draw_fans(_fans(made), plot.suffix[1:].lower()))
        if len(made.histories) > MOST_FANS:
            request.tell(f"The plot shows the first {MOST_FANS} symbols.")
    size = f"{counted(len(made.histories[0].future), 'bar')} for {counted(len(made.histories), 'symbol')}"
    repairs = "" if options.raw else f"; {made.table.attrs['repaired_bars']:,} needed a high, low or volume repaired"
    request.tell(f"Forecast {size}{f' into {request.output}' if request.output else ''}{repairs}.")


def _check_outputs(inputs: list[str | Path | None], outputs: list[tuple[Path | None, tuple[str, ...]]]) -> None:
    """Before any work is done."""
    taken = {Path(path).resolve() for path in inputs if path}
    for path, suffixes in outputs:
        if path is None:
            continue
        if path.suffix.lower() not in suffixes or path.is_dir():
            raise InputError("cannot write this", place=str(path), fix=f"name a {suffixes[0]} or {suffixes[1]} file")
        if path.resolve() in taken:
            raise InputError("it would replace an input or another output", place=str(path), fix="choose another name")
        taken.add(path.resolve())


def _protect_prices(location: str, outputs: list[Path | None]) -> None:
    """In the folder that is being read, an output may replace only an earlier forecast."""
    present = [path for path in outputs if path and path.is_file()]
    inputs = {Path(file.url).resolve() for file in list_files(location)} if present and location != "-" else set()
    for path in present:
        if path.resolve() in inputs and not holds_a_forecast(path):
            raise InputError("it would replace one of the price files", place=str(path), fix="choose another name")


def _encoded(table: pd.DataFrame, path: Path | None) -> bytes:
    if path and path.suffix.lower() in (".parquet", ".pq"):
        buffer = io.BytesIO()
        table.to_parquet(buffer, index=False)
        return buffer.getvalue()
    text: str = table.assign(symbol=table["symbol"].map(as_text)).to_csv(
        index=False, float_format="%.10g", lineterminator="\n"
    )
    return text.encode("utf-8" if path is None or text.isascii() else "utf-8-sig")  # Excel needs the mark


def _write(path: Path | None, content: bytes) -> None:
    if path is None:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        fix = "close any program that has it open, or choose another place"
        raise InputError(f"cannot be written: {error.strerror}", place=str(path), fix=fix) from None


def _fans(made: Forecast) -> list[Fan]:
    steps = len(made.histories[0].future)
    quantiles = made.table[QUANTILE_COLUMNS].to_numpy().reshape(len(made.histories), steps, -1)
    return [
        Fan(
            symbol=history.symbol,
            origin=history.times[-1].item(),
            closes=history.values[-bars_shown(steps) :, CLOSE].tolist(),
            quantiles=own.T.tolist(),
        )
        for history, own in zip(made.histories[:MOST_FANS], quantiles, strict=False)
    ]
