"""A Chronos model as a `Network`. It gives quantiles, and no paths: of each target, or raw, of plain prices."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from stagetune.training.engine.kernels import use_fast_linear_layers
from stagetune.training.forecasting.data.histories import Histories, History
from stagetune.training.forecasting.data.series import CLOSE, HIGH, LOW, VOLUME, Floats
from stagetune.training.forecasting.families.chronos.model import Model, load_model
from stagetune.training.forecasting.families.chronos.residuals import (
    MOST_BARS,
    MOST_TRACES,
    Residuals,
    covariate_traces,
    level_weights,
)
from stagetune.training.forecasting.model.calibration import PATH_COUNTS
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.forecast import Forecast, Forecaster, once
from stagetune.training.forecasting.model.network import Distribution, Network, Sampling
from stagetune.training.forecasting.model.paths import whole_bars
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.model.statistical import Statistical


@dataclass(frozen=True)
class _OfTargets:
    """Where a target has no residuals, such as a volume that a symbol lacks, the statistical model stands in."""

    model: Model
    statistical: Statistical
    length: int

    @once
    def forecast(self, histories: Histories) -> Forecast:
        statistical, steps = self.statistical, histories.steps
        residuals = Residuals.of(statistical, histories, self.length)
        is_known = residuals.is_known
        own = np.zeros((*is_known.shape, len(self.model.levels), steps))
        if is_known.any():
            extra = covariate_traces(statistical, histories, self.length) if self.model.reads_covariates else None
            own[is_known] = self.model.predict(residuals.past, is_known, steps, extra)
        served = np.einsum("tsql,htls->qhts", level_weights(statistical, self.model.levels, steps), own)
        values = residuals.restored(np.sort(served, axis=0))
        if not is_known.all():
            others = statistical.forecast(histories).quantiles
            values = np.where(is_known[..., None], values, np.stack([others[each] for each in statistical.targets], 2))
        return Forecast(histories, {target: values[:, :, number] for number, target in enumerate(statistical.targets)})


class ChronosNetwork(Network):
    has_paths = False

    def __init__(self, folder: Path, card: Card, device: torch.device) -> None:
        self._model = load_model(folder).to(device).eval().requires_grad_(False)
        use_fast_linear_layers(self._model)
        super().__init__(card, device, context=self._model.context)

    def forecaster(self) -> Forecaster:
        assert self.card.volatility
        statistical = Statistical(self.card.volatility, self.card.sizes, self.card.covariates)
        return _OfTargets(self._model, statistical, self._length)

    @property
    def _length(self) -> int:
        return min(MOST_BARS, self.context)

    def trimmed(self, history: History) -> History:
        return history.last(self._length) if self.card.backbone_gives == "targets" else super().trimmed(history)

    def sample_count(self, asked: int) -> int:
        return PATH_COUNTS[0]

    def forecast(self, batch: Sequence[History], samples: int, seed: int, sampling: Sampling) -> Distribution:
        """From plain prices. The samples are evenly spaced quantiles: random draws would only add noise."""
        bars = np.stack([history.values[-self.context :] for history in batch])
        groups = np.stack([bars[..., CLOSE], bars[..., VOLUME], bars[..., HIGH] - bars[..., LOW]], 1)
        is_close = np.tile([True, False, False], (len(batch), 1))
        own = np.sort(self._model.predict(groups, is_close, len(batch[0].future)), axis=1)
        closes = self._at((np.arange(samples) + 0.5) / samples, own)
        return Distribution(self._at(np.array(QUANTILES) / 100, own).swapaxes(0, 1), whole_bars(bars, closes))

    def quantile_caveats(self) -> list[str]:
        low, *_, high = self._model.levels
        caveats = []
        if low > QUANTILES[0] / 100:
            caveats.append(
                f"This model's own quantiles run from {low:.0%} to {high:.0%}; the columns beyond repeat those."
            )
        if self.card.backbone_gives == "targets":
            caveats.append("Raw, it reads plain prices. It was scored on bars with their seasons and level taken out.")
        return caveats

    def longest_history(self, steps: int) -> int:
        return self.context

    def bytes_needed(self, length: int, samples: int, steps: int) -> int:
        width: int = self._model.inner.config.d_ff
        if self.card.backbone_gives != "targets":
            return 8 * width * (length + steps + 64)
        traces = MOST_TRACES * (self._model.reads_covariates and any(each.effects for each in self.card.covariates))
        return 8 * width * (max(length, self._length) + steps + 64) * (1 + len(self.card.sizes) + traces)  # padded

    def save(self, folder: Path) -> None:
        self._model.save(folder / "predictor")

    def _at(self, levels: Floats, own: Floats) -> Floats:
        """[history, level, step]. As in the package: linear between the model's levels, and flat beyond them."""
        known = self._model.levels
        between: Floats = np.array([np.interp(levels, known, one) for one in np.eye(len(known))]).T @ own
        return between
