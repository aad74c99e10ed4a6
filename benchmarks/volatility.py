"""Sets the volatility model beside GJR-GARCH(1,1) from the `arch` package, by pinball loss 1 to 10 bars ahead.

Both are fitted on the first 70% of the calendar, and forecast from every bar of the last 20%. GARCH is fitted to each
symbol with Student's t, and gets the quantiles of its own training errors at each step, as our model does.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from arch import arch_model

from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.data.splits import trading_calendar
from stagetune.training.forecasting.model.quantiles import QUANTILES, quantile_columns
from stagetune.training.forecasting.model.volatility import Volatility
from stagetune.training.forecasting.reading.read import load_bars
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.forecasting.scoring.outcomes import with_baselines, with_outcomes
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.pipeline.wording import in_words

HORIZON, LOOKBACK = 10, 90
_FEWEST_BARS = 250  # to fit GARCH to


def garch_spreads(logs: Floats, trained: int) -> Floats:
    """[bar, step]: the standard deviation of the log return from each bar on."""
    returns = np.diff(logs, prepend=logs[0])
    unit = returns[:trained].std()
    fitted = arch_model(returns / unit, mean="Zero", p=1, o=1, q=1, dist="t").fit(last_obs=trained, disp="off")
    return unit * np.sqrt(fitted.forecast(horizon=HORIZON, start=0).variance.to_numpy().cumsum(1))


def garch_forecasts(bars: Bars, until: np.datetime64, start: np.datetime64) -> pd.DataFrame:
    tables, errors, steps = [], [], np.arange(1, HORIZON + 1)
    for series in bars:
        symbol, times, closes = series.symbol, series.times, series.close
        if (trained := int((times <= until).sum())) < _FEWEST_BARS or closes.min() <= 0:
            continue
        logs, seen = np.log(closes), np.arange(LOOKBACK, trained - HORIZON)
        spreads = garch_spreads(logs, trained)
        errors.append((logs[seen[:, None] + steps] - logs[seen, None]) / spreads[seen])
        rows = np.flatnonzero(times[:-HORIZON] >= start)
        columns = {"origin": times[rows].repeat(HORIZON), "last_close": closes[rows].repeat(HORIZON)}
        tables.append(
            pd.DataFrame(columns).assign(symbol=symbol, step=np.tile(steps, len(rows)), spread=spreads[rows].ravel())
        )
    table, pooled = pd.concat(tables, ignore_index=True), np.concatenate(errors)
    shapes = np.percentile(np.concatenate([pooled, -pooled]), QUANTILES, axis=0)
    for column, shape in zip(quantile_columns(), shapes, strict=True):
        table[column] = table["last_close"] * np.exp(table["spread"] * shape[table["step"] - 1])
    return table


def compare(path: Path) -> str:
    bars = load_bars(str(path), Reading(adjust=False, jumps="real"), lambda _: None)
    calendar = trading_calendar([series.times for series in bars])
    until, start = calendar[int(0.7 * len(calendar)) - 1], calendar[int(0.8 * len(calendar))]
    began = time.process_time()
    ours = Volatility.fit(bars, HORIZON, until.item())
    seconds = time.process_time() - began
    table = with_outcomes(garch_forecasts(bars, until, start), bars, LOOKBACK)
    scorecard = Scorecard(with_baselines(table, bars, LOOKBACK, ours))
    versus, held = scorecard.compare("volatility", "model"), scorecard.metrics["volatility"]
    garch, own = (scorecard.compare(name, "baseline").change for name in ("model", "volatility"))
    return (
        f"{scorecard.forecasts:,} forecasts; against the random walk: GARCH {garch:+.1%}, ours {own:+.1%}; "
        f"ours against GARCH: {in_words(versus.change or 0, versus.interval)}; our 90% band {held['coverage_90']:.1%}, "
        f"tails {held['below_01']:.2%}, {held['above_99']:.2%}; fitted in {seconds:.1f}s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="price files or folders")
    for path in parser.parse_args().paths:
        print(f"{path.stem}: {compare(path)}", flush=True)


if __name__ == "__main__":
    main()
