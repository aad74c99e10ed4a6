"""What validate keeps beside its scores: every forecast with its outcome, and what the gate and the report need."""

from datetime import datetime
from pathlib import Path
from typing import Literal, Self

import pandas as pd
from pydantic import BaseModel

from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.model.lineage import Lineage, latest
from stagetune.training.forecasting.model.quantiles import quantile_columns
from stagetune.training.forecasting.scoring.fans import Fan
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.pipeline.scores import Comparison

_FILE, _TABLE = "forecasts.json", "forecasts.parquet"


class Evaluation(BaseModel):
    split: Literal["test", "validation"]
    lineage: Lineage
    uses_network: bool = True

    origins: int
    left_out: int
    """How many of the origins are not in the table or the scores, because the model had used their bars."""

    fans: list[Fan] = []

    @property
    def used_until(self) -> datetime | None:
        """The last bar that what the model serves may know."""
        return self.lineage.seen_until if self.uses_network else self.lineage.used_until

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
    """On the origins that are later than every bar that either model used."""
    ours, theirs = Evaluation.read(challenger), Evaluation.read(incumbent)
    keys, used_until = ["symbol", "origin", "step"], latest(ours.used_until, theirs.used_until)
    columns = dict(zip(quantile_columns(), quantile_columns("other"), strict=True))
    both = read_forecasts(challenger).merge(
        read_forecasts(incumbent)[[*keys, *columns]].rename(columns=columns), on=keys
    )
    if used_until and (both := both[both["origin"] > used_until]).empty:
        return ours.no_test(used_until)
    scorecard = Scorecard(both)
    return ours.noting_left_out(scorecard.compare("model", "other"), scorecard.forecasts, used_until)
