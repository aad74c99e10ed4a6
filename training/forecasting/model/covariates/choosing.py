"""Which effects are borne out by bars that they were not fitted on."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.covariates.effects import Covariate, Design, Effect, Situation
from stagetune.training.forecasting.model.covariates.outlook import PARTS
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import Blocks, compare_losses

_FOLDS = 5
_SURE = 0.975
_DOUBTED = 0.25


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
                if self._is_borne_out(*self._test(design, outlook.left_over(outcomes, part))):
                    covariate.effects.append(effect := Effect(target=target, part=part))
                    effect.fit(design[self._is_training], outlook[self._is_training], outcomes[self._is_training])
                    self._outlooks[target] = effect.applied(design, outlook)
            yield covariate

    def _change_alone(self, covariate: Covariate) -> float:
        design = self._situation.design(covariate)
        tests = (
            self._test(design, outlook.left_over(self._outcomes[target], part))[0]
            for (target, outlook), part in product(self._outlooks.items(), PARTS)
        )
        return sum(min(0, test.change or 0) for test in tests if test)

    def _test(self, design: Design, left_over: Floats) -> tuple[Comparison | None, Comparison | None]:
        """The squared error with the effect against that without: over all origins, and over those of validation."""
        usable = np.isfinite(left_over).all(1) & (design.origin[:, 0] > 0)
        folds = [np.flatnonzero(usable & (self._folds == fold)) for fold in range(_FOLDS + 1)]
        sums = [design[fold].sums(left_over[fold]) for fold in folds[:-1]]
        errors = left_over.copy()
        for fold, own in zip(folds, [*sums, np.zeros(1)], strict=True):
            errors[fold] -= design[fold].times(design.solve(np.sum(sums, 0) - own))
        ours, theirs = np.square(errors).sum(1), np.square(left_over).sum(1)

        def over(origins: np.ndarray) -> Comparison | None:
            if not origins.any():
                return None
            return compare_losses(ours[origins], theirs[origins], Blocks(self._places[origins], self._reach))

        return over(usable), over(usable & ~self._is_training)

    @staticmethod
    def _is_borne_out(whole: Comparison | None, validation: Comparison | None) -> bool:
        if not whole or not validation or (whole.probability or 0) < _SURE:
            return False
        return (validation.change or 0) < 0 if validation.probability is None else validation.probability > _DOUBTED
