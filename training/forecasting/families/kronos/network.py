"""A tokenizer and a predictor together: histories of prices in, sampled paths of prices out."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from stagetune.training.engine.randomness import derive_seed, uniform
from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.data.histories import History
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.forecasting.data.windows import WindowBatch
from stagetune.training.forecasting.families.kronos.generate import generate
from stagetune.training.forecasting.families.kronos.inputs import Scale, calendar_features, normalised
from stagetune.training.forecasting.families.kronos.model.files import load_predictor, load_tokenizer, save_model
from stagetune.training.forecasting.families.kronos.model.rounded import rounded, suits_rounding
from stagetune.training.forecasting.families.kronos.objective import held_out_token_losses, reconstruction_errors
from stagetune.training.forecasting.model.calibration import sample_quantiles
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.network import Distribution, Network, Sampling

_PATHS_AT_ONCE = 256


class KronosNetwork(Network):
    def __init__(self, parts: Mapping[str, Path], card: Card, device: torch.device) -> None:
        self._tokenizer = load_tokenizer(parts["tokenizer"])
        self._predictor = load_predictor(parts["predictor"], self._tokenizer.shape)
        for model in (self._tokenizer, self._predictor):
            model.to(device).eval().requires_grad_(False)
        self._exact = self._tokenizer, self._predictor
        self._quick = rounded(*self._exact) if suits_rounding(self._predictor, device) else self._exact
        trained = max(card.lookbacks, default=0) + card.horizon
        super().__init__(card, device, context=max(self._predictor.shape.context, trained))

    def forecast(self, batch: Sequence[History], samples: int, seed: int, sampling: Sampling) -> Distribution:
        values = np.stack([history.values for history in batch])
        scale = Scale.of(values)
        bars = to_device(scale.apply(values, self.card.clip), self.device)
        times = np.stack([np.concatenate([history.times, history.future]) for history in batch])
        calendar = to_device(calendar_features(times), self.device)
        ids = np.array([history.identity for history in batch])
        numbers = uniform(derive_seed(seed, "paths"), ids, samples * len(batch[0].future) * 2)
        parts = (
            to_device(torch.from_numpy(numbers), self.device).view(len(batch), samples, -1, 2).split(_PATHS_AT_ONCE, 1)
        )
        # Rounding is lost among random draws, but it could send the one greedy path another way.
        models = self._exact if sampling.fp32 or sampling.top_k == 1 else self._quick
        drawn = [generate(*models, bars, calendar, p, sampling, self.context) for p in parts]
        paths = scale.undo(torch.cat(drawn, 1))
        return Distribution(sample_quantiles(paths[..., CLOSE]), paths)

    @torch.inference_mode()
    def view(self, batch: Sequence[History]) -> np.ndarray:
        """The predictor's hidden state at the origin."""
        values, times = (np.stack([getattr(history, name) for history in batch]) for name in ("values", "times"))
        bars = to_device(Scale.of(values).apply(values, self.card.clip), self.device)
        model, calendar = self._quick[1], to_device(calendar_features(times), self.device)
        hidden = model.transformer.last(model.embed(self._tokenizer.encode(bars), model.when(calendar)))
        view: np.ndarray = model.norm(hidden).cpu().numpy()
        return view

    def longest_history(self, steps: int) -> int:
        """Leaves room in the context for the future, unless that takes over half."""
        return max(self.context - steps, self.context // 2, 1)

    def bytes_needed(self, length: int, samples: int, steps: int) -> int:
        shape, paths = self._predictor.shape, min(samples, _PATHS_AT_ONCE)
        cache = 2 * (shape.n_layers + 2) * shape.d_model * (length + paths * steps)
        working = length * (8 * shape.d_model + 4 * shape.ff_dim) + paths * (6 << max(shape.bits))
        number_bytes = 4 if self._quick is self._exact else 2
        return number_bytes * (cache + working + 3 * paths * shape.n_heads * length)

    def held_out_losses(self, windows: WindowBatch) -> dict[str, torch.Tensor]:
        inputs = normalised(windows, self.device)
        tokens = self._tokenizer.encode(inputs.bars)
        return {
            "reconstruction": reconstruction_errors(self._tokenizer, tokens, inputs),
            "token_loss": held_out_token_losses(self._predictor, tokens, inputs),
        }

    def save(self, folder: Path) -> None:
        save_model(self._tokenizer, folder / "tokenizer")
        save_model(self._predictor, folder / "predictor")
