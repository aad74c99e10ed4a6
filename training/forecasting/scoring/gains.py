"""What each covariate added on held-out bars: the forecast with it, against the same model without it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.covariates.effects import Covariate
from stagetune.training.forecasting.model.forecast import Forecast
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.scoring.formulas import pinball
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.scores import Comparison, Study
from stagetune.training.pipeline.significance import Blocks, compare_losses
from stagetune.training.pipeline.wording import INTERVAL, in_words

Losses = Mapping[str, Floats]
"""By target, for each origin."""

_FINDINGS = {"better": "helps", "worse": "does harm", "unclear": "adds too little to be told from nothing"}


def without(histories: Histories, name: str) -> Histories:
    """As for symbols that lack it."""
    bare = {
        series: replace(series, covariates={other: it for other, it in series.covariates.items() if other != name})
        for series, _ in histories.by_series()
    }
    return replace(histories, series=[bare[series] for series in histories.series])


def losses_of(forecast: Forecast, lookback: int) -> Losses:
    """0 where a symbol lacks the target."""
    found = {}
    for target, quantiles in forecast.quantiles.items():
        references = forecast.references(target, lookback)
        outcomes = target.scored(forecast.histories.outcomes(target.values), references)
        scored = dict(zip(QUANTILES, target.scored(quantiles, references), strict=True))
        found[target.name] = np.nan_to_num(pinball(scored, outcomes)).sum(1)
    return {name: own for name, own in found.items() if own.any()}


def gains(
    covariates: Sequence[Covariate], ours: Losses, lacking: Mapping[str, Losses], blocks: Blocks, has_signal: bool
) -> Study:
    """`lacking` has the losses without each column that is used. Over all targets they count as at the gate."""
    result, verdicts = {}, []
    for name in (covariate.name for covariate in covariates):
        theirs = lacking.get(name, ours)
        targets = {target: compare_losses(ours[target], theirs[target], blocks) for target in ours}
        shares = [np.sum([each[target] / theirs[target].sum() for target in ours], 0) for each in (ours, theirs)]
        whole = compare_losses(shares[0], shares[1], blocks, "With it, pinball loss over all targets")
        result[name] = _gain(whole) | {"used": name in lacking, "targets": {t: _gain(it) for t, it in targets.items()}}
        if name in lacking:
            each = ", ".join(f"the {target} {in_words(it.change)}" for target, it in targets.items() if it.change)
            headline, detail = f"The column {name} {_FINDINGS[whole.verdict]}.", f"{whole.detail} For {each}."
            verdicts.append(whole.model_copy(update={"headline": headline, "detail": detail if each else whole.detail}))
    return Study(result=result, verdicts=[*verdicts, *_unused(covariates, has_signal)])


def _gain(comparison: Comparison) -> dict[str, Any]:
    return {"gain": comparison.skill, "interval": comparison.skill_interval, "verdict": comparison.verdict}


def _unused(covariates: Sequence[Covariate], has_signal: bool) -> Iterator[Comparison]:
    """Nobody asked for the calendar's, so only the table has those."""
    if names := [covariate.name for covariate in covariates if not covariate.effects and not covariate.is_free]:
        subject = f"The columns {', '.join(names)} add" if names[1:] else f"The column {names[0]} adds"
        detail = "No effect on a target held up on earlier held-out dates, so the quantiles do without."
        detail += " The ranking signal still reads every column." * has_signal
        yield Comparison(probability=None, headline=f"{subject} nothing.", detail=detail)


def gains_panel(study: Study, split: str) -> Panel:
    def shown(own: Mapping[str, Any]) -> str:
        ends = " ({:+.1%} to {:+.1%})".format(*own["interval"]) if own["interval"] else ""
        return f"{own['gain']:+.1%}{ends}" if own["gain"] else "0"

    rows = [
        [
            name,
            _FINDINGS[own["verdict"]] if own["used"] else "adds nothing to any target",
            *map(shown, (own, *own["targets"].values())),
        ]
        for name, own in study.result.items()
    ]
    text = (
        f"The share of the pinball loss that each column saves on the {split} split, with its {INTERVAL}: the "
        "statistical model with the head, against the same without that column."
    )
    targets = map(str.capitalize, next(iter(study.result.values()))["targets"])
    return Panel("Covariates", text, Table(["Column", "Finding", "All targets", *targets], rows), meanings={})
