"""How good a table of forecasts was, overall and by group. `validate`, `score` and the gate all ask here."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stagetune.training.forecasting.data.series import Floats, Rows
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, Target
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.forecasting.scoring.formulas import BREACHES, correlations, hits, row_scores
from stagetune.training.forecasting.scoring.outcomes import column_of, quantile_columns_of, statistical_name, targets_in
from stagetune.training.forecasting.scoring.ranking import RankIC
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import FEWEST_BLOCKS, Blocks, compare_losses, interval

_LABELS = {"pinball": "Pinball loss", "mae": "The median's error"}
_NO_CHANGE = 1e-8  # a CSV file keeps ten digits
_REGIMES = ("calm", "usual", "turbulent")


def scorable(table: pd.DataFrame, target: Target) -> "pd.Series[bool]":
    """The rows that have its outcome and its forecast. A symbol that lacks a target has no reference for it."""
    medians = (quantile_columns_of(target, contender)[50] for contender in ("model", "baseline"))
    return table.filter([column_of(target, "outcome"), column_of(target, "reference"), *medians]).notna().all(axis=1)


def scorecards(table: pd.DataFrame) -> "list[Scorecard]":
    """For each target that can be scored. The close is the first."""
    return [Scorecard(table, target) for target in targets_in(table) if scorable(table, target).any()]


class Tally(ABC):
    """One target's scores, each summed over the forecast rows that a row of `table` stands for."""

    groupings: tuple[str, ...] = ("step", "volatility", "symbol")
    """Among the keys of `by`, those that not every tally has."""

    def __init__(
        self, table: pd.DataFrame, target: Target, rows: dict[str, dict[str, Floats]], sizes: Floats, calendar: Times
    ) -> None:
        """`sizes` are how many each stands for, and `calendar` has the table's origins and timestamps."""
        self.table, self.target, self.sizes, self.calendar = table, target, sizes, calendar
        self.rows = rows
        """By contender and metric, a score for each row of `table`."""

        baselines = ("baseline", statistical_name(target))
        self.skills = {name: f"skill_{name}".removesuffix("_baseline") for name in baselines if name in self.rows}
        """The baselines that it has, and for each the column of `by` that holds the skill over it."""

        self.loss = "pinball" if "pinball" in self.rows["model"] else "mae"
        """The metric that comparisons use."""

        origins, ends = (table[name].to_numpy("datetime64[us]") for name in ("origin", "timestamp"))
        self._places = np.searchsorted(calendar, origins)
        self._spans = np.searchsorted(calendar, ends) - self._places
        self._steps, self._all = table["step"].to_numpy(np.int64), np.arange(len(table))
        self.dates = len(pd.unique(self._places))

    @cached_property
    def forecasts(self) -> int:
        """How many pairs of a symbol and an origin were scored."""
        return self._count(self._all)

    @cached_property
    def metrics(self) -> dict[str, dict[str, float]]:
        """By contender."""
        return {
            contender: {name: float(values.sum() / self.sizes.sum()) for name, values in scores.items()}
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
        low, high = interval(self.blocks.ratios(self.rows["model"][metric], self.sizes))
        return max(0.0, low), high

    @property
    def sample(self) -> str:
        return f" on {counted(self.forecasts, 'forecast')} from {counted(self.dates, 'date')}"

    def compare(self, ours: str, theirs: str) -> Comparison:
        losses = self.rows[ours][self.loss], self.rows[theirs][self.loss]
        return compare_losses(*losses, self.blocks, _LABELS[self.loss], self.sample)

    def by(self, key: str) -> pd.DataFrame:
        """The model's scores for each month, volatility regime, or value of a column such as `symbol` or `step`.

        A skill is the share of a baseline's loss that the model saves. `_low` and `_high` end its interval, and are NaN
        where a group is too small for one.
        """
        groups = labels_of(self.table, key).to_frame("key").groupby("key", observed=True)
        places = groups.indices
        return pd.DataFrame([{key: label, **self._group(places[label], key)} for label in groups.size().index])

    def reach(self, rows: Rows | None = None) -> int:
        """How many places of the calendar the furthest step spans."""
        return math.ceil(float(np.median(self._spans[self._furthest(self._all if rows is None else rows)])))

    @abstractmethod
    def _count(self, rows: Rows, key: str | None = None) -> int:
        """The forecasts among these rows, which are all of them, or one group of `by(key)`."""

    @abstractmethod
    def _direction(self, contender: str, rows: Rows, key: str | None = None) -> dict[str, float]:
        """Of the close, at the furthest step. What cannot be computed is left out."""

    def _group(self, rows: Rows, key: str) -> dict[str, Any]:
        ours, blocks, size = self.rows["model"], self._blocks(rows), self.sizes[rows].sum()
        found: dict[str, Any] = {"forecasts": self._count(rows, key)}
        found |= {name: ours[name][rows].sum() / size for name in (self.loss, "coverage_90", *BREACHES) if name in ours}
        for baseline, name in self.skills.items():
            versus = compare_losses(ours[self.loss][rows], self.rows[baseline][self.loss][rows], blocks)
            low, high = versus.skill_interval or (math.nan, math.nan)
            found |= {name: versus.skill, f"{name}_low": low, f"{name}_high": high}
        return found | self._direction("model", rows, key)

    def _furthest(self, rows: Rows) -> Rows:
        furthest: Rows = rows[self._steps[rows] == self._steps[rows].max()]
        return furthest

    def _blocks(self, rows: Rows) -> Blocks:
        return Blocks(self._places[rows], self.reach(rows))


class Scorecard(Tally):
    """Of one target in a table from `with_outcomes`, of which some row is `scorable`.

    The contenders are those whose columns the table has: `model`, of which only the median is needed, the naive
    `baseline`, the statistical model, that with the `head`, the `network` at full weight, and an `other` model.
    """

    def __init__(self, table: pd.DataFrame, target: Target = CLOSE_TARGET) -> None:
        known = scorable(table, target)
        self.table, self.target = table if known.all() else table[known], target
        self.outcomes = self._scored(column_of(target, "outcome"))
        rows = {
            contender: dict(row_scores({level: self._scored(name) for level, name in columns.items()}, self.outcomes))
            for contender in ("model", "baseline", statistical_name(target), "head", "network", "other")
            if 50 in (columns := self._whole_columns(contender))
        }
        calendar = np.union1d(*(pd.unique(self.table[name].to_numpy("M8[us]")) for name in ("origin", "timestamp")))
        super().__init__(self.table, target, rows, np.ones(len(self.table)), calendar)
        self._forecast_of = pd.factorize(self.table["symbol"])[0] * len(calendar) + self._places

    def medians(self, contender: str, rows: Rows | slice = slice(None)) -> Floats:
        """On the scale of the loss, as `outcomes` are. A rounding error in "no change" calls no direction."""
        medians = self._scored(quantile_columns_of(self.target, contender)[50], rows)
        return np.where(np.abs(medians) < _NO_CHANGE, 0.0, medians)

    def _count(self, rows: Rows, key: str | None = None) -> int:
        return len(pd.unique(self._forecast_of[rows]))

    def _direction(self, contender: str, rows: Rows, key: str | None = None) -> dict[str, float]:
        if self.target is not CLOSE_TARGET:
            return {}
        rows = self._furthest(rows)
        forecasts, outcomes = self.medians(contender, rows), self.outcomes[rows]
        scores = (
            {"hit_rate": float(hits(forecasts, outcomes).sum() / moves)}
            if (moves := np.count_nonzero(outcomes))
            else {}
        )
        if (by_date := correlations(forecasts, outcomes, self._places[rows])) is not None:
            scores |= mean_correlations(by_date, self.reach(rows))
        return scores

    def _scored(self, column: str, rows: Rows | slice = slice(None)) -> Floats:
        names = column, column_of(self.target, "reference")
        return self.target.scored(*(self.table[name].to_numpy(np.float64)[rows] for name in names))

    def _whole_columns(self, contender: str) -> dict[int, str]:
        columns = quantile_columns_of(self.target, contender).items()
        return {level: name for level, name in columns if name in self.table and self.table[name].notna().all()}


def labels_of(table: pd.DataFrame, key: str) -> pd.Series:
    """Each row's group. Regimes are thirds of each symbol's own range, so that one is not just a set of symbols."""
    if key == "month":
        codes, distinct = pd.factorize(table["origin"].to_numpy("datetime64[M]").view(np.int64), sort=True)
        return pd.Series(pd.Categorical.from_codes(codes, distinct.view("datetime64[M]").astype(str)))
    if key != "volatility":
        return table[key]
    if (regimes := table.get("regime")) is None:
        ranks = table.groupby("symbol", observed=True)["trailing_volatility"]
        regimes = ((ranks.rank() - 0.5) / ranks.transform("size") * len(_REGIMES)).astype(int)
    return pd.Series(pd.Categorical.from_codes(regimes, _REGIMES))


def mean_correlations(by_date: pd.DataFrame, reach: int) -> dict[str, float]:
    """Of what `correlations` gives, by places in the calendar."""
    ends = RankIC.of(by_date["rank_ic"], reach).interval
    return {**by_date.mean().to_dict(), **dict(zip(("rank_ic_low", "rank_ic_high"), ends or (), strict=False))}
