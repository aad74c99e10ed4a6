"""How often the range and the volume pass the statistical model's far quantiles, 1 to 10 bars ahead.

It is fitted on the first 70% of the calendar, and forecasts from every bar of the last 20%.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.splits import trading_calendar
from stagetune.training.forecasting.model.quantiles import MEDIAN
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.model.targets import SIZES, TARGETS
from stagetune.training.forecasting.reading.read import load_bars
from stagetune.training.forecasting.reading.settings import Reading

HORIZON, LOOKBACK = 10, 90
LEVELS = (0.001, 0.01, 0.99, 0.999, 0.9999)


def passed(path: Path) -> Iterator[str]:
    bars = load_bars(str(path), Reading(), lambda _: None)
    calendar = trading_calendar([series.times for series in bars])
    until, start = (calendar[int(share * len(calendar))].item() for share in (0.7, 0.8))
    pieces = (piece for series in bars for piece in series.unbroken())
    rows = {own: np.arange(max(LOOKBACK, own.count_until(start)), len(own) - HORIZON) for own in pieces}
    histories = Histories.joining([Histories.within(own, its, HORIZON) for own, its in rows.items()])
    forecast = Statistical.fit(bars, list(TARGETS), HORIZON, until).forecast(histories)
    for target in (target for target in SIZES if target in forecast.quantiles):
        outcomes = histories.outcomes(target.values)
        known = np.isfinite(outcomes) & (forecast.quantiles[target][MEDIAN] > 0)
        beyond = {
            level: (outcomes - forecast.quantile(level, target, LOOKBACK)) * (level - 0.5) > 0 for level in LEVELS
        }
        rates = ", ".join(f"{100 * level:g}%: {own[known].mean():.3%}" for level, own in beyond.items())
        yield f"{path.stem}, {target.name}, {len(histories):,} origins: {rates}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="price files or folders")
    for path in parser.parse_args().paths:
        print(*passed(path), sep="\n", flush=True)


if __name__ == "__main__":
    main()
