"""Fan charts: a history of closes, the forecast's bands, and what happened if that is known."""

import io
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel

from stagetune.training.forecasting.data.series import CLOSE, Floats
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.model.quantiles import BANDS, QUANTILES
from stagetune.training.pipeline.panel import ACCENT, INK, SECOND, figure, png

if TYPE_CHECKING:  # it imports torch, which a cached run does without
    from stagetune.training.forecasting.data.histories import History

MOST_FANS = 12
_COLUMNS = 3


class Fan(BaseModel):
    symbol: str
    origin: datetime
    closes: list[float]
    quantiles: list[list[float]]
    outcome: list[float] = []

    @classmethod
    def of(cls, history: "History", quantiles: Floats, outcome: Iterable[float] = ()) -> Self:
        """`quantiles` is [quantile, step], in prices."""
        closes = history.values[-max(30, 3 * len(history.future)) :, CLOSE].tolist()
        origin = history.times[-1].item()
        return cls(symbol=history.symbol, origin=origin, closes=closes, quantiles=quantiles.tolist(), outcome=outcome)


def draw_fans(fans: Sequence[Fan], kind: str = "png") -> bytes:
    columns = min(_COLUMNS, len(fans))
    rows = -(-len(fans) // columns)
    with figure(height=0.5 + rows * (3.2 if columns == 1 else 2.3)) as drawing:
        for place, fan in enumerate(fans):
            axes = drawing.add_subplot(rows, columns, place + 1)
            # Counted in bars, since a time axis would be mostly nights and weekends.
            ahead = np.arange(len(fan.quantiles[0]) + 1)
            quantiles = [[fan.closes[-1], *values] for values in fan.quantiles]
            axes.plot(np.arange(1 - len(fan.closes), 1), fan.closes, color=INK, linewidth=1, label="close")
            axes.plot(ahead, quantiles[QUANTILES.index(50)], color=ACCENT, label="median")
            for band in (50, 90):
                low, high = BANDS[band]
                shade, label = (ACCENT, 0.3 if band == 50 else 0.13), f"{band}% band"
                axes.fill_between(ahead, quantiles[low], quantiles[high], facecolor=shade, label=label)
            if fan.outcome:
                happened = [fan.closes[-1], *fan.outcome]
                axes.plot(happened, color=SECOND, linewidth=1.2, label="what happened")
            axes.set_title(f"{fan.symbol[:24]}, {format_time(fan.origin)}", fontsize=9)
            axes.ticklabel_format(axis="y", useOffset=False)
        drawing.supxlabel("bars after the last one known", fontsize=9)
        drawing.legend(*drawing.axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=5)
        if kind == "png":
            return png(drawing)
        buffer = io.BytesIO()
        drawing.savefig(buffer, format=kind, dpi=120)
        return buffer.getvalue()
