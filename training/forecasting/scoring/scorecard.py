"""How good a table of forecasts was, overall and by group. `validate`, `score` and the gate all ask here."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES, QUANTILES, quantile_columns
from stagetune.training.forecasting.scoring.metrics import BREACHES, correlations, hit_rate, row_scores
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import FEWEST_BLOCKS, Blocks, compare_losses, interval

BASELINES = ("baseline", "volatility")
_PREFIXES = {"model": "close", "volatility": "volatility", "network": "network", "rival": "rival"}
_LABELS = {"pinball": "Pinball loss", "mae": "The median's error"}
_REGIMES = ("calm", "usual", "turbulent")


class Scorecard:
    """Of a table from `with_outcomes`, in which some row has an outcome. All scores are of returns since the origin.

    The contenders are `model` (the columns close_qNN, of which only close_q50 is needed), `baseline` (the random walk),
    and `volatility`, `network` and `rival` where the table has columns named after them.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        known = table["outcome"].notna() & table["close_q50"].notna()
        self.table = table = table if known.all() else table[known]
        self._last, self._steps = table["last_close"].to_numpy(np.float64), table["step"].to_numpy(np.int64)
        self._outcomes = self._returns("outcome")

        self.rows = {
            contender: dict(row_scores(quantiles, self._outcomes))
            for contender in ("model", "baseline", "volatility", "network", "rival")
            if 50 in (quantiles := self._quantiles(contender))
        }
        """By contender and metric, a score for each row of `table`."""

        self.loss = "pinball" if "pinball" in self.rows["model"] else "mae"
        """The metric that comparisons use."""

        origins, arrivals = (table[name].to_numpy("datetime64[us]") for name in ("origin", "timestamp"))
        calendar = np.union1d(pd.unique(origins), pd.unique(arrivals))
        self._places = np.searchsorted(calendar, origins)
        self._spans = np.searchsorted(calendar, arrivals) - self._places
        self._forecast_of = pd.factorize(table["symbol"])[0] * len(calendar) + self._places
        self._all = np.arange(len(table))
        self.forecasts = len(pd.unique(self._forecast_of))
        """How many pairs of a symbol and an origin were scored."""

    @cached_property
    def metrics(self) -> dict[str, dict[str, float]]:
        """By contender."""
        return {
            contender: {name: float(values.mean()) for name, values in scores.items()}
            | ({} if contender in BASELINES else self._direction(contender, self._all))
            for contender, scores in self.rows.items()
        }

    @cached_property
    def versus(self) -> dict[str, Comparison]:
        """The model against each baseline."""
        return {rival: self.compare("model", rival) for rival in BASELINES if rival in self.rows}

    @cached_property
    def blocks(self) -> Blocks:
        return self._blocks(self._all)

    def interval_of(self, metric: str) -> tuple[float, float] | None:
        """Of one of the model's scores that is a mean over rows. None if there are too few dates."""
        if self.blocks.count < FEWEST_BLOCKS:
            return None
        low, high = interval(self.blocks.ratios(self.rows["model"][metric], np.ones(len(self.table))))
        return max(0.0, low), high

    def compare(self, ours: str, theirs: str) -> Comparison:
        basis = f" on {self.forecasts:,} forecasts from {len(pd.unique(self._places)):,} dates"
        losses = self.rows[ours][self.loss], self.rows[theirs][self.loss]
        return compare_losses(*losses, self.blocks, _LABELS[self.loss], basis)

    def by(self, key: str) -> pd.DataFrame:
        """The model's scores for each month, volatility regime, or value of a column such as `symbol` or `step`.

        `skill` is the share of the random walk's loss that the model saves, and `skill_volatility` that of the
        volatility model's. `_low` and `_high` end their intervals, and are NaN where a group is too small for one.
        """
        groups = self._labels(key).to_frame("key").groupby("key", observed=True)
        places = groups.indices
        return pd.DataFrame([{key: label, **self._group(places[label])} for label in groups.size().index])

    def _labels(self, key: str) -> pd.Series:
        if key == "month":
            months = self.table["origin"].to_numpy("datetime64[M]")
            codes, distinct = pd.factorize(months.view(np.int64), sort=True)
            return pd.Series(pd.Categorical.from_codes(codes, distinct.view("datetime64[M]").astype(str)))
        if key == "volatility":  # thirds of each symbol's own range, so that a regime is not just a set of symbols
            ranks = self.table.groupby("symbol", observed=True)["trailing_volatility"]
            shares = (ranks.rank() - 0.5) / ranks.transform("size")
            return pd.Series(pd.Categorical.from_codes((shares * len(_REGIMES)).astype(int), _REGIMES))
        return self.table[key]

    def _group(self, rows: Ids) -> dict[str, Any]:
        ours, blocks = self.rows["model"], self._blocks(rows)
        found: dict[str, Any] = {"forecasts": len(pd.unique(self._forecast_of[rows]))}
        found |= {name: ours[name][rows].mean() for name in (self.loss, "coverage_90", *BREACHES) if name in ours}
        for rival, name in zip(BASELINES, ("skill", "skill_volatility"), strict=True):
            if rival in self.rows:
                versus = compare_losses(ours[self.loss][rows], self.rows[rival][self.loss][rows], blocks)
                low, high = versus.interval or (math.nan, math.nan)
                found |= {name: 0 - (versus.change or 0.0), f"{name}_low": 0 - high, f"{name}_high": 0 - low}
        return found | self._direction("model", rows)

    def _direction(self, contender: str, rows: Ids) -> dict[str, float]:
        """At the furthest step. What cannot be computed is left out."""
        rows = self._furthest(rows)
        forecasts, outcomes = self._returns(f"{_PREFIXES[contender]}_q50", rows), self._outcomes[rows]
        scores = {"hit_rate": hit_rate(forecasts, outcomes)} if outcomes.any() else {}
        if (by_date := correlations(forecasts, outcomes, self._places[rows])) is not None:
            scores |= by_date.mean().to_dict()
            if (blocks := Blocks(by_date.index.to_numpy(), self._reach(rows))).count >= FEWEST_BLOCKS:
                draws = blocks.ratios(by_date["rank_ic"].to_numpy(), np.ones(len(by_date)))
                scores["rank_ic_low"], scores["rank_ic_high"] = interval(draws)
        return scores

    def _furthest(self, rows: Ids) -> Ids:
        furthest: Ids = rows[self._steps[rows] == self._steps[rows].max()]
        return furthest

    def _reach(self, rows: Ids) -> int:
        return math.ceil(float(np.median(self._spans[self._furthest(rows)])))

    def _blocks(self, rows: Ids) -> Blocks:
        return Blocks(self._places[rows], self._reach(rows))

    def _returns(self, column: str, rows: Ids | None = None) -> Floats:
        chosen = slice(None) if rows is None else rows
        returns: Floats = self.table[column].to_numpy(np.float64)[chosen] / self._last[chosen] - 1
        return returns

    def _quantiles(self, contender: str) -> dict[int, Floats]:
        if contender == "baseline":
            spread = self.table["trailing_volatility"].to_numpy() * np.sqrt(self._steps)
            return {level: score * spread for level, score in zip(QUANTILES, NORMAL_SCORES, strict=True)}
        columns = zip(QUANTILES, quantile_columns(_PREFIXES[contender]), strict=True)
        whole = [(level, name) for level, name in columns if name in self.table and self.table[name].notna().all()]
        return {level: self._returns(name) for level, name in whole}
