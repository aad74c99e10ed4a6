"""A forecasting model's part of stagetune.json."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from stagetune.training.forecasting.blend import Blend
from stagetune.training.forecasting.calibration import Calibration
from stagetune.training.forecasting.config import RECIPE_NAME
from stagetune.training.forecasting.lineage import Lineage
from stagetune.training.forecasting.volatility import Volatility
from stagetune.training.pipeline.card import CARD_FILE, read_card, write_card
from stagetune.training.pipeline.errors import InputError


class Card(BaseModel):
    """The defaults describe a folder without a card, such as a published model."""

    lookbacks: list[int] = []
    horizon: int = 10
    clip: float = 5.0
    timezone: str | None = None  # the clock that its calendar features were on
    adjust: bool = False  # whether it learnt from adjusted prices
    bar_sizes: list[int] = []  # of the symbols that it was calibrated on, in microseconds
    calibration: Calibration | None = None  # of the network's own bands
    volatility: Volatility | None = None
    blend: Blend | None = None  # of the two; without one, the network is served alone
    lineage: Lineage = Lineage(pretrained=True)

    def history_length(self, available: int) -> int:
        """The longest lookback that the bars allow, or all the bars if there is none."""
        return max((lookback for lookback in self.lookbacks if lookback <= available), default=available)

    def write(self, folder: Path) -> None:
        write_card(folder, RECIPE_NAME, **self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate(read_card(folder) or {})
        except ValidationError as error:
            raise InputError(
                f"the card's {error.errors()[0]['loc'][0]} is damaged",
                place=str(folder / CARD_FILE),
                fix="export the model again",
            ) from None
