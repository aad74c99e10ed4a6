"""The metrics of a forecast, as tables show them. Every `plan` imports this, so their formulas are elsewhere."""

from stagetune.training.pipeline.scores import Metric

METRICS = {
    "pinball": Metric("Pinball loss", "error of the 5, 25, 50, 75 and 95% quantiles of returns", ".4g", False),
    "crps": Metric("CRPS", "error of the whole forecast distribution of returns", higher_is_better=False),
    "mae": Metric("MAE", "error of the median return, over all steps of the horizon", higher_is_better=False),
    "hit_rate": Metric("Direction", "how often it was right at the horizon's end; no call counts half", ".1%", True),
    "coverage_50": Metric("50% band holds", "share of outcomes inside it; 50% is right", ".1%"),
    "coverage_90": Metric("90% band holds", "share of outcomes inside it; 90% is right", ".1%"),
    "below_01": Metric("Below the 1% line", "share of outcomes; 1% is right", ".1%"),
    "above_99": Metric("Above the 99% line", "share of outcomes; 1% is right", ".1%"),
    "stop_chance": Metric("Stop, forecast", "the paths' chance of touching a level one sigma away", ".1%"),
    "stop_touched": Metric("Stop, touched", "how often it was touched, which the chance should match", ".1%"),
    "stop_brier": Metric("Stop, Brier score", "squared error of that chance", ".4f", False),
    "ic": Metric("IC", "correlation of the medians (not the signal) with returns across symbols, by date", ".3f", True),
    "rank_ic": Metric("Rank IC", "the same for their ranks", ".3f", True),
    "rank_ic_low": Metric("Rank IC, at least", "the low end of its 90% interval", ".3f"),
    "rank_ic_high": Metric("Rank IC, at most", "the high end", ".3f"),
}
