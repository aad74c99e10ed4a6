"""A portfolio's return on joint paths, and its value at risk at past times beside what came."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import Floats, Rows
from stagetune.training.forecasting.model.forecast import Forecast
from stagetune.training.forecasting.model.joint import Futures, Kind, Track, can_be_joined, grouped
from stagetune.training.forecasting.model.paths import paths_through
from stagetune.training.forecasting.model.targets import CLOSE_TARGET

LEVELS = (0.99, 0.95)
HISTORICAL_SESSIONS = 250
CONTENDERS = {"model": "Joint paths", "historical": "Historical simulation"}
_FEWEST_PATHS, _PATHS_IN_THE_TAIL = 2000, 20


def path_count(level: float) -> int:
    return max(_FEWEST_PATHS, round(_PATHS_IN_THE_TAIL / (1 - level)))


def return_quantiles(forecast: Forecast) -> Floats:
    return forecast.quantiles[CLOSE_TARGET] / forecast.histories.last_closes[:, None] - 1


def path_returns(quantiles: Floats, futures: Futures, places: Rows) -> Floats:
    """[symbol, path, step], since the origin. `quantiles` are those of the returns of the symbols at `places`."""
    return np.maximum(paths_through(quantiles, futures.draws(places).shocks), -1)


def value_at_risk(returns: Floats, level: float | Sequence[float]) -> Floats:
    """As a loss, along the first axis."""
    losses: Floats = np.quantile(0 - returns, level, axis=0, method="hazen")
    return losses


def line_column(contender: str, level: float) -> str:
    return f"{contender}_var_{100 * level:g}"


@dataclass(frozen=True)
class Period:
    """From one session to the next: the places of the forecasts whose first step ends in it, and their weights."""

    places: Rows
    weights: Floats


class Replay:
    """Each period is judged from the bars up to its origins alone. A position counts when its next bar comes."""

    def __init__(self, forecast: Forecast, kind: Kind, levels: Sequence[float], seed: int) -> None:
        self._histories: Histories = (histories := forecast.histories)
        self._quantiles, self._levels, self._seed = return_quantiles(forecast)[..., :1], levels, seed
        series = [own for own, _ in histories.by_series()]
        sessions = kind.sessions(series, [own.times for own in series])
        self._whole = {own: (times, own.spliced().close) for own, times in zip(series, sessions, strict=True)}
        self._kind, self._symbols = kind, histories.symbols

    def periods(self, weights: Mapping[str, float] | None = None) -> list[Period]:
        """By default with equal weights, wherever there are two symbols or more."""
        pairs = zip(self._histories.series, self._histories.rows, strict=True)
        groups = grouped(np.array([self._whole[series][0][row + 1] for series, row in pairs]))
        groups = [places for places in groups if can_be_joined(self._tracks(places))]
        if weights is None:
            return [Period(places, np.full(len(places), 1 / len(places))) for places in groups if len(places) > 1]
        return [Period(places, np.array([weights[self._symbols[place]] for place in places])) for places in groups]

    def losses(self, period: Period) -> Floats:
        """The loss that came, without unexplained jumps, then each contender's value at risk at each level."""
        places, histories = period.places, self._histories
        futures = Futures(self._tracks(places), path_count(max(self._levels)), self._seed)
        paths = path_returns(self._quantiles[:, places], futures, np.arange(len(places)))[..., 0]
        closes = np.array([self._whole[histories.series[place]][1][histories.rows[place] :][:2] for place in places])
        past = futures.past.returns[:, -HISTORICAL_SESSIONS:]
        lines = [value_at_risk(period.weights @ returns, self._levels) for returns in (paths, past)]
        return np.concatenate([[period.weights @ (1 - closes[:, 1] / closes[:, 0])], *lines])

    def table(self, periods: Sequence[Period], losses: Sequence[Floats]) -> pd.DataFrame:
        """A row for each period: its `timestamp`, `positions` and `loss`, and the columns of `line_column`."""
        names = ["loss", *(line_column(contender, level) for contender in CONTENDERS for level in self._levels)]
        firsts = [period.places[0] for period in periods]
        ends = self._histories.future[firsts, 0]
        if self._kind.is_zoned:
            ends = np.array(
                [self._histories.series[place][self._histories.rows[place] + 1 :][:1].instants[0] for place in firsts]
            )
        table = pd.DataFrame(np.reshape(losses, (-1, len(names))), columns=names)
        table.insert(0, "timestamp", ends)
        table.insert(1, "positions", [len(period.places) for period in periods])
        return table

    def _tracks(self, places: Rows) -> list[Track]:
        tracks = []
        for place in places:
            (sessions, closes), end = self._whole[self._histories.series[place]], self._histories.rows[place] + 1
            tracks.append(Track(sessions[:end], closes[:end], sessions[end : end + 1]))
        return tracks
