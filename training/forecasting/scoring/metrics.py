"""Scores of forecast returns. Each is [origin, step] until it is averaged."""

import math
from statistics import NormalDist

import numpy as np
import pandas as pd

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.calibration import (
    BANDS,
    QUANTILES,
    Calibration,
    Floats,
    fair_crps,
    sample_quantiles,
)

_FEWEST_SYMBOLS = 5  # on one date, for a correlation across them


def model_scores(paths: Floats, walk: Floats, outcomes: Floats, calibration: Calibration | None) -> dict[str, Floats]:
    raw = sample_quantiles(paths)
    stretch = calibration.stretch_for(paths.shape[2]) if calibration else 1.0
    return {
        "crps": fair_crps(paths, outcomes, stretch),
        "mae": np.abs(np.median(paths, 1) - outcomes),
        **_coverage(calibration.quantiles(paths, walk) if calibration else raw, outcomes),
        **{f"{name}_raw": inside for name, inside in _coverage(raw, outcomes).items()},
    }


def baseline_scores(spread: Floats, outcomes: Floats) -> dict[str, Floats]:
    """A driftless walk's returns are normal around zero, so its scores are exact."""
    z = outcomes / spread
    crps = z * np.vectorize(math.erf)(z / math.sqrt(2)) + math.sqrt(2 / math.pi) * np.exp(-(z**2) / 2)
    quantiles = np.array([NormalDist().inv_cdf(quantile / 100) * spread for quantile in QUANTILES])
    return {"crps": spread * (crps - math.pi**-0.5), "mae": np.abs(outcomes), **_coverage(quantiles, outcomes)}


def direction_scores(forecasts: Floats, outcomes: Floats, dates: Ids) -> dict[str, float]:
    """From each origin's return over the whole horizon. What cannot be computed is left out."""
    scores = {}
    if (moved := outcomes != 0).any():
        scores["hit_rate"] = float(np.mean(np.sign(forecasts[moved]) == np.sign(outcomes[moved])))
    by_date = pd.DataFrame({"forecast": forecasts, "outcome": outcomes}).groupby(dates)
    panels = [panel for _, panel in by_date if len(panel) >= _FEWEST_SYMBOLS and panel.nunique().min() > 1]
    if panels:
        for name, method in (("ic", "pearson"), ("rank_ic", "spearman")):
            scores[name] = float(np.mean([panel.corr(method).iloc[0, 1] for panel in panels]))
    return scores


def _coverage(quantiles: Floats, outcomes: Floats) -> dict[str, Floats]:
    return {
        f"coverage_{band}": ((quantiles[low] <= outcomes) & (outcomes <= quantiles[high])).astype(np.float64)
        for band, (low, high) in BANDS.items()
    }
