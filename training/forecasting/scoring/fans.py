"""Fan charts: a target's history, the forecast's bands, and what happened if that is known."""

import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Self

import numpy as np
from pydantic import BaseModel

from stagetune.training.forecasting.data.series import Floats, Series
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.model.forecast import Forecast
from stagetune.training.forecasting.model.quantiles import BANDS, QUANTILES
from stagetune.training.forecasting.model.targets import TARGETS, Target
from stagetune.training.forecasting.scoring.panels import titled
from stagetune.training.pipeline.panel import ACCENT, INK, SECOND, figure, png

MOST_FANS = 12
_COLUMNS = 3
_SHORTEST_HISTORY = 30


class Fan(BaseModel):
    symbol: str
    origin: datetime
    target: str
    history: list[float]

    quantiles: dict[int, list[float]]
    """By level, then step."""

    outcome: list[float]

    @classmethod
    def at(cls, series: Series, origin: int, target: Target, quantiles: Mapping[int, Floats], scale: float = 1) -> Self:
        """With as much of the outcome as the series has. `scale` brings its values to that of the quantiles."""
        values, steps = target.values(series), len(quantiles[50])
        return cls(
            symbol=series.symbol,
            origin=series.times[origin].item(),
            target=target.name,
            history=(scale * values[: origin + 1][-max(_SHORTEST_HISTORY, 3 * steps) :]).tolist(),
            quantiles={level: own.tolist() for level, own in quantiles.items()},
            outcome=(scale * values[origin + 1 :][:steps]).tolist(),
        )

    @classmethod
    def of(cls, forecast: Forecast, places: Iterable[int]) -> list[Self]:
        """One for each target of each of these histories."""
        series, origins = forecast.histories.series, forecast.histories.rows
        return [
            cls.at(series[place], origins[place], target, dict(zip(QUANTILES, quantiles[:, place], strict=True)))
            for place in places
            for target, quantiles in forecast.quantiles.items()
        ]


def draw_fans(fans: Sequence[Fan], kind: str = "png") -> bytes:
    columns = min(_COLUMNS, len(fans))
    rows = -(-len(fans) // columns)
    with figure(height=0.5 + rows * (3.2 if columns == 1 else 2.3)) as drawing:
        for place, fan in enumerate(fans):
            axes = drawing.add_subplot(rows, columns, place + 1)
            # Counted in bars, since a time axis would be mostly nights and weekends.
            ahead = np.arange(len(fan.quantiles[50]) + 1)
            quantiles = {level: [fan.history[-1], *values] for level, values in fan.quantiles.items()}
            axes.plot(np.arange(1 - len(fan.history), 1), fan.history, color=INK, linewidth=1, label="history")
            axes.plot(ahead, quantiles[50], color=ACCENT, label="median")
            for band in (50, 90):
                low, high = (QUANTILES[end] for end in BANDS[band])
                shade, label = (ACCENT, 0.3 if band == 50 else 0.13), f"{band}% band"
                axes.fill_between(ahead, quantiles[low], quantiles[high], facecolor=shade, label=label)
            if fan.outcome:
                happened = [fan.history[-1], *fan.outcome]
                axes.plot(happened, color=SECOND, linewidth=1.2, label="what happened")
            axes.set_title(titled(TARGETS[fan.target], f"{fan.symbol[:24]}, {format_time(fan.origin)}"), fontsize=9)
            axes.ticklabel_format(axis="y", useOffset=False)
        drawing.supxlabel("bars after the last one known", fontsize=9)
        drawing.legend(*drawing.axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=5)
        if kind == "png":
            return png(drawing)
        buffer = io.BytesIO()
        drawing.savefig(buffer, format=kind, dpi=120)
        return buffer.getvalue()
