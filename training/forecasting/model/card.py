"""A forecasting model's part of stagetune.json."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from stagetune.training.forecasting.data.jumps import Jumps
from stagetune.training.forecasting.model.blend import Blend
from stagetune.training.forecasting.model.calibration import Calibration
from stagetune.training.forecasting.model.covariates.effects import Covariate
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.forecasting.model.statistical import Linear
from stagetune.training.forecasting.model.volatility import Volatility
from stagetune.training.pipeline.card import write_card

NO_BACKBONE = "none"
"""As `predictor.init`, and as a family."""


class Weights(BaseModel):
    """For one target: what the head earned against the statistical model, and the backbone against both."""

    head: Blend = Blend()
    backbone: Blend = Blend()

    alone: Blend | None = None
    """What a head that reads the other symbols earned without them."""


Gives = Literal["closes", "view", "targets"]
"""How a backbone has its say: by its calibrated closes, by a hidden state that the head reads, or by each target."""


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
    calibration: Calibration | None = None  # of the backbone's own closes
    volatility: Volatility | None = None
    sizes: dict[str, Linear] = {}  # the statistical models of the range and the volume
    covariates: list[Covariate] = Field(default=[], exclude_if=lambda it: not it)  # in the order of their effects
    has_head: bool = False
    signal_is_real: bool | None = None  # on the validation split; None without a signal
    backbone_gives: Gives = "closes"
    weights: dict[str, Weights] | None = None  # by target; without them, the network is served alone
    lineage: Lineage = Lineage(pretrained=True)

    tested_on_seen_bars: bool = False
    """Whether the scores that were stored with it come from before its cutoff."""

    @property
    def lookback(self) -> int:
        return max(self.lookbacks)

    @property
    def uses_head(self) -> bool:
        """Whether the head's own corrections have any part in what is served."""
        if self.weights is None:
            return self.family == NO_BACKBONE and self.has_head
        return any(blend and blend.has_weight for own in self.weights.values() for blend in (own.head, own.alone))

    @property
    def uses_backbone(self) -> bool:
        if self.weights is None:
            return self.family != NO_BACKBONE
        return any(weights.backbone.has_weight for weights in self.weights.values())

    @property
    def serves_samples(self) -> bool:
        """Whether what is served rests on the backbone's sampled closes, which is slow and takes options."""
        return self.uses_backbone and (
            self.backbone_gives == "closes" or (self.backbone_gives == "view" and not self.weights)
        )

    @property
    def serves_own_paths(self) -> bool:
        """Whether the backbone's samples are the served bars too, since there is no blend to deal paths from."""
        return self.serves_samples and not self.weights

    def history_length(self, available: int) -> int:
        """The longest lookback that the bars allow, or all the bars if there is none."""
        return max((lookback for lookback in self.lookbacks if lookback <= available), default=available)

    def write(self, folder: Path) -> None:
        write_card(folder, "forecast", **self.model_dump(mode="json"))
