"""A trained network of any family: histories in, a distribution of their futures out."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch

from stagetune.training.base.errors import InputError
from stagetune.training.engine.randomness import derive_seed
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.data.windows import WindowBatch
from stagetune.training.forecasting.families import family_of
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.family import part_folder

_BATCH_BYTES = {"cpu": 256 << 20, "cuda": 2 << 30}
_BYTES_A_SAMPLED_BAR = 200  # six numbers, and a few copies of them


@dataclass(frozen=True)
class History:
    """One symbol's bars up to an origin, and the times to forecast."""

    symbol: str
    times: Times
    values: Floats
    future: Times

    @property
    def identity(self) -> int:
        """Decides the random draws, so a forecast is the same whatever else is forecast beside it."""
        return derive_seed(self.symbol, int(self.times[-1].astype("datetime64[us]").astype(np.int64)))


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
    """[quantile, history, step]: the close at each of `calibration.QUANTILES`."""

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

    @abstractmethod
    def held_out_losses(self, windows: WindowBatch) -> dict[str, torch.Tensor]:
        """Each of the family's metrics, for every bar after the lookback."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Writes a folder for each of the family's parts."""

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
        count = min(self.longest_history(len(history.future)), self.card.history_length(len(history.times)))
        return History(history.symbol, history.times[-count:], history.values[-count:], history.future)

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


def load_network(folder: Path, device: torch.device) -> Network:
    family = family_of(folder)
    if len(family.parts) > 1 and (missing := [part for part in family.parts if not (folder / part).is_dir()]):
        fix = f"name a model folder, which holds {' and '.join(f'{part}/' for part in family.parts)}"
        raise InputError(f"there is no {missing[0]} folder in it", place=str(folder), fix=fix)
    return family.load({part: part_folder(folder, part) for part in family.parts}, Card.read(folder), device)
