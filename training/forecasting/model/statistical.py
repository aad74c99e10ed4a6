"""The statistical model: the volatility model for the close, and a linear model each for the range and the volume.

The log of a coming bar's range or volume is its season, plus the level of the last 90 bars, plus a linear function of
moving averages and of the same time of day on the last five days. The spread around that follows how rough the symbol's
own bars have lately been. Each step ahead has its own weights and shape, which all symbols share.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
from pydantic import BaseModel

from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.histories import Histories, Stack
from stagetune.training.forecasting.data.series import Floats, Rows, Series
from stagetune.training.forecasting.model.covariates.effects import Covariate, Situation
from stagetune.training.forecasting.model.covariates.outlook import Outlook
from stagetune.training.forecasting.model.forecast import Forecast, once
from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES, QUANTILES, rounded
from stagetune.training.forecasting.model.seasons import LogSeasons
from stagetune.training.forecasting.model.state import LEVEL_BARS, State, floored_logs
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, SIZES, Size, Target
from stagetune.training.forecasting.model.volatility import MEMORY, Volatility, training_series

_MOST_CELLS = 1_000_000  # origins times steps
_COVARIATE_CELLS = (400_000, 150_000)  # to fit them, and to validate them
_FEWEST_BARS = 20
_RIDGE = 30.0
_SHAPE_EVIDENCE = 30
_PRIOR_SHAPE = NORMAL_SCORES * np.sqrt(np.pi / 2)  # normal, with a mean size of 1
_PRIOR_SPREAD = np.array([0.1, 0.2, 0.4, 0.4])  # without data, errors are about as large as they lately were
_LARGEST_ERROR = 6


class Linear(BaseModel):
    """For the range or the volume. The lists have an entry for each step ahead. Further steps take the last."""

    seasons: LogSeasons
    centre: list[list[float]] = []
    spread: list[list[float]] = []
    shape: list[list[float]] = []


@dataclass(frozen=True, eq=False)
class Statistical:
    volatility: Volatility

    sizes: dict[str, Linear]
    """By target."""

    covariates: Sequence[Covariate] = ()

    @property
    def targets(self) -> tuple[Target, ...]:
        return CLOSE_TARGET, *self._sizes

    @property
    def names(self) -> list[str]:
        return [target.name for target in self.targets]

    @property
    def _sizes(self) -> list[Size]:
        return [target for target in SIZES if target.name in self.sizes]

    def state(self, stack: Stack) -> State:
        return State(stack, {name: linear.seasons for name, linear in self.sizes.items()})

    @once
    def states(self, histories: Histories) -> list[tuple[State, Rows]]:
        """Each stack's state, and the places of its histories."""
        return [(self.state(stack), stack.places) for stack in histories.stacks(MEMORY)]

    @once
    def forecast(self, histories: Histories) -> Forecast:
        made = self._from_bars(histories)
        if not (moved := {effect.target for covariate in self.covariates for effect in covariate.effects}):
            return made
        outlooks, quantiles = self._situation(histories).after(self.covariates), dict(made.quantiles)
        for target in (target for target in self.targets if target.name in moved):
            outlook = outlooks[target.name]
            quantiles[target] = np.where(outlook.is_usable[:, None], outlook.values(), quantiles[target])
        return Forecast(histories, quantiles)

    def past_situation(self, histories: Histories) -> tuple[Situation, dict[str, Floats]]:
        """With what followed, by target."""
        return self._situation(histories), {target.name: histories.outcomes(target.values) for target in self.targets}

    def _situation(self, histories: Histories) -> Situation:
        made = self._from_bars(histories).quantiles
        controls, floors = np.ones((len(histories), 7)), np.empty((len(SIZES), len(histories), 1))
        for state, places in self.states(histories):
            controls[places, 1:] = state.averages[:, :2, [1, 3, 4]].reshape(len(places), -1)
            floors[:, places, 0] = [state.floors[target] for target in SIZES]
        seasons = self.volatility.seasons.of(np.column_stack([histories.origins, histories.future]))
        outlooks = {CLOSE_TARGET.name: Outlook.of_close(made[CLOSE_TARGET], seasons)}
        outlooks |= {size.name: Outlook.of_size(made[size], floors[SIZES.index(size)]) for size in self._sizes}
        return Situation(histories, outlooks, controls, len(self.volatility.weights))

    @once
    def _from_bars(self, histories: Histories) -> Forecast:
        """After a long run of zeros, as in files without a volume, a size is 0."""
        made: dict[Target, Floats] = {
            target: np.empty((len(QUANTILES), *histories.future.shape)) for target in self._sizes
        }
        for state, places in self.states(histories) if made else ():
            kinds = state.kinds_ahead(histories.future[places])
            features, days = _features(state), state.same_slots(kinds).mean(3)
            for target in self._sizes:
                linear = self.sizes[target.name]
                steps = np.minimum(np.arange(histories.steps), len(linear.centre) - 1)
                centre, spread, shape = (np.array(each)[steps] for each in (linear.centre, linear.spread, linear.shape))
                of_state, of_days = np.split(centre, [features.shape[1]], 1)
                logs = state.level(target) + state.season(target, kinds)
                logs += features @ of_state.T + (days * of_days).sum(2)
                logs = logs + shape.T[:, None] * np.exp(_roughness(state, target) @ spread.T)
                made[target][:, places] = np.nan_to_num(target.unscored(logs, state.floors[target][:, None]))
        return Forecast(histories, {**self.volatility.forecast(histories).quantiles, **made})

    @classmethod
    def fit(
        cls,
        bars: Bars,
        targets: Sequence[str],
        horizon: int,
        until: datetime,
        since: datetime = datetime.min,
        of_head: Sequence[str] | None = None,
        covariates: Sequence[Covariate] = (),
    ) -> Self:
        """On the bars of that period alone. A size that is always 0 there is left out.

        A trained head reads the forecast of each of its targets. So given those, it has exactly them, even if the
        volume has since started or stopped. The covariates keep their encodings and effects, whose sizes are fitted.
        """
        series, sizes = training_series(bars, since, until), {}
        for target in (target for target in SIZES if target.name in (of_head or targets)):
            if sized := [own for own in series if (target.values(own) > 0).any()]:
                logs = [(own.symbol, own.times, floored_logs(target, own.values)[0][1:]) for own in sized]
                sizes[target.name] = Linear(seasons=LogSeasons.fit(logs))
            elif of_head:
                sizes[target.name] = Linear(seasons=LogSeasons())
        model = cls(Volatility.fit(bars, horizon, until, since), sizes, deepcopy(covariates))
        for covariate in model.covariates:
            covariate.meet(list(bars))
        if sizes:
            model._fit_sizes(series, horizon)
        if any(covariate.effects for covariate in covariates):
            situation, outcomes = model.past_situation(fitting_origins(bars, horizon, (since, until)))
            situation.after(model.covariates, outcomes)
        return model

    def _fit_sizes(self, series: Sequence[Series], horizon: int) -> None:
        share, rng = min(1.0, _MOST_CELLS / horizon / sum(map(len, series))), np.random.default_rng(0)
        samples: dict[Size, list[tuple[Floats, ...]]] = {target: [] for target in self._sizes}
        for own in series:
            origins = np.arange(min(_FEWEST_BARS, len(own) // 2), len(own) - horizon)
            origins = origins[rng.random(len(origins)) < share]
            rows = np.append(origins, len(own) - 1)  # so that even a series without an origin has a state
            state = self.state(Stack.whole(own, rows))
            ahead = np.minimum(rows[:, None] + np.arange(1, horizon + 1), len(own) - 1)
            features, days = _features(state), state.same_slots(state.kinds_ahead(own.times[ahead])).mean(3)
            for target, parts in samples.items():
                outcomes = state.logs[target][0, ahead] - state.level(target)
                blanks = np.isnan(target.values(own)).cumsum()  # the state fills them in, and no fit must learn that
                is_whole = blanks[origins + horizon] == blanks[(origins - LEVEL_BARS).clip(0)]
                kept = np.flatnonzero(np.isfinite(state.floors[target][:-1]) & is_whole)
                parts.append(tuple(part[kept] for part in (features, days, _roughness(state, target), outcomes)))
        for target, parts in samples.items():
            features, days, roughness, outcomes = map(np.concatenate, zip(*parts, strict=True))
            for step in range(horizon):
                _fit_step(self.sizes[target.name], np.hstack([features, days[:, step]]), roughness, outcomes[:, step])


def fitting_origins(bars: Bars, horizon: int, *periods: tuple[datetime, datetime]) -> Histories:
    """For covariates: a sample of the origins whose horizon lies in one of these periods, of which the first trains."""
    parts = []
    for (since, until), cells in zip(periods, _COVARIATE_CELLS, strict=False):
        series = training_series(bars, periods[0][0], until)
        firsts = [max(min(_FEWEST_BARS, len(own) // 2), own.count_until(since)) for own in series]
        rows = [np.arange(first, len(own) - horizon) for first, own in zip(firsts, series, strict=True)]
        share, rng = cells / horizon / max(1, sum(map(len, rows))), np.random.default_rng(0)
        parts += [
            Histories.within(own, its[rng.random(len(its)) < share], horizon)
            for own, its in zip(series, rows, strict=True)
        ]
    return Histories.joining(parts)


def _features(state: State) -> Floats:
    return np.column_stack([np.ones(len(state)), state.averages.reshape(len(state), -1)])


def _roughness(state: State, target: Size) -> Floats:
    return np.column_stack([np.ones(len(state)), state.roughness[target]])


def _fit_step(linear: Linear, features: Floats, roughness: Floats, outcomes: Floats) -> None:
    """Least squares, with each sample weighed by its spread, and wild errors clipped."""
    centre, spread = np.zeros(features.shape[1]), _PRIOR_SPREAD.copy()
    for _ in range(3):
        scale = np.exp(roughness @ spread)
        errors = ((outcomes - features @ centre) / scale).clip(-_LARGEST_ERROR, _LARGEST_ERROR)
        scaled = features / scale[:, None]
        centre += _newton_step(scaled, errors, centre, _RIDGE * 4)
        sizes = np.minimum(np.abs(outcomes - features @ centre) / scale, _LARGEST_ERROR)
        spread += _newton_step(roughness, sizes - 1, spread - _PRIOR_SPREAD, _RIDGE)
    shape = _PRIOR_SHAPE
    if count := len(outcomes):
        seen = np.percentile((outcomes - features @ centre) / np.exp(roughness @ spread), QUANTILES)
        shape = shape + (seen - shape) * count / (count + _SHAPE_EVIDENCE)
    for steps, values in ((linear.centre, centre), (linear.spread, spread), (linear.shape, shape)):
        steps.append(rounded(values))


def _newton_step(features: Floats, errors: Floats, from_prior: Floats, precision: float) -> Floats:
    curvature = features.T @ features + precision * np.eye(len(from_prior))
    return np.linalg.solve(curvature, features.T @ errors - precision * from_prior).astype(np.float64)
