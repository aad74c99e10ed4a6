"""A family's trained network, and the forecasters that serve it alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from stagetune.training.forecasting.data.histories import Histories, History
from stagetune.training.forecasting.data.origins import typical_move
from stagetune.training.forecasting.data.series import CLOSE, COLUMNS, PRICES, Floats
from stagetune.training.forecasting.model.calibration import Calibration, stretched
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.forecast import Forecast, Forecaster, once
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, walk_spread

if TYPE_CHECKING:
    import torch

    from stagetune.training.forecasting.data.windows import WindowBatch

_BATCH_BYTES = {"cpu": 256 << 20, "cuda": 2 << 30}
_BYTES_A_SAMPLED_BAR = 200  # six numbers, and a few copies of them


@dataclass(frozen=True)
class Sampling:
    """The user's sampling options. Bands are calibrated for the defaults. `top_k` takes the place of `top_p`."""

    temperature: float = 1.0
    top_p: float = 0.9
    top_k: int = 0

    fp32: bool = False
    """Forgoes a family's quicker, rounded arithmetic, to give its publisher's numbers."""


@dataclass(frozen=True)
class Distribution:
    """The future of a batch of histories, in prices, before any calibration."""

    quantiles: Floats
    """[quantile, history, step]: the close at each of QUANTILES."""

    samples: Floats
    """[history, sample, step, column]. Calibration and scoring read each step by itself, so they need not be paths."""


@dataclass
class Network(ABC):
    """It chooses its own arithmetic, whatever `precision` says, so that what is calibrated and scored is what
    `predict` does."""

    card: Card
    device: torch.device

    context: int
    """The most bars that it sees at once."""

    has_paths: ClassVar[bool] = True
    """Whether its samples are paths drawn at random. If not, `Sampling` means nothing to it."""

    @abstractmethod
    def forecast(self, batch: Sequence[History], samples: int, seed: int, sampling: Sampling) -> Distribution:
        """The histories are equally long, and so are their futures."""

    @abstractmethod
    def longest_history(self, steps: int) -> int:
        """How many bars it should be given to forecast this far."""

    @abstractmethod
    def bytes_needed(self, length: int, samples: int, steps: int) -> int:
        """Roughly the memory that forecasting one history takes."""

    def held_out_losses(self, windows: WindowBatch) -> dict[str, torch.Tensor]:
        """Each of the family's metrics, for every bar after the lookback."""
        return {}

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Writes a folder for each of the family's parts."""

    def view(self, batch: Sequence[History]) -> np.ndarray:
        """[history, number]: what it sees in equally long histories, if its family gives a "view"."""
        raise NotImplementedError

    def forecaster(self) -> Forecaster:
        """Of each of its card's targets, if its family gives "targets"."""
        raise NotImplementedError

    def views(self, histories: Histories) -> np.ndarray:
        seen = [self.trimmed(history) for history in histories]
        batches = self.batches(seen, 1)
        views = np.vstack([self.view([seen[place] for place in places]) for places in batches])
        ordered: np.ndarray = views[np.concatenate(batches).argsort()].astype(np.float16)
        return ordered

    def sample_count(self, asked: int) -> int:
        """How many samples to ask `forecast` for, given the user's number of paths."""
        return asked

    def quantile_caveats(self) -> list[str]:
        """What to know when `Distribution.quantiles` is served as it is."""
        return []

    def with_context(self, context: int | None) -> Self:
        changed = copy(self)
        changed.context = context or self.context
        return changed

    def trimmed(self, history: History) -> History:
        """Cut to a lookback that the network was trained on, and has room for."""
        lookback = self.card.history_length(len(history.times))
        return history.last(min(self.longest_history(len(history.future)), lookback))

    def batches(self, histories: Sequence[History], samples: int) -> list[list[int]]:
        """Places of equally long histories, as many together as fit in a fixed amount of memory."""
        by_length = defaultdict(list)
        for place, history in enumerate(histories):
            by_length[len(history.times), len(history.future)].append(place)
        batches = []
        for (length, steps), places in by_length.items():
            each = max(self.bytes_needed(length, samples, steps), _BYTES_A_SAMPLED_BAR * samples * steps)
            size = max(1, _BATCH_BYTES[self.device.type] // each)
            batches += [part.tolist() for part in np.array_split(places, -(-len(places) // size))]
        return batches


@dataclass(frozen=True)
class RawNetwork:
    """The network's own forecast, uncalibrated."""

    network: Network
    paths: int
    seed: int = 0
    sampling: Sampling = Sampling()

    trims: bool = True
    """If not, it reads all that it is given, as its publisher's code would."""

    @property
    def samples(self) -> int:
        return self.network.sample_count(self.paths)

    def seen(self, histories: Histories) -> list[History]:
        return [self.network.trimmed(history) if self.trims else history for history in histories]

    def batches(self, histories: Histories) -> list[list[int]]:
        return self.network.batches(self.seen(histories), self.samples)

    @once
    def forecast(self, histories: Histories) -> Forecast:
        seen, count = self.seen(histories), self.samples
        quantiles = np.empty((len(QUANTILES), len(seen), histories.steps))
        samples = np.empty((len(seen), count, histories.steps, len(COLUMNS)))
        for places in self.network.batches(seen, count):
            made = self.network.forecast([seen[place] for place in places], count, self.seed, self.sampling)
            quantiles[:, places], samples[places] = made.quantiles, made.samples
        return Forecast(histories, {CLOSE_TARGET: quantiles}, samples)

    def walk(self, histories: Histories) -> Floats:
        """[history, step]: the spread of a random walk over the bars that the network saw, as a price."""
        moves = np.array([typical_move(history.values[:, CLOSE]) for history in self.seen(histories)])
        return walk_spread(moves, histories.steps)


@dataclass(frozen=True)
class CalibratedNetwork:
    """With bands that hold, and paths that are spread to match. Their mean stays where it is."""

    raw: RawNetwork
    calibration: Calibration | None

    def forecast(self, histories: Histories) -> Forecast:
        made = self.raw.forecast(histories)
        assert made.samples is not None
        paths, quantiles = made.samples.copy(), made.quantiles[CLOSE_TARGET].copy()
        if self.calibration:
            closes = made.samples[..., CLOSE]
            quantiles = self.calibration.quantiles(closes, self.raw.walk(histories))
            paths[..., PRICES] += (stretched(closes, self.calibration.stretch_for(histories.steps)) - closes)[..., None]
        for place, history in enumerate(self.raw.seen(histories)):
            paths[place][..., ~history.values.any(0)] = 0  # a series without volume has none in future
            if history.values[:, CLOSE].min() > 0:
                quantiles[:, place] = quantiles[:, place].clip(0)
        return Forecast(histories, {CLOSE_TARGET: quantiles}, paths)
