"""What a covariate changes in the statistical model's forecast: for each target, its centre and its spread.

Each is a linear function of the column's features, fitted to what the forecast so far leaves over, a bar at a time. So
columns follow one another, and a symbol that lacks one is forecast as if there were none.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.covariates.encoding import Encoding, Features
from stagetune.training.forecasting.model.covariates.outlook import Outlook, Part
from stagetune.training.forecasting.model.quantiles import QUANTILES, rounded


@dataclass(frozen=True)
class Design:
    """A regression of [origin, step] that never makes its matrix. An origin's features count by curves of the step.

    They start with what the statistical model has read already, so that a column is left only what it adds to that.
    """

    origin: Floats
    bars: Floats
    curves: Floats
    controls: int

    @classmethod
    def of(cls, features: Features, controls: Floats, horizon: int) -> Self:
        steps = np.minimum(np.arange(1, features.bars.shape[1]), horizon)
        curves = np.column_stack([np.ones(len(steps)), 1 / steps, steps == 1])[:, :horizon]
        origin = np.hstack([controls, features.origin]) * features.is_given[:, None]
        # News after a bar's close moves the next one.
        return cls(origin, np.concatenate([features.bars[:, 1:], features.bars[:, :-1]], 2), curves, controls.shape[1])

    def __getitem__(self, origins: np.ndarray) -> "Design":
        return Design(self.origin[origins], self.bars[origins], self.curves, self.controls)

    def sums(self, outcomes: Floats) -> Floats:
        """The normal equations, with their right side last. Those of several samples add up."""
        origin, curves = self.origin, self.curves
        bars = np.concatenate([self.bars, outcomes[..., None]], 2)
        across = np.tensordot(origin, curves.T @ bars, (0, 0)).reshape(-1, bars.shape[2])
        bars = bars.reshape(-1, bars.shape[2])
        return np.block([[np.kron(origin.T @ origin, curves.T @ curves), across], [across.T, bars.T @ bars]])[:-1]

    def solve(self, sums: Floats, ridge: float) -> Floats:
        """Less what the controls would give by themselves, so that a column earns nothing by them."""
        penalised = sums[:, :-1] + ridge * len(self.curves) * np.eye(len(sums))
        weights, own = np.linalg.solve(penalised, sums[:, -1]), self.controls * self.curves.shape[1]
        weights[:own] -= np.linalg.solve(penalised[:own, :own], sums[:own, -1])
        return weights.astype(np.float64)

    def times(self, weights: Floats) -> Floats:
        of_origin, of_bars = np.split(weights, [self.origin.shape[1] * self.curves.shape[1]])
        changes: Floats = self.origin @ of_origin.reshape(-1, self.curves.shape[1]) @ self.curves.T
        return changes + self.bars @ of_bars


class Effect(BaseModel):
    target: str
    part: Part

    ridge: float
    """As many bars without an effect as are added to the evidence."""

    weights: list[float] = []

    offsets: list[list[float]] = []
    """[step, quantile]: what is explained no longer widens or skews other bars. Further steps take the last."""

    def fit(self, design: Design, outlook: Outlook, outcomes: Floats) -> None:
        left_over = outlook.left_over(outcomes, self.part)
        usable = np.isfinite(left_over).all(1) & (design.origin[:, 0] > 0)
        design, outlook, outcomes = design[usable], outlook[usable], outcomes[usable]
        self.weights = rounded(design.solve(design.sums(left_over[usable]), self.ridge))
        offsets = np.zeros((len(QUANTILES), outcomes.shape[1]))
        if usable.any():
            moved = outlook.moved(self.part, design.times(np.array(self.weights)))
            offsets = moved.misses(outcomes) - outlook.misses(outcomes)
        self.offsets = list(map(rounded, offsets.T))

    def applied(self, design: Design, outlook: Outlook) -> Outlook:
        offsets = np.array(self.offsets)[np.minimum(np.arange(len(design.curves)), len(self.offsets) - 1)]
        moved = outlook.moved(self.part, design.times(np.array(self.weights)))
        return moved.reshaped(offsets.T[:, None] * design.origin[:, :1])


class Covariate(Encoding):
    effects: list[Effect] = Field(default=[])
    """Those that held-out bars bore out. Without any, nothing reads the column."""

    at_close: bool | None = None
    """As in `data.covariates`, so that it is read as it was learnt wherever its values come from."""

    is_free: bool = False
    """Whether it comes from `data.calendar`."""

    exchange: str | None = None
    """That calendar, if it is no file, so that a model folder can make it without a config."""


@dataclass(frozen=True)
class Situation:
    """The statistical model at some origins, before any covariate."""

    histories: Histories
    outlooks: Mapping[str, Outlook]

    controls: Floats
    """[origin, number], starting with a 1."""

    horizon: int
    """That was trained."""

    def design(self, covariate: Encoding) -> Design:
        return Design.of(covariate.features(self.histories), self.controls, self.horizon)

    def after(
        self, covariates: Sequence[Covariate], outcomes: Mapping[str, Floats] | None = None
    ) -> dict[str, Outlook]:
        """With `outcomes`, each effect is first fitted to them."""
        outlooks = dict(self.outlooks)
        for covariate in (covariate for covariate in covariates if covariate.effects):
            design = self.design(covariate)
            for effect in (effect for effect in covariate.effects if effect.target in outlooks):
                if outcomes:
                    effect.fit(design, outlooks[effect.target], outcomes[effect.target])
                outlooks[effect.target] = effect.applied(design, outlooks[effect.target])
        return outlooks
