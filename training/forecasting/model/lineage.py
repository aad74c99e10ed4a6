"""What a model and its ancestors have seen. It lies beside the weights, to follow them into later fine-tuning."""

from datetime import date, datetime, time
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.base.moments import latest

LINEAGE_FILE = "lineage.json"


class Lineage(BaseModel):
    """Its moments are in UTC if the symbols were in several zones, and otherwise on their clock."""

    trained_until: datetime | None = None

    used_until: datetime | None = None
    """The last bar used here for training, for choosing the best checkpoint or for calibration."""

    pretrained: bool = False
    """Whether it descends from weights that were trained elsewhere, on bars that we cannot know."""

    cutoff: date | None = None
    """The last day that those may have seen. A model's card always has it; a part's folder may not."""

    def __or__(self, other: "Lineage") -> "Lineage":
        return Lineage(
            trained_until=latest(self.trained_until, other.trained_until),
            used_until=latest(self.used_until, other.used_until),
            pretrained=self.pretrained or other.pretrained,
            cutoff=max(filter(None, (self.cutoff, other.cutoff)), default=None),
        )

    @property
    def pretrained_until(self) -> datetime | None:
        return datetime.combine(self.cutoff, time.max) if self.cutoff else None

    @property
    def seen_until(self) -> datetime | None:
        """The last bar that it may know, from here or from elsewhere."""
        return latest(self.used_until, self.pretrained_until)

    def write(self, folder: Path) -> None:
        text = self.model_dump_json(indent=1, exclude=None if self.cutoff else {"cutoff"})
        (folder / LINEAGE_FILE).write_text(text, encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        """From a tokenizer's or a predictor's own folder."""
        path = folder / LINEAGE_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.is_file() else cls(pretrained=True)
        except ValidationError:
            raise InputError("this file is damaged", place=str(path), fix="export the model again") from None
