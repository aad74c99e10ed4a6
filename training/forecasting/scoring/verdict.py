"""A target's ladder in plain words: what the statistical model, the head and the backbone each added."""

from stagetune.training.forecasting.model.blend import Blend
from stagetune.training.forecasting.model.card import Card, Weights
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.scoring.outcomes import statistical_name
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.wording import in_words, phrase

_HEADLINES = {
    "better": "the network improves on {}",
    "worse": "the network makes {} worse",
    "unclear": "what the network adds to {} cannot be told from nothing",
}


def baseline_verdict(scorecard: Scorecard) -> Comparison:
    target, versus = scorecard.target, scorecard.versus["baseline"]
    headline = None if target is CLOSE_TARGET else f"Its {target.name} {phrase(versus)} {target.naive_label}."
    return versus.model_copy(update={"headline": headline})


def network_verdict(scorecard: Scorecard, card: Card, judges_backbone: bool) -> Comparison:
    """The served forecast against the statistical model, which is all that the networks can be credited with."""
    target, statistical = scorecard.target, statistical_name(scorecard.target)
    versus = scorecard.versus[statistical]
    if card.weights is None:
        return versus.model_copy(update={"detail": f"It is the network alone. {versus.detail}"})

    def step(upper: str, lower: str) -> str:
        change = scorecard.compare(upper, lower)
        return in_words(change.change or 0, change.interval)

    def rung(name: str, blend: Blend, upper: str, lower: str) -> str:
        if not blend.has_weight:
            return f"{name}, no weight"
        return f"{name}, weighted {blend.centre:.0%} in centre and {blend.spread:.0%} in spread, {step(upper, lower)}"

    weights, with_head = card.weights.get(target.name, Weights()), "head" if "head" in scorecard.rows else "model"
    rungs = [f"from {target.naive_label} to {target.statistical_label}, {step(statistical, 'baseline')}"]
    if card.has_head:
        rungs.append(rung("the head", weights.head, with_head, statistical))
    if judges_backbone:
        rungs.append(rung("the backbone", weights.backbone, "model", "head" if card.has_head else statistical))
    elif card.lineage.cutoff:
        rungs.append(f"the backbone, not judged, since it may have seen bars up to {card.lineage.cutoff}")

    if weights.head.has_weight or weights.backbone.has_weight:
        finding = _HEADLINES[versus.verdict].format(target.statistical_label)
    else:
        finding = "adds nothing" if "network" in scorecard.rows or judges_backbone else "cannot be judged"
        finding = f"the network {finding}: this forecast is {target.statistical_label}'s"
    detail = f"Pinball loss, step by step: {'; '.join(rungs)}."
    return versus.model_copy(update={"headline": f"For the {target.name}, {finding}.", "detail": detail})
