"""A Chronos model as a `Network`: it gives quantiles of the close, and no paths."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from stagetune.training.engine.kernels import use_fast_linear_layers
from stagetune.training.forecasting.data.histories import History
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.data.windows import WindowBatch
from stagetune.training.forecasting.families.chronos.model import load_model
from stagetune.training.forecasting.families.chronos.objective import quantile_losses
from stagetune.training.forecasting.model.calibration import PATH_COUNTS
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.network import Distribution, Network, Sampling
from stagetune.training.forecasting.model.paths import whole_bars
from stagetune.training.forecasting.model.quantiles import QUANTILES


class ChronosNetwork(Network):
    has_paths = False

    def __init__(self, folder: Path, card: Card, device: torch.device) -> None:
        self._model = load_model(folder).to(device).eval().requires_grad_(False)
        use_fast_linear_layers(self._model)
        super().__init__(card, device, context=self._model.context)

    def sample_count(self, asked: int) -> int:
        return PATH_COUNTS[0]

    def forecast(self, batch: Sequence[History], samples: int, seed: int, sampling: Sampling) -> Distribution:
        """The samples are evenly spaced quantiles. Random draws would only add noise to a known distribution."""
        bars = np.stack([history.values[-self.context :] for history in batch])
        own = np.sort(self._model.predict(bars, len(batch[0].future)).double().numpy(), axis=1)
        closes = self._at((np.arange(samples) + 0.5) / samples, own)
        return Distribution(self._at(np.array(QUANTILES) / 100, own).swapaxes(0, 1), whole_bars(bars, closes))

    def quantile_caveats(self) -> list[str]:
        low, *_, high = self._model.levels
        if low <= QUANTILES[0] / 100:
            return []
        return [f"This model's own quantiles run from {low:.0%} to {high:.0%}; the columns beyond repeat those."]

    def longest_history(self, steps: int) -> int:
        return self.context

    def bytes_needed(self, length: int, samples: int, steps: int) -> int:
        width: int = self._model.inner.config.d_ff
        return 8 * width * (length + steps + 64)

    def held_out_losses(self, windows: WindowBatch) -> dict[str, torch.Tensor]:
        return {"quantile_loss": quantile_losses(self._model, windows)}

    def save(self, folder: Path) -> None:
        self._model.save(folder / "predictor")

    def _at(self, levels: Floats, own: Floats) -> Floats:
        """[history, level, step]. As in the package: linear between the model's levels, and flat beyond them."""
        known = self._model.levels
        between: Floats = np.array([np.interp(levels, known, one) for one in np.eye(len(known))]).T @ own
        return between
