"""Fan charts: a target's history, the forecast's bands, and what happened if that is known."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel, Field

from stagetune.training.base.hashing import digest_json
from stagetune.training.forecasting.data.series import Floats, Series
from stagetune.training.forecasting.data.times import Times, format_time
from stagetune.training.forecasting.model.forecast import Forecast
from stagetune.training.forecasting.model.quantiles import BANDS, QUANTILES
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, RANGE_TARGET, TARGETS, Target
from stagetune.training.pipeline.panel import ACCENT, INK, MUTED, PLOT_WIDTH, SECOND, figure, png

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_FANS = 12
KEY = "Blue is the median, with its 50% and 90% bands. Orange is what happened."
_COLUMNS = 3
_UNKNOWN = np.array([], "M8[us]")
_TITLE_WIDTH, _TITLE_LINES = 34, 4
_SHORTEST_HISTORY = 30


class Fan(BaseModel, ser_json_inf_nan="constants"):  # a bar with a price of zero or less has no range
    symbol: str
    origin: datetime
    target: str
    history: list[float]

    quantiles: dict[int, list[float]]
    """By level, then step."""

    outcome: list[float]

    times: list[datetime] = Field(default=[], exclude=True)
    """Of the history and the steps. A stored fan has none, and its axis counts bars."""

    @classmethod
    def at(
        cls,
        series: Series,
        origin: int,
        target: Target,
        quantiles: Mapping[int, Floats],
        scale: float = 1,
        future: Times = _UNKNOWN,
    ) -> Self:
        """With as much of the outcome as the series has. `scale` brings its values to that of the quantiles."""
        values, steps = target.values(series), len(quantiles[50])
        past = slice(max(0, origin + 1 - max(_SHORTEST_HISTORY, 3 * steps)), origin + 1)
        came = series.times[origin + 1 :][:steps]  # after a holiday that was not foreseen, they are not the forecast's
        ahead = future[future > series.times[origin + len(came)]][: steps - len(came)]
        return cls(
            symbol=series.symbol,
            origin=series.times[origin].item(),
            target=target.name,
            history=(scale * values[past]).tolist(),
            quantiles={level: own.tolist() for level, own in quantiles.items()},
            outcome=(scale * values[origin + 1 :][:steps]).tolist(),
            times=np.concatenate([series.times[past], came, ahead]).astype("M8[us]").tolist(),
        )

    @classmethod
    def of(cls, forecast: Forecast, places: Iterable[int]) -> list[Self]:
        """One for each target of each of these histories."""
        series, origins, future = forecast.histories.series, forecast.histories.rows, forecast.histories.future
        return [
            cls.at(
                series[place],
                origins[place],
                target,
                dict(zip(QUANTILES, quantiles[:, place], strict=True)),
                future=future[place],
            )
            for place in places
            for target, quantiles in forecast.quantiles.items()
        ]


def draw_fans(fans: Sequence[Fan], are_named: bool = True) -> list[bytes]:
    """A picture of each, for a page whose text gives the KEY."""
    pictures = []
    for fan in fans:
        with figure(height=2.4) as drawing:
            _draw(drawing.subplots(), fan, are_named)
            pictures.append(png(drawing))
    return pictures


def fan_figure(forecast: Forecast) -> "Figure":
    """Of the first MOST_FANS histories."""
    fans = Fan.of(forecast, range(min(MOST_FANS, len(forecast.histories))))
    cells = _cells(fans)
    rows, columns = np.max(cells, 0) + 1
    with figure(max(9, columns * PLOT_WIDTH), 0.4 + rows * (3.2 if len(fans) == 1 else 2.5)) as drawing:
        for fan, (row, column) in zip(fans, cells, strict=True):
            _draw(drawing.add_subplot(rows, columns, row * columns + column + 1), fan, is_named=True)
        for axes in drawing.axes:  # or they would be made when it is shown, in matplotlib's own style
            axes.get_yticklabels()
        drawing.legend(*drawing.axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=5)
        return drawing


def _draw(axes: "Axes", fan: Fan, is_named: bool) -> None:
    target = TARGETS[fan.target]
    (_draw_close if target is CLOSE_TARGET else _draw_size)(axes, fan)
    name, about = _fitted(fan.symbol), f"from {format_time(fan.origin)}" if target is CLOSE_TARGET else target.name
    between = ", " if len(fan.symbol.encode()) + len(about) < _TITLE_WIDTH else "\n"
    axes.set_title(f"{name}{between}{about}" if is_named else target.name.capitalize(), fontsize=9)
    if not fan.times:
        axes.set_xlabel("bars after the last one known")
        return
    # Each bar has the same room, or the axis would be mostly nights and weekends.
    origin = len(fan.history) - 1
    stride = max(1, -(-len(fan.times) // 4))
    places = range(origin % stride, len(fan.times), stride)
    has_hours = any(moment.time() != fan.origin.time() for moment in fan.times)
    labels = [
        f"{fan.times[place]:%H:%M\n%-d %b}" if has_hours else f"{fan.times[place]:%-d %b\n%Y}" for place in places
    ]
    axes.set_xticks([place - origin for place in places], labels)


def _fitted(symbol: str) -> str:
    """In lines that fit above a plot. One that is longer still ends in a mark of its own."""
    lines, room = [""], _TITLE_WIDTH
    for letter in symbol:
        if (room := room - (size := 1 + (unicodedata.east_asian_width(letter) in "WF"))) < 0:
            lines.append("")
            room = _TITLE_WIDTH - size
        lines[-1] += letter
    if len(lines) > _TITLE_LINES:
        lines[_TITLE_LINES - 1 :] = [f"… #{digest_json(symbol)[:6]}"]
    return "\n".join(lines)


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
