"""What validate keeps beside its scores: enough to compare two models, and to draw the report."""

from datetime import datetime
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stagetune.training.forecasting.lineage import Lineage
from stagetune.training.forecasting.plot import Fan
from stagetune.training.forecasting.scoring.significance import compare_crps
from stagetune.training.forecasting.windows.index import format_time
from stagetune.training.pipeline.scores import Comparison

_FILE = "forecasts.json"


class Evaluation(BaseModel):
    split: Literal["test", "validation"]
    lineage: Lineage
    reach: int

    times: list[datetime]
    places: list[int]
    crps: list[float]
    """These three have one entry for each origin."""

    by_step: dict[str, list[float]] = {}
    baseline_by_step: dict[str, list[float]] = {}
    fans: list[Fan] = []

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _FILE).read_bytes())

    def versus(self, their_crps: NDArray[np.float64], used_until: datetime | None) -> Comparison:
        """The test, on the origins later than `used_until`."""
        unseen = np.array([used_until is None or time > used_until for time in self.times])
        if used_until and not unseen.any():
            advice = "set data.split.test" if self.split == "validation" else "newer bars are needed"
            return Comparison(
                probability=None,
                detail=f"Bars up to {format_time(used_until)} were used to train, choose or calibrate one of the "
                f"models or an ancestor, and no forecast starts later, so there is no fair test; {advice}.",
            )
        ours, places = np.array(self.crps), np.array(self.places)
        comparison = compare_crps(ours[unseen], their_crps[unseen], places[unseen], self.reach)
        if used_until and not unseen.all():
            comparison.detail += (
                f" The {(~unseen).sum():,} up to {format_time(used_until)} are left out: those bars were used."
            )
        return comparison


def compare(challenger: Path, incumbent: Path) -> Comparison:
    ours, theirs = Evaluation.read(challenger), Evaluation.read(incumbent)
    if (ours.times, ours.places) != (theirs.times, theirs.places):
        raise ValueError("the two models were scored on different origins")
    return ours.versus(np.array(theirs.crps), (ours.lineage | theirs.lineage).used_until)
