"""Fan charts: a target's history, the forecast's bands, and what happened if that is known."""

import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel

from stagetune.training.forecasting.data.series import Floats, Series
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.model.forecast import Forecast
from stagetune.training.forecasting.model.quantiles import BANDS, QUANTILES
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, RANGE_TARGET, TARGETS, Target
from stagetune.training.forecasting.scoring.panels import titled
from stagetune.training.pipeline.panel import ACCENT, INK, MUTED, SECOND, figure, png

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_FANS = 12
_COLUMNS = 3
_SHORTEST_HISTORY = 30


class Fan(BaseModel, ser_json_inf_nan="constants"):  # a bar with a price of zero or less has no range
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
    cells = _cells(fans)
    rows, columns = np.max(cells, 0) + 1
    has_sizes = any(fan.target != CLOSE_TARGET.name for fan in fans)
    with figure(11 if has_sizes else 9, 0.5 + rows * (3.2 if len(fans) == 1 else 2.3)) as drawing:
        for fan, (row, column) in zip(fans, cells, strict=True):
            axes, target = drawing.add_subplot(rows, columns, row * columns + column + 1), TARGETS[fan.target]
            # Counted in bars, since a time axis would be mostly nights and weekends.
            (_draw_close if target is CLOSE_TARGET else _draw_size)(axes, fan)
            about = fan.symbol[:24] + (f", {format_time(fan.origin)}" if target is CLOSE_TARGET else "")
            axes.set_title(titled(target, about), fontsize=9)
        drawing.supxlabel("bars after the last one known", fontsize=9)
        drawing.legend(*drawing.axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=5)
        if kind == "png":
            return png(drawing)
        buffer = io.BytesIO()
        drawing.savefig(buffer, format=kind, dpi=120)
        return buffer.getvalue()


def _cells(fans: Sequence[Fan]) -> list[tuple[int, int]]:
    """Each one's row and column: a row for each forecast and a column for each target, unless there is only one."""
    targets = [name for name in TARGETS if any(fan.target == name for fan in fans)]
    if len(targets) == 1:
        return [divmod(place, _COLUMNS) for place in range(len(fans))]
    forecasts = list(dict.fromkeys((fan.symbol, fan.origin) for fan in fans))
    return [(forecasts.index((fan.symbol, fan.origin)), targets.index(fan.target)) for fan in fans]


def _draw_close(axes: "Axes", fan: Fan) -> None:
    ahead = np.arange(len(fan.quantiles[50]) + 1)
    quantiles = {level: [fan.history[-1], *values] for level, values in fan.quantiles.items()}
    axes.plot(np.arange(1 - len(fan.history), 1), fan.history, color=INK, linewidth=1, label="history")
    _draw_bands(axes, ahead, quantiles)
    if fan.outcome:
        axes.plot([fan.history[-1], *fan.outcome], color=SECOND, linewidth=1.2, label="what happened")
    axes.ticklabel_format(axis="y", useOffset=False)


def _draw_size(axes: "Axes", fan: Fan) -> None:
    """In steps, since each bar's size stands by itself and does not start from the last."""
    from matplotlib.ticker import PercentFormatter

    if np.isnan(fan.quantiles[50]).all():
        axes.text(0.5, 0.5, "none at prices of zero or less", ha="center", color=INK)
        axes.set_axis_off()
        return
    axes.stairs(fan.history, np.arange(-len(fan.history), 1) + 0.5, fill=True, color=MUTED)
    edges = np.arange(len(fan.quantiles[50]) + 1).repeat(2)[1:-1] + 0.5
    _draw_bands(axes, edges, {level: np.repeat(values, 2).tolist() for level, values in fan.quantiles.items()})
    axes.plot(np.arange(len(fan.outcome)) + 1, fan.outcome, ".", color=SECOND)
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1) if fan.target == RANGE_TARGET.name else _in_thousands)


def _draw_bands(axes: "Axes", ahead: np.ndarray, quantiles: Mapping[int, list[float]]) -> None:
    axes.plot(ahead, quantiles[50], color=ACCENT, label="median")
    for band, opacity in ((50, 0.3), (90, 0.13)):
        low, high = (quantiles[QUANTILES[end]] for end in BANDS[band])
        axes.fill_between(ahead, low, high, facecolor=(ACCENT, opacity), label=f"{band}% band")


def _in_thousands(value: float, _: float) -> str:
    size, letter = next((unit for unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if value >= unit[0]), (1, ""))
    return f"{value / size:g}{letter}"
