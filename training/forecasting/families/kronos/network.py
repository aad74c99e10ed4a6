"""A tokenizer and a predictor together: histories of prices in, paths of prices out."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from stagetune.training.engine.randomness import derive_seed, uniform
from stagetune.training.forecasting.card import Card
from stagetune.training.forecasting.families.kronos.generate import Sampling, generate
from stagetune.training.forecasting.families.kronos.model.files import load_predictor, load_tokenizer
from stagetune.training.forecasting.families.kronos.model.predictor import Predictor
from stagetune.training.forecasting.families.kronos.model.tokenizer import Tokenizer
from stagetune.training.forecasting.windows.batches import Floats, Scale, calendar_features
from stagetune.training.forecasting.windows.splits import Times
from stagetune.training.pipeline.errors import InputError

_BATCH_BYTES = {"cpu": 256 << 20, "cuda": 2 << 30}
_PATHS_AT_ONCE = 256


@dataclass(frozen=True)
class History:
    symbol: str
    times: Times
    values: Floats
    future: Times

    def last(self, count: int) -> "History":
        return History(self.symbol, self.times[-count:], self.values[-count:], self.future)

    @property
    def identity(self) -> int:
        """Decides the random draws, so a forecast is the same whatever else is forecast beside it."""
        return derive_seed(self.symbol, int(self.times[-1].astype("datetime64[us]").astype(np.int64)))


class PathSampler:
    """Always in fp32, so that what is calibrated and scored is what `predict` does."""

    def __init__(self, tokenizer: Tokenizer, predictor: Predictor, card: Card, device: torch.device) -> None:
        self.tokenizer = tokenizer.to(device).eval().requires_grad_(False)
        self.predictor = predictor.to(device).eval().requires_grad_(False)
        self.card = card
        self.device = device
        self.context = max(predictor.shape.context, max(card.lookbacks, default=0) + card.horizon)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "PathSampler":
        if missing := [part for part in ("tokenizer", "predictor") if not (folder / part).is_dir()]:
            raise InputError(
                f"there is no {missing[0]} folder in it",
                place=str(folder),
                fix="name a model folder, which holds tokenizer/ and predictor/",
            )
        tokenizer = load_tokenizer(folder)
        return cls(tokenizer, load_predictor(folder, tokenizer.shape), Card.read(folder), device)

    def with_context(self, context: int | None) -> "PathSampler":
        changed = copy(self)
        changed.context = context or self.context
        return changed

    def trimmed(self, history: History) -> History:
        """To the lookback that the model knows, and so that the future fits in the context unless it is over half."""
        room = max(self.context - len(history.future), self.context // 2, 1)
        return history.last(min(room, self.card.history_length(len(history.times))))

    def batches(self, histories: Sequence[History], paths: int, shrink: int = 1) -> list[list[int]]:
        """Places of equally long histories, as many together as fit in a fixed amount of memory."""
        by_length = defaultdict(list)
        for place, history in enumerate(histories):
            by_length[len(history.times), len(history.future)].append(place)
        batches = []
        for (length, steps), places in by_length.items():
            budget = _BATCH_BYTES[self.device.type] // shrink
            size = max(1, budget // self._bytes_needed(length, min(paths, _PATHS_AT_ONCE), steps))
            batches += [part.tolist() for part in np.array_split(places, -(-len(places) // size))]
        return batches

    def sample(self, batch: Sequence[History], paths: int, seed: int, sampling: Sampling) -> Floats:
        """[history, path, step, column]."""
        values = np.stack([history.values for history in batch])
        scale = Scale.of(values)
        bars = scale.apply(values, self.card.clip).to(self.device)
        calendar = calendar_features(np.stack([np.concatenate([h.times, h.future]) for h in batch])).to(self.device)
        ids = np.array([history.identity for history in batch])
        numbers = uniform(derive_seed(seed, "paths"), ids, paths * len(batch[0].future) * 2)
        parts = torch.from_numpy(numbers).to(self.device).view(len(batch), paths, -1, 2).split(_PATHS_AT_ONCE, 1)
        drawn = [generate(self.tokenizer, self.predictor, bars, calendar, p, sampling, self.context) for p in parts]
        return scale.undo(torch.cat(drawn, 1))

    def _bytes_needed(self, length: int, paths: int, steps: int) -> int:
        shape = self.predictor.shape
        cache = 2 * (shape.n_layers + 2) * shape.d_model * (length + paths * steps)
        working = length * (8 * shape.d_model + 4 * shape.ff_dim) + paths * (6 << max(shape.bits))
        return 4 * (cache + working + 3 * paths * shape.n_heads * length)
