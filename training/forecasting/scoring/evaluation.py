"""What validate keeps beside its scores: every forecast with its outcome, and what the gate and the report need."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from stagetune.training.base.moments import bare, latest
from stagetune.training.forecasting.data.times import format_time, is_in_utc
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.forecasting.scoring.fans import Fan
from stagetune.training.forecasting.scoring.outcomes import quantile_columns_of, targets_in
from stagetune.training.forecasting.scoring.scorecard import Scorecard, scorecards
from stagetune.training.pipeline.scores import JOINT, Comparison, Rung, Scores
from stagetune.training.pipeline.significance import compare_losses
from stagetune.training.pipeline.wording import in_words

_FILE, _TABLE = "forecasts.json", "forecasts.parquet"
INSTANT = "instant"
"""A column with the origin in UTC, in the table of a model whose lineage is in UTC."""


class Evaluation(BaseModel):
    split: Literal["test", "validation"]
    lineage: Lineage
    uses_backbone: bool
    uses_head: bool

    origins: int
    left_out: int
    """How many of the origins are not in the table or the scores, because the model had used their bars."""

    fans: list[Fan] = []

    @property
    def used_until(self) -> datetime | None:
        """The last bar that what the model serves may know."""
        return self.lineage.seen_until if self.uses_backbone else self.lineage.used_until

    def write(self, folder: Path, table: pd.DataFrame) -> None:
        (folder / _FILE).write_text(self.model_dump_json(), encoding="utf-8")
        table.to_parquet(folder / _TABLE, index=False)

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _FILE).read_bytes())

    def no_test(self, used_until: datetime) -> Comparison:
        needs_a_split = self.split == "validation" and used_until != self.lineage.pretrained_until
        advice = "set data.split.test" if needs_a_split else "newer bars are needed"
        return Comparison(
            probability=None,
            detail=f"Bars up to {format_time(used_until)} were used to pretrain, train, choose or calibrate one of "
            f"the models or an ancestor, and no forecast starts later, so there is no fair test; {advice}.",
        )

    def noting_left_out(self, comparison: Comparison, kept: int, used_until: datetime | None) -> Comparison:
        if not used_until or kept == self.origins:
            return comparison
        note = f" The {self.origins - kept:,} up to {format_time(used_until)} are left out: those bars were used."
        return comparison.model_copy(update={"detail": comparison.detail + note})


def read_forecasts(folder: Path) -> pd.DataFrame:
    return pd.read_parquet(folder / _TABLE)


def compare(challenger: Path, incumbent: Path) -> Comparison:
    """On the challenger's targets together, at the origins that are later than every bar that either model used."""
    ours, theirs = Evaluation.read(challenger), Evaluation.read(incumbent)
    used_until = latest(ours.used_until, theirs.used_until)
    both = _side_by_side(read_forecasts(challenger), read_forecasts(incumbent), "model", used_until)
    if both.empty:
        return ours.no_test(used_until or datetime.min)
    cards = scorecards(both)
    parts = {card.target.name: card.compare("model", "other") for card in cards}
    comparison = _jointly(cards, parts) if len(cards) > 1 else parts["close"]
    if not any(each.uses_head or each.uses_backbone for each in (ours, theirs)):
        comparison.detail += " No network has weight in either, so they differ only in their statistical models."
    if ours.lineage.trained_until and not theirs.lineage.trained_until:
        tuned = comparison.fine_tuning = _fine_tuning(
            challenger, incumbent, latest(used_until, theirs.lineage.pretrained_until)
        )
        each = ", ".join(f"the {name}'s is {in_words(it.change or 0, it.interval)}" for name, it in tuned.items())
        comparison.detail += f" Fine-tuning changed the loss of the backbone's own forecast: {each}." if each else ""
    return ours.noting_left_out(comparison, cards[0].forecasts, used_until)


def _side_by_side(ours: pd.DataFrame, theirs: pd.DataFrame, contender: str, after: datetime | None) -> pd.DataFrame:
    """Our table with this contender of each as `model` and `other`. For a target that it lacks, theirs is naive."""
    if ours.empty or theirs.empty:
        return pd.DataFrame()
    keys, others, own = ["symbol", "origin", "step"], {}, {}
    for target in targets_in(ours):
        served, given = quantile_columns_of(target), quantile_columns_of(target, contender)
        for level, name in quantile_columns_of(target, "other").items():
            own[served[level]] = ours.get(given[level], np.nan)
            if given[level] in theirs:
                others[name] = theirs[given[level]]
            else:
                own[name] = ours[quantile_columns_of(target, "baseline")[level]] if contender == "model" else np.nan
    if INSTANT in theirs and INSTANT not in ours:
        others[INSTANT] = theirs[INSTANT]
    both = ours.assign(**own).merge(theirs[keys].assign(**others), on=keys).dropna(subset=["close_q50", "other_q50"])
    return both[both[INSTANT if is_in_utc(after) else "origin"] > bare(after)] if after else both


def _jointly(cards: Sequence[Scorecard], parts: Mapping[str, Comparison]) -> Comparison:
    """Each target's loss counts as a share of the other model's, so that 1% of one is worth 1% of another."""
    close, losses = cards[0], np.zeros((2, len(cards[0].table)))
    for card in cards:
        own = np.stack([card.rows[contender][card.loss] for contender in ("model", "other")])
        losses[:, close.table.index.get_indexer(card.table.index)] += own / max(own[1].sum(), 1e-100)
    joint = compare_losses(losses[0], losses[1], close.blocks, "Over all targets, pinball loss", close.sample)
    each = ", ".join(f"the {name} {in_words(part.change or 0)}" for name, part in parts.items())
    objections = ["the close"] if parts["close"].verdict == "worse" else []
    return joint.model_copy(
        update={"detail": f"{joint.detail} For {each}.", "objections": objections, "targets": parts}
    )


def _fine_tuning(challenger: Path, untouched: Path, after: datetime | None) -> dict[str, Rung]:
    """What it did to the backbone's own forecast, without the head or the statistical model."""
    ours, theirs = read_forecasts(challenger), read_forecasts(untouched)
    contender = "sampled" if "sampled_q50" in ours else "network"
    if (both := _side_by_side(ours, theirs, contender, after)).empty:
        return {}
    return {card.target.name: card.compare("model", "other").rung for card in scorecards(both)}


def add_joint_loss(scores: Scores) -> None:
    """For a sweep: each contender's loss as a share of the baseline's, averaged over the targets that it has."""
    by_target = [scores, *scores.targets.values()]
    shares: dict[str, list[float]] = defaultdict(list)
    for own in by_target:
        assert own.baseline
        for name, metrics in {"model": own.metrics, "baseline": own.baseline, **own.others}.items():
            shares[name.replace("statistical", "volatility")].append(metrics["pinball"] / own.baseline["pinball"])
    for name, metrics in {"model": scores.metrics, "baseline": scores.baseline or {}, **scores.others}.items():
        metrics[JOINT] = fmean(shares[name])
