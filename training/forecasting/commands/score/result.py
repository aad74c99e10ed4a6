"""How forecasts did, in numbers, by `validate`'s scorecard. Tables come in pieces, and only sums are kept."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.score.signal import by_section, record_of, signal_rows
from stagetune.training.forecasting.commands.score.survey import Census, Survey
from stagetune.training.forecasting.commands.score.totals import OF_A_GROUP, Bins, Totals, cells_of
from stagetune.training.forecasting.commands.tables import PAIR
from stagetune.training.forecasting.commands.tables.spill import Spill
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, TARGETS, Target
from stagetune.training.forecasting.scoring.formulas import BREACHES, correlations
from stagetune.training.forecasting.scoring.outcomes import column_of, quantile_columns_of, with_baselines
from stagetune.training.forecasting.scoring.ranking import RankIC
from stagetune.training.forecasting.scoring.scorecard import Scorecard, scorable, scorecards
from stagetune.training.pipeline.scores import Comparison

_WITHIN = {None: [], "step": ["step"], "volatility": ["regime"]}
"""The groupings that cut through a date's symbols, and so have correlations of their own."""


@dataclass(frozen=True)
class Result:
    """One table against the baselines."""

    census: Census

    cards: Sequence[Totals] = ()
    """For each target that can be scored. The close is the first."""

    ranking: tuple[int, RankIC] | None = None
    """Of the signal: a step, and the record there."""

    by: str | None = None

    @classmethod
    def of(cls, survey: Survey, by: str | None = None) -> Self:
        if not survey.targets:
            return cls(survey.census, by=by)
        statistical, signals = survey.statistical(), Spill(["session"])
        sums = {target: _Sums(survey, target, ["symbol", "volatility", by]) for target in _in_order(survey.targets)}
        for table in filter(len, survey):
            signals.add(signal_rows(table, survey))
            for card in scorecards(with_baselines(table, survey.bars, survey.lookback, statistical)):
                sums[card.target].add(card)
        cards = [own.totals() for own in sums.values()]
        return cls(
            survey.census, cards, record_of(pd.concat([*map(by_section, signals), pd.DataFrame()]), cards[0]), by
        )

    @cached_property
    def groups(self) -> dict[Totals, pd.DataFrame]:
        return {card: card.by(self.by) for card in self.cards if self.by}

    def document(self) -> dict[str, Any]:
        """The close's scores stand at the top, and those of any others under `targets`."""
        others = {card.target.name: self._scores(card) for card in self.cards}
        close = others.pop(CLOSE_TARGET.name, {"metrics": {}, "versus": {}, "skill": {}, "groups": []})
        ranking = self.ranking and {"step": self.ranking[0], **self.ranking[1].model_dump(mode="json")}
        return self.census.statuses | close | {key: it for key, it in (("targets", others), ("ranking", ranking)) if it}

    def _scores(self, card: Totals) -> dict[str, Any]:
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

    def __init__(self, surveys: Mapping[str, Survey]) -> None:
        """By name. They were given the same ranges of symbols, piece for piece."""
        self.first, *self.others = surveys
        first = surveys[self.first]
        sums: dict[Target, dict[str, _Sums]] = {}
        for target in _in_order(first.targets):
            having = [name for name, own in surveys.items() if target in own.targets or target is CLOSE_TARGET]
            sums |= {target: {name: _Sums(first, target) for name in having}} if having[1:] else {}
        for tables in zip(*surveys.values(), strict=True):
            for target, own in sums.items():
                theirs = {name: table for name, table in zip(surveys, tables, strict=True) if name in own}
                for name, card in _on_shared_rows(theirs, target).items():
                    own[name].add(card)

        self.cards = {
            target: {name: each.totals() for name, each in own.items()}
            for target, own in sums.items()
            if len(own[self.first].origins)
        }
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


class _Sums:
    """Of one target's scorecards, which come in order of symbol."""

    def __init__(self, survey: Survey, target: Target, groupings: Sequence[str | None] = ()) -> None:
        self._survey, self._target, self._groupings = survey, target, {None, *groupings}
        self._bins, self.origins = Bins(survey.origins, survey.steps), survey.origins[:0]
        self._cells, self._open_symbols = pd.DataFrame(), pd.DataFrame()
        self._symbols: list[pd.DataFrame] = []
        self._returns = Spill(["origin"])

    def add(self, card: Scorecard) -> None:
        cells = cells_of(card)
        self.origins = np.union1d(self.origins, cells["origin"].unique().to_numpy("M8[us]"))
        keys = "version", "fold", "regime"
        self._cells = self._bins.summed(pd.concat([self._cells, self._bins.summed(cells, *keys)]), *keys)
        if "symbol" in self._groupings:  # the last may go on in the next piece
            own = self._bins.summed(pd.concat([self._open_symbols, cells.filter(regex=OF_A_GROUP)]), "symbol")
            is_last = own["symbol"] == own["symbol"].max()
            self._open_symbols = own[is_last]
            self._symbols += self._by_symbol(own[~is_last])
        if self._target is CLOSE_TARGET:
            returns = cells.filter(["origin", "step", *keys]).assign(median=card.medians("model"), actual=card.outcomes)
            self._returns.add(returns if "step" in self._groupings else returns[returns["step"] == self._survey.steps])

    def totals(self) -> Totals:
        found: dict[str | None, list[pd.DataFrame]] = {key: [] for key in _WITHIN if key in self._groupings}
        for returns in self._returns:
            for key, parts in found.items():
                own = returns if key == "step" else returns[returns["step"] == self._survey.steps]
                parts += _correlations(own, _WITHIN[key])
        symbols = [*self._symbols, *self._by_symbol(self._open_symbols)]
        return Totals(
            self._cells,
            self._target,
            self.origins,
            self._survey.calendar,
            {key: pd.concat(parts) for key, parts in found.items() if parts},
            pd.concat(symbols, ignore_index=True) if symbols else None,
        )

    def _by_symbol(self, cells: pd.DataFrame) -> Iterator[pd.DataFrame]:
        if len(cells):
            yield Totals(cells, self._target, self.origins, self._survey.calendar).by("symbol")


def _correlations(returns: pd.DataFrame, within: list[str]) -> Iterator[pd.DataFrame]:
    sections = returns.groupby(["origin", *within]).ngroup().to_numpy()
    if (
        len(returns)
        and (found := correlations(returns["median"].values, returns["actual"].values, sections)) is not None
    ):
        firsts = np.unique(sections, return_index=True)[1]
        yield returns.iloc[firsts[found.index]].set_axis(found.index).join(found)


def _in_order(targets: set[Target]) -> list[Target]:
    return [target for target in TARGETS.values() if target in targets]


def _skill(versus: Comparison) -> dict[str, float | None]:
    low, high = versus.skill_interval or (None, None)
    return {"skill": versus.skill, "low": low, "high": high}


def _on_shared_rows(tables: Mapping[str, pd.DataFrame], target: Target) -> dict[str, Scorecard]:
    """With the first as the `other`. Empty if there is nothing to compare."""
    if any(table.empty for table in tables.values()):
        return {}
    indexed = {name: table[scorable(table, target)].set_index([*PAIR, "step"]) for name, table in tables.items()}
    first = next(iter(indexed.values()))
    for table in indexed.values():
        first = first[first.index.isin(table.index)]
    if first.empty:
        return {}
    columns = dict(zip(*(quantile_columns_of(target, each).values() for each in ("model", "other")), strict=True))
    # Each table's closes may be on the scale of its own day's prices, and so is its outcome.
    scale = "outcome" if target is CLOSE_TARGET else column_of(target, "reference")
    other = first.filter(list(columns)).rename(columns=columns).div(first[scale], axis=0)
    shared = {name: table.loc[first.index] for name, table in indexed.items()}
    return {
        name: Scorecard(own.join(other.mul(own[scale], axis=0)).reset_index(), target) for name, own in shared.items()
    }
