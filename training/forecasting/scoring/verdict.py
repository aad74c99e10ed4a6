"""What the network added to the volatility model, in plain words."""

from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.wording import in_words

_BLENDED = {
    "better": "The network improves on the volatility model.",
    "worse": "The network makes the volatility model worse.",
    "unclear": "What the network adds to the volatility model cannot be told from nothing.",
}
_UNJUDGED = "The network cannot be judged: this forecast is the volatility model's."


def network_verdict(scorecard: Scorecard, card: Card) -> Comparison:
    """The served forecast against the volatility model, which is the whole of what the network can be credited with."""
    versus, blend = scorecard.versus["volatility"], card.blend
    if blend is None:
        return versus.model_copy(update={"detail": f"It is the network alone. {versus.detail}"})
    if "network" not in scorecard.rows:
        detail = f"Its pretrained weights may have seen bars up to {card.lineage.cutoff}, so it is not scored on these."
        return versus.model_copy(update={"headline": _UNJUDGED, "detail": detail})
    alone = scorecard.compare("network", "volatility")
    by_itself = f"The network alone has a pinball loss {in_words(alone.change or 0, alone.interval)}."
    if blend.uses_network:
        headline = None if versus.probability is None else _BLENDED[versus.verdict]
        detail = f"It has a weight of {blend.centre:.0%} in the centre and {blend.spread:.0%} in the spread. "
        detail += versus.detail
    else:
        headline = "The network adds nothing: this forecast is the volatility model's."
        detail = "The validation split gave no evidence for giving it weight."
    return versus.model_copy(update={"headline": headline, "detail": f"{detail} {by_itself}"})
