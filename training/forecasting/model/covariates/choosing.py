"""Which effects are borne out by bars that they were not fitted on."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.covariates.effects import Covariate, Design, Effect, Situation
from stagetune.training.forecasting.model.covariates.outlook import PARTS
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import Blocks, compare_losses

_FOLDS = 5
_RIDGES = (1.0, 30.0, 300.0)  # a rare event bears little, and a number on few dates needs much
_LIKELY, _DOUBTED = 0.99, 0.25
_SURE = 1.1  # widths of the interval, or 3.6 standard errors
_LARGE = 15  # dates' worth of error saved


class _Test(NamedTuple):
    """The squared error with an effect against that without."""

    ridge: float
    whole: Comparison
    validation: Comparison
    dates: int

    @property
    def is_borne_out(self) -> bool:
        """Many effects are tried, so one that is merely likely must also be large, as that of a rare event may be."""
        if not self.whole.interval or (self.whole.probability or 0) < _LIKELY:
            return False
        gain, (low, high) = self.whole.skill or 0, self.whole.interval
        if gain < _SURE * (high - low) and gain * self.dates < _LARGE:
            return False
        chance = self.validation.probability
        return (self.validation.change or 0) < 0 if chance is None else chance > _DOUBTED


class Trial:
    """The origins are those of training, in folds of whole periods, and then those of validation.

    Validation alone has too few dates to tell a column of the whole market from chance. So an effect must help over
    all of them, each fold forecast from the others, and validation has a veto.
    """

    def __init__(self, situation: Situation, outcomes: Mapping[str, Floats], is_training: np.ndarray) -> None:
        self._situation, self._outcomes, self._is_training = situation, outcomes, is_training
        histories = situation.histories
        dates, self._places = np.unique(histories.origins, return_inverse=True)
        self._reach = max(1, int(np.median(np.searchsorted(dates, histories.future[:, -1]) - self._places)))
        trained = int(self._places[is_training].max(initial=0)) + 1
        self._folds = np.where(is_training, self._places * _FOLDS // trained, _FOLDS)
        self._outlooks = dict(situation.outlooks)

    def choose(self, covariates: Sequence[Covariate]) -> Iterator[Covariate]:
        """The strongest first, each with the effects that add to those before it."""
        for covariate in sorted(covariates, key=self._change_alone):
            design = self._situation.design(covariate)
            for target, part in product(self._outlooks, PARTS):
                outlook, outcomes = self._outlooks[target], self._outcomes[target]
                if (test := self._test(design, outlook.left_over(outcomes, part))) and test.is_borne_out:
                    covariate.effects.append(effect := Effect(target=target, part=part, ridge=test.ridge))
                    effect.fit(design[self._is_training], outlook[self._is_training], outcomes[self._is_training])
                    self._outlooks[target] = effect.applied(design, outlook)
            yield covariate

    def _change_alone(self, covariate: Covariate) -> float:
        design = self._situation.design(covariate)
        tests = (
            self._test(design, outlook.left_over(self._outcomes[target], part))
            for (target, outlook), part in product(self._outlooks.items(), PARTS)
        )
        return sum(min(0, test.whole.change or 0) for test in tests if test)

    def _test(self, design: Design, left_over: Floats) -> _Test | None:
        """None without origins on both sides of the split."""
        usable = np.isfinite(left_over).all(1) & (design.origin[:, 0] > 0)
        *folds, validation = (np.flatnonzero(usable & (self._folds == fold)) for fold in range(_FOLDS + 1))
        if not 0 < len(validation) < usable.sum():
            return None
        sums = [design[fold].sums(left_over[fold]) for fold in folds]
        theirs, ours = np.square(left_over).sum(1), np.zeros((len(_RIDGES), len(left_over)))
        for fold, own in zip([*folds, validation], [*sums, np.zeros(1)], strict=True):
            part, others = design[fold], np.sum(sums, 0) - own
            for place, ridge in enumerate(_RIDGES):
                ours[place, fold] = np.square(left_over[fold] - part.times(design.solve(others, ridge))).sum(1)
        best = int(ours[:, self._is_training].sum(1).argmin())

        def over(origins: np.ndarray) -> Comparison:
            return compare_losses(ours[best, origins], theirs[origins], Blocks(self._places[origins], self._reach))

        return _Test(_RIDGES[best], over(usable), over(validation), len(np.unique(self._places[usable])))
