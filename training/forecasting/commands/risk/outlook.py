"""What a portfolio may lose from its newest bars on. Losses are positive, as shares of what the weights are of."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.limits import MOST_BARS_IN_ALL, MOST_SAMPLED_BARS, too_many_bars
from stagetune.training.forecasting.model.forecast import Forecast
from stagetune.training.forecasting.model.joint import Futures, Kind, can_be_joined
from stagetune.training.forecasting.model.stand_ins import FEWEST_SESSIONS
from stagetune.training.forecasting.scoring.portfolio import path_count, path_returns, return_quantiles, value_at_risk

_CELLS_AT_ONCE = 2_000_000
_AMPLE_PATHS = 20_000


@dataclass(frozen=True)
class Outlook:
    """A step is the next session in which any position trades."""

    var: Floats
    es: Floats
    volatility: Floats

    symbols: list[str]

    shares: Floats
    """[position, step]: of the expected shortfall. They add up to 1, and a hedge's is negative."""

    behind: list[str]
    """Positions that lack a bar which was due. They move with the newest, as if their last close still stood."""

    closed: list[str]
    """Positions that do not trade in the first step."""

    all_open: int | None
    """The place of the first step by which all have traded."""

    @classmethod
    def of(cls, forecast: Forecast, kind: Kind, weights: Mapping[str, float], level: float, seed: int) -> Self:
        histories = forecast.histories
        count = _paths(level, len(histories), histories.steps)
        if not can_be_joined(tracks := kind.tracks(histories)):
            cause = f"no position has over {FEWEST_SESSIONS} bars, which is too few to tell how they move together"
            raise InputError(cause, place="data.path", fix="give a longer history")
        newest = max(tracks, key=lambda track: track.sessions[-1])
        is_behind = [track is not newest and track.ahead[0] <= newest.sessions[-1] for track in tracks]
        tracks = [
            track._replace(ahead=newest.ahead) if late else track for track, late in zip(tracks, is_behind, strict=True)
        ]
        sessions = np.unique([track.ahead for track in tracks])[: histories.steps]
        steps = np.array([np.searchsorted(track.ahead, sessions, "right") - 1 for track in tracks])[:, None]
        futures, quantiles = Futures(tracks, count, seed), return_quantiles(forecast)
        held = np.array([weights[symbol] for symbol in histories.symbols])[:, None, None]

        def gains() -> Iterator[Floats]:
            """[position, path, step], a few at a time: thousands of positions' paths are never held together."""
            size = max(1, _CELLS_AT_ONCE // (count * histories.steps))
            for places in np.split(np.arange(len(tracks)), range(size, len(tracks), size)):
                returns = path_returns(quantiles[:, places], futures, places)
                yield held[places] * (steps[places] >= 0) * np.take_along_axis(returns, steps[places], 2)

        returns = np.sum([part.sum(0) for part in gains()], 0)
        worst = returns.argsort(0)[None, : round(count * (1 - level))]
        shortfalls = -np.vstack([np.take_along_axis(part, worst, 1).mean(1) for part in gains()])
        es = shortfalls.sum(0)
        shares = np.divide(shortfalls, es, out=np.zeros(shortfalls.shape), where=es != 0)
        behind = [symbol for symbol, late in zip(histories.symbols, is_behind, strict=True) if late]
        closed = [symbol for symbol, step in zip(histories.symbols, steps[:, 0, 0], strict=True) if step < 0]
        all_open = next(iter(np.flatnonzero(steps.min((0, 1)) >= 0).tolist()), None)
        figures = value_at_risk(returns, level), es, returns.std(0)
        return cls(*figures, histories.symbols, shares, behind, closed, all_open)

    def contributions(self, step: int) -> dict[str, float]:
        return dict(zip(self.symbols, self.shares[:, step].tolist(), strict=True))


def _paths(level: float, positions: int, steps: int) -> int:
    """More than the level needs where they are cheap, so that the figures hardly depend on the seed."""
    sizes = {
        "paths": max(path_count(level), min(_AMPLE_PATHS, MOST_SAMPLED_BARS // (positions * steps))),
        "horizon": steps,
    }
    if problem := too_many_bars(sizes) or too_many_bars({"positions": positions, **sizes}, MOST_BARS_IN_ALL):
        raise InputError(problem, place="risk", fix="lower data.horizon or --level")
    return sizes["paths"]
