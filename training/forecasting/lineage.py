"""What a model and its ancestors have seen. It lies beside the weights, to follow them into later fine-tuning."""

from datetime import datetime
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from stagetune.training.pipeline.errors import InputError

LINEAGE_FILE = "lineage.json"


class Lineage(BaseModel):
    trained_until: datetime | None = None

    used_until: datetime | None = None
    """The last bar used here for training, for choosing the best checkpoint or for calibration."""

    pretrained: bool = False
    """Whether it descends from weights that were trained elsewhere, on bars that we cannot know."""

    def __or__(self, other: "Lineage") -> "Lineage":
        return Lineage(
            trained_until=max(filter(None, (self.trained_until, other.trained_until)), default=None),
            used_until=max(filter(None, (self.used_until, other.used_until)), default=None),
            pretrained=self.pretrained or other.pretrained,
        )

    def write(self, folder: Path) -> None:
        (folder / LINEAGE_FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        """From a tokenizer's or a predictor's own folder."""
        path = folder / LINEAGE_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.is_file() else cls(pretrained=True)
        except ValidationError:
            raise InputError("this file is damaged", place=str(path), fix="export the model again") from None
