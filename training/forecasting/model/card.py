"""A forecasting model's part of stagetune.json."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.config import RECIPE_NAME
from stagetune.training.forecasting.data.jumps import Jumps
from stagetune.training.forecasting.families import family_of
from stagetune.training.forecasting.model.blend import Blend
from stagetune.training.forecasting.model.calibration import Calibration
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.forecasting.model.volatility import Volatility
from stagetune.training.pipeline.card import CARD_FILE, read_card, write_card


class Card(BaseModel):
    """The defaults describe a folder without a card, such as a published model."""

    lookbacks: list[int] = []
    horizon: int = 10
    clip: float = 5.0
    timezone: str | None = None  # the clock that its calendar features were on
    adjust: Literal["auto"] | bool = False  # how the prices that it learnt from were read
    jumps: Jumps = "ask"
    bar_sizes: list[int] = []  # of the symbols that it was calibrated on, in microseconds
    calibration: Calibration | None = None  # of the network's own bands
    volatility: Volatility | None = None
    blend: Blend | None = None  # of the two; without one, the network is served alone
    lineage: Lineage = Lineage(pretrained=True)

    tested_on_seen_bars: bool = False
    """Whether the scores that were stored with it come from before its cutoff."""

    @property
    def uses_network(self) -> bool:
        """Whether the network has any part in what is served."""
        return self.blend is None or self.volatility is None or self.blend.uses_network

    def history_length(self, available: int) -> int:
        """The longest lookback that the bars allow, or all the bars if there is none."""
        return max((lookback for lookback in self.lookbacks if lookback <= available), default=available)

    def write(self, folder: Path) -> None:
        write_card(folder, RECIPE_NAME, **self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            card = cls.model_validate(read_card(folder) or {"adjust": "auto"})
        except ValidationError as error:
            raise InputError(
                f"the card's {error.errors()[0]['loc'][0]} is damaged",
                place=str(folder / CARD_FILE),
                fix="export the model again",
            ) from None
        if card.lineage.pretrained and not card.lineage.cutoff:
            card._learn_cutoff(folder)
        return card

    def _learn_cutoff(self, folder: Path) -> None:
        """For published weights, and cards from before cutoffs were kept: a weight earned on seen bars is void."""
        self.lineage.cutoff = family_of(folder).cutoff(folder)
        if self.lineage.used_until and self.lineage.used_until.date() <= self.lineage.cutoff:
            self.blend, self.tested_on_seen_bars = self.blend and Blend(), True
