"""How good a table of forecasts was, overall and by group. `validate`, `score` and the gate all ask here."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stagetune.training.forecasting.data.series import Floats, Rows
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, Target
from stagetune.training.forecasting.scoring.formulas import BREACHES, correlations, hit_rate, row_scores
from stagetune.training.forecasting.scoring.outcomes import column_of, quantile_columns_of, statistical_name, targets_in
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import FEWEST_BLOCKS, Blocks, compare_losses, interval

_LABELS = {"pinball": "Pinball loss", "mae": "The median's error"}
_REGIMES = ("calm", "usual", "turbulent")


def scorable(table: pd.DataFrame, target: Target) -> "pd.Series[bool]":
    """The rows that have its outcome and its forecast. A symbol that lacks a target has no reference for it."""
    medians = (quantile_columns_of(target, contender)[50] for contender in ("model", "baseline"))
    return table.filter([column_of(target, "outcome"), column_of(target, "reference"), *medians]).notna().all(axis=1)


def scorecards(table: pd.DataFrame) -> "list[Scorecard]":
    """For each target that can be scored. The close is the first."""
    return [Scorecard(table, target) for target in targets_in(table) if scorable(table, target).any()]


class Scorecard:
    """Of one target in a table from `with_outcomes`, of which some row is `scorable`.

    The contenders are those whose columns the table has: `model`, of which only the median is needed, the naive
    `baseline`, the statistical model, that with the `head`, the `network` at full weight, and an `other` model.
    """

    def __init__(self, table: pd.DataFrame, target: Target = CLOSE_TARGET) -> None:
        known = scorable(table, target)
        self.table = table = table if known.all() else table[known]
        self.target, self._steps = target, table["step"].to_numpy(np.int64)
        self._outcomes = self._scored(column_of(target, "outcome"))

        baselines = ("baseline", statistical_name(target))
        self.rows = {
            contender: dict(row_scores({level: self._scored(name) for level, name in columns.items()}, self._outcomes))
            for contender in ("model", *baselines, "head", "network", "other")
            if 50 in (columns := self._whole_columns(contender))
        }
        """By contender and metric, a score for each row of `table`."""

        self.skills = {name: f"skill_{name}".removesuffix("_baseline") for name in baselines if name in self.rows}
        """The baselines that it has, and for each the column of `by` that holds the skill over it."""

        self.loss = "pinball" if "pinball" in self.rows["model"] else "mae"
        """The metric that comparisons use."""

        origins, ends = (table[name].to_numpy("datetime64[us]") for name in ("origin", "timestamp"))
        calendar = np.union1d(pd.unique(origins), pd.unique(ends))
        self._places = np.searchsorted(calendar, origins)
        self._spans = np.searchsorted(calendar, ends) - self._places
        self._forecast_of = pd.factorize(table["symbol"])[0] * len(calendar) + self._places
        self._all = np.arange(len(table))
        self.forecasts = len(pd.unique(self._forecast_of))
        """How many pairs of a symbol and an origin were scored."""

    @cached_property
    def metrics(self) -> dict[str, dict[str, float]]:
        """By contender."""
        return {
            contender: {name: float(values.mean()) for name, values in scores.items()}
            | ({} if contender in self.skills else self._direction(contender, self._all))
            for contender, scores in self.rows.items()
        }

    @cached_property
    def versus(self) -> dict[str, Comparison]:
        """The model against each baseline."""
        return {baseline: self.compare("model", baseline) for baseline in self.skills}

    @cached_property
    def blocks(self) -> Blocks:
        return self._blocks(self._all)

    def interval_of(self, metric: str) -> tuple[float, float] | None:
        """Of one of the model's scores that is a mean over rows. None if there are too few dates."""
        if self.blocks.count < FEWEST_BLOCKS:
            return None
        low, high = interval(self.blocks.ratios(self.rows["model"][metric], np.ones(len(self.table))))
        return max(0.0, low), high

    @property
    def sample(self) -> str:
        return f" on {self.forecasts:,} forecasts from {len(pd.unique(self._places)):,} dates"

    def compare(self, ours: str, theirs: str) -> Comparison:
        losses = self.rows[ours][self.loss], self.rows[theirs][self.loss]
        return compare_losses(*losses, self.blocks, _LABELS[self.loss], self.sample)

    def by(self, key: str) -> pd.DataFrame:
        """The model's scores for each month, volatility regime, or value of a column such as `symbol` or `step`.

        A skill is the share of a baseline's loss that the model saves. `_low` and `_high` end its interval, and are NaN
        where a group is too small for one.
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

    def _group(self, rows: Rows) -> dict[str, Any]:
        ours, blocks = self.rows["model"], self._blocks(rows)
        found: dict[str, Any] = {"forecasts": len(pd.unique(self._forecast_of[rows]))}
        found |= {name: ours[name][rows].mean() for name in (self.loss, "coverage_90", *BREACHES) if name in ours}
        for baseline, name in self.skills.items():
            versus = compare_losses(ours[self.loss][rows], self.rows[baseline][self.loss][rows], blocks)
            low, high = versus.skill_interval or (math.nan, math.nan)
            found |= {name: versus.skill, f"{name}_low": low, f"{name}_high": high}
        return found | self._direction("model", rows)

    def _direction(self, contender: str, rows: Rows) -> dict[str, float]:
        """Of the close, at the furthest step. What cannot be computed is left out."""
        if self.target is not CLOSE_TARGET:
            return {}
        rows = self._furthest(rows)
        forecasts, outcomes = self._scored(quantile_columns_of(self.target, contender)[50], rows), self._outcomes[rows]
        scores = {"hit_rate": hit_rate(forecasts, outcomes)} if outcomes.any() else {}
        if (by_date := correlations(forecasts, outcomes, self._places[rows])) is not None:
            scores |= by_date.mean().to_dict()
            if (blocks := Blocks(by_date.index.to_numpy(), self._reach(rows))).count >= FEWEST_BLOCKS:
                draws = blocks.ratios(by_date["rank_ic"].to_numpy(), np.ones(len(by_date)))
                scores["rank_ic_low"], scores["rank_ic_high"] = interval(draws)
        return scores

    def _furthest(self, rows: Rows) -> Rows:
        furthest: Rows = rows[self._steps[rows] == self._steps[rows].max()]
        return furthest

    def _reach(self, rows: Rows) -> int:
        return math.ceil(float(np.median(self._spans[self._furthest(rows)])))

    def _blocks(self, rows: Rows) -> Blocks:
        return Blocks(self._places[rows], self._reach(rows))

    def _scored(self, column: str, rows: Rows | slice = slice(None)) -> Floats:
        names = column, column_of(self.target, "reference")
        return self.target.scored(*(self.table[name].to_numpy(np.float64)[rows] for name in names))

    def _whole_columns(self, contender: str) -> dict[int, str]:
        columns = quantile_columns_of(self.target, contender).items()
        return {level: name for level, name in columns if name in self.table and self.table[name].notna().all()}
