"""A target's forecast as a covariate's effect sees it: in logs, and a bar at a time."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.quantiles import BANDS, MEDIAN, QUANTILES

Part = Literal["centre", "spread"]
PARTS: tuple[Part, ...] = ("centre", "spread")

_LARGEST_ERROR = 12  # times its scale, as in the volatility model
_LEAST_FACTOR, _LARGEST_FACTOR = 0.25, 8


@dataclass(frozen=True)
class Outlook:
    quantiles: Floats
    """[quantile, origin, step]: the log of the value plus its floor. NaN where there is none."""

    floors: Floats

    moves: Floats | None = None
    """[origin, step], for the close, whose steps add up: the size of each bar's own move."""

    @classmethod
    def of_close(cls, quantiles: Floats, seasons: Floats) -> Self:
        logs = np.log(np.where((quantiles > 0).all((0, 2), keepdims=True), quantiles, np.nan))
        return cls(logs, np.zeros((len(seasons), 1)), _widths(logs) * seasons / np.sqrt(np.square(seasons).cumsum(1)))

    @classmethod
    def of_size(cls, quantiles: Floats, floors: Floats) -> Self:
        return cls(np.log(quantiles + floors), floors)

    @property
    def is_usable(self) -> np.ndarray:
        return np.asarray(np.isfinite(_widths(self.quantiles)).all(1))

    def values(self) -> Floats:
        return np.maximum(np.exp(self.quantiles) - self.floors, 0)

    def errors(self, outcomes: Floats) -> Floats:
        """[origin, step]: from the median, in logs."""
        errors: Floats = np.log(np.where(outcomes + self.floors > 0, outcomes + self.floors, np.nan))
        errors -= self.quantiles[MEDIAN]
        return errors

    def left_over(self, outcomes: Floats, part: Part) -> Floats:
        """[origin, step]: what `moved` would have had to be given for each bar."""
        errors, unit = self.errors(outcomes), _widths(self.quantiles) if self.moves is None else self.moves
        errors = (errors if self.moves is None else np.diff(errors, prepend=0)) / unit
        if not (is_known := np.isfinite(errors)).any():
            return errors
        usual = max(np.abs(errors[is_known]).mean(), 1e-12)
        errors = errors.clip(-_LARGEST_ERROR * usual, _LARGEST_ERROR * usual)
        if part == "spread":
            return np.abs(errors) / max(np.abs(errors[is_known]).mean(), 1e-12) - 1
        return errors * unit if self.moves is None else errors

    def moved(self, part: Part, changes: Floats) -> Self:
        if part == "centre":
            shifts = changes if self.moves is None else (changes * self.moves).cumsum(1)
            return replace(self, quantiles=self.quantiles + shifts)
        factors, moves = (1 + changes).clip(_LEAST_FACTOR, _LARGEST_FACTOR), self.moves
        if moves is not None:
            before, moves = np.square(moves).cumsum(1), moves * factors
            factors = np.sqrt(np.square(moves).cumsum(1) / before)
        median = self.quantiles[MEDIAN]
        return replace(self, quantiles=median + factors * (self.quantiles - median), moves=moves)

    def misses(self, outcomes: Floats) -> Floats:
        """[quantile, step]: how far each quantile is from holding its share, in widths."""
        widths = _widths(self.quantiles)
        errors = (self.errors(outcomes) + self.quantiles[MEDIAN] - self.quantiles) / widths
        misses = np.array([np.percentile(own, level, axis=0) for own, level in zip(errors, QUANTILES, strict=True)])
        return misses if self.moves is None else (misses - misses[::-1]) / 2  # a lean is the period's drift

    def reshaped(self, offsets: Floats) -> Self:
        """By [quantile, origin, step], in widths."""
        return replace(self, quantiles=np.sort(self.quantiles + offsets * _widths(self.quantiles), 0))

    def __getitem__(self, origins: np.ndarray) -> Self:
        moves = None if self.moves is None else self.moves[origins]
        return replace(self, quantiles=self.quantiles[:, origins], floors=self.floors[origins], moves=moves)


def _widths(quantiles: Floats) -> Floats:
    """Half of the 90% band."""
    low, high = BANDS[90]
    return np.where(quantiles[high] > quantiles[low], (quantiles[high] - quantiles[low]) / 2, np.nan)
