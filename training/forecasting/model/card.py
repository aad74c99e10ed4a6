"""A forecasting model's part of stagetune.json."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from stagetune.training.forecasting.data.jumps import Jumps
from stagetune.training.forecasting.model.blend import Blend
from stagetune.training.forecasting.model.calibration import Calibration
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.forecasting.model.volatility import Volatility
from stagetune.training.pipeline.card import write_card


class Card(BaseModel):
    """The defaults describe a folder without a card, such as a published model."""

    family: str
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
        write_card(folder, "forecast", **self.model_dump(mode="json"))
