"""How forecasts did, in numbers, by `validate`'s scorecard."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from stagetune.training.forecasting.commands.score.status import Statuses
from stagetune.training.forecasting.commands.tables import PAIR
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, Target
from stagetune.training.forecasting.scoring.formulas import BREACHES
from stagetune.training.forecasting.scoring.outcomes import column_of, quantile_columns_of, targets_in, with_baselines
from stagetune.training.forecasting.scoring.scorecard import Scorecard, scorable, scorecards
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import FEWEST_BLOCKS

_MOST_FITTED_STEPS = 100


class Result:
    """One table against the baselines. The statistical model is fitted on the bars up to its first origin."""

    def __init__(self, statuses: Statuses, by: str | None = None) -> None:
        self.statuses, self.by = statuses, by
        self.cards: list[Scorecard] = []
        """For each target that can be scored. The close is the first."""

        if not (table := statuses.table).empty:
            steps, first = min(_MOST_FITTED_STEPS, int(table["step"].max())), table["origin"].min().to_pydatetime()
            targets = [target.name for target in targets_in(table) if scorable(table, target).any()]
            statistical = Statistical.fit(statuses.bars, targets, steps, until=first)
            self.cards = scorecards(with_baselines(table, statuses.bars, statuses.lookback, statistical))
        self.groups = {card: card.by(by) for card in self.cards if by}

    def document(self) -> dict[str, Any]:
        """The close's scores stand at the top, and those of any others under `targets`."""
        others = {card.target.name: self._scores(card) for card in self.cards}
        close = others.pop(CLOSE_TARGET.name, {"metrics": {}, "versus": {}, "skill": {}, "groups": []})
        return self.statuses.counts | close | ({"targets": others} if others else {})

    def _scores(self, card: Scorecard) -> dict[str, Any]:
        ours = dict(card.metrics["model"])
        for name in BREACHES:
            if name in ours and (ends := card.interval_of(name)):
                ours[f"{name}_low"], ours[f"{name}_high"] = ends
        return {
            "scored": card.forecasts,
            "metrics": card.metrics | {"model": ours},
            "versus": {baseline: versus.verdict for baseline, versus in card.versus.items()},
            "skill": {baseline: _skill(versus) for baseline, versus in card.versus.items()},
            "groups": json.loads(self.groups[card].to_json(orient="records", double_precision=15)) if self.by else [],
        }


class HeadToHead:
    """Several tables, each against the first, by the gate's paired test on the forecasts that all have."""

    def __init__(self, tables: Mapping[str, pd.DataFrame]) -> None:
        """Of rows with outcomes, by name."""
        self.first, *self.others = tables
        shared = {target: _on_shared_rows(tables, target) for target in targets_in(tables[self.first])}
        self.cards = {target: cards for target, cards in shared.items() if cards}
        """By target and name. A size is compared among the tables that have it, if the first is one of them."""

        self.versus = {
            target: {name: card.compare("model", "other") for name, card in cards.items() if name != self.first}
            for target, cards in self.cards.items()
        }

    def document(self) -> list[dict[str, Any]]:
        tables = []
        for name in (self.first, *self.others):
            own = {target.name: self._scores(name, target) for target, cards in self.cards.items() if name in cards}
            nothing = {"scored": 0, "metrics": {}, "versus": None if name == self.first else "unclear", "skill": None}
            tables.append({"name": name, **own.pop(CLOSE_TARGET.name, nothing), **({"targets": own} if own else {})})
        return tables

    def _scores(self, name: str, target: Target) -> dict[str, Any]:
        card, versus = self.cards[target][name], self.versus[target].get(name)
        return {
            "scored": card.forecasts,
            "metrics": card.metrics["model"],
            "versus": versus and versus.verdict,
            "skill": versus and _skill(versus),
        }


def median_skill(table: pd.DataFrame) -> float:
    """The share of the last close's error that the median saves. 0 with so few dates that it could be luck."""
    if table.empty or table["origin"].nunique() < FEWEST_BLOCKS * (table["step"].max() + 1):
        return 0.0
    errors = table[["close_q50", "last_close"]].sub(table["outcome"], axis=0).abs().div(table["last_close"], axis=0)
    ours, still = errors.sum()
    return float(1 - ours / still) if still else 0.0


def _skill(versus: Comparison) -> dict[str, float | None]:
    low, high = versus.skill_interval or (None, None)
    return {"skill": versus.skill, "low": low, "high": high}


def _on_shared_rows(tables: Mapping[str, pd.DataFrame], target: Target) -> dict[str, Scorecard]:
    """With the first as the `other`. Empty if there is nothing to compare."""
    indexed = {name: table[scorable(table, target)].set_index([*PAIR, "step"]) for name, table in tables.items()}
    first = next(iter(indexed.values()))
    indexed = {name: table for name, table in indexed.items() if len(table) or target is CLOSE_TARGET}
    for table in indexed.values():
        first = first[first.index.isin(table.index)]
    if first.empty or len(indexed) < 2:
        return {}
    columns = dict(zip(*(quantile_columns_of(target, each).values() for each in ("model", "other")), strict=True))
    # Each table's closes may be on the scale of its own day's prices, and so is its outcome.
    scale = "outcome" if target is CLOSE_TARGET else column_of(target, "reference")
    other = first.filter(list(columns)).rename(columns=columns).div(first[scale], axis=0)
    shared = {name: table.loc[first.index] for name, table in indexed.items()}
    return {
        name: Scorecard(own.join(other.mul(own[scale], axis=0)).reset_index(), target) for name, own in shared.items()
    }
