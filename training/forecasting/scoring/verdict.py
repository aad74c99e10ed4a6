"""A target's ladder in plain words: what the statistical model, the head and the backbone each added."""

from stagetune.training.forecasting.model.blend import Blend
from stagetune.training.forecasting.model.card import Card, Weights
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.scoring.outcomes import statistical_name
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.pipeline.scores import Comparison, Rung
from stagetune.training.pipeline.wording import in_words, phrase

_HEADLINES = {
    "better": "The network improves on {}.",
    "worse": "The network makes {} worse.",
    "unclear": "What the network adds to {} cannot be told from nothing.",
}


def baseline_verdict(scorecard: Scorecard) -> Comparison:
    target, versus = scorecard.target, scorecard.versus["baseline"]
    headline = None if target is CLOSE_TARGET else f"Its {target.name} {phrase(versus)} {target.naive_label}."
    return versus.model_copy(update={"headline": headline})


def ladder_of(scorecard: Scorecard, card: Card, judges_backbone: bool) -> dict[str, Rung]:
    """Each rung against the one below, and last the served forecast against the baseline."""
    statistical, whole = statistical_name(scorecard.target), scorecard.versus["baseline"].rung
    if statistical not in scorecard.rows:
        return {"model": whole}
    rungs = {"statistical": scorecard.compare(statistical, "baseline").rung}
    if card.weights is None:
        return rungs | {"head" if card.uses_head else "backbone": scorecard.versus[statistical].rung, "model": whole}

    def rung(blend: Blend, upper: str, lower: str) -> Rung:
        return scorecard.compare(upper, lower).rung if blend.has_weight else Rung(reason="no weight")

    weights = card.weights.get(scorecard.target.name, Weights())
    if card.has_head:
        rungs["head"] = rung(weights.head, "head" if "head" in scorecard.rows else "model", statistical)
    if judges_backbone:
        rungs["backbone"] = rung(weights.backbone, "model", "head" if card.has_head else statistical)
    elif card.lineage.cutoff:
        rungs["backbone"] = Rung(reason="not judged")
    return rungs | {"model": whole}


def network_verdict(scorecard: Scorecard, card: Card, judges_backbone: bool) -> Comparison:
    """The served forecast against the statistical model, which is all that the networks can be credited with."""
    target, versus = scorecard.target, scorecard.versus[statistical_name(scorecard.target)]
    rungs = ladder_of(scorecard, card, judges_backbone)
    networks = {name: rungs[name] for name in ("head", "backbone") if name in rungs}
    steps = [f"{target.statistical_label}, {in_words(rungs['statistical'].change or 0)} than {target.naive_label}"]
    steps += [f"the {name}, {rung.reason or in_words(rung.change or 0)}" for name, rung in networks.items()]
    detail = f"Pinball loss, step by step: {'; '.join(steps)}."

    if any(rung.change is not None for rung in networks.values()):
        finding = _HEADLINES[versus.verdict].format(target.statistical_label)
        detail += f" {'The network is served alone. ' * (card.weights is None)}"
        detail += f"Against {target.statistical_label}: {versus.detail}"
    elif not networks:
        finding = f"No network has a part in it: this is {target.statistical_label}'s forecast."
    else:
        finding = "adds nothing" if "network" in scorecard.rows or judges_backbone else "cannot be judged"
        finding = f"The network {finding}: this is {target.statistical_label}'s forecast."
    return versus.model_copy(update={"headline": finding, "detail": detail})
