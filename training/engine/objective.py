"""What a recipe hands the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from torch import Tensor, nn

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.randomness import Ids

Model = TypeVar("Model", bound=nn.Module)
Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Draw:
    """The samples of one micro-batch."""

    bucket: Bucket
    ids: Ids

    seed: int
    """New for every step and the same for all its micro-batches: pass it to `randomness.uniform` with the ids."""

    progress: float
    """How much of the training is done, from 0 to 1."""

    epoch: int = 0
    """How many times the sampler has been through all the ids."""


@dataclass(frozen=True)
class Loss:
    """Sums, never means: the trainer divides by the total weight of the global batch."""

    total: Tensor
    weight: float

    terms: Mapping[str, Tensor] = field(default_factory=dict)
    """Further sums to log, divided by the same weight. The same keys for every batch."""

    statistic: Tensor | None = None
    """For an objective with `has_statistic`: that sum, with its gradient."""


@dataclass(frozen=True)
class ParameterGroup:
    parameters: Sequence[nn.Parameter]
    decay: bool = True

    rate_key: str = "learning_rate"
    """The setting that holds the group's peak rate."""


def split_by_decay(parameters: Sequence[nn.Parameter], rate_key: str = "learning_rate") -> list[ParameterGroup]:
    """Matrices decay; norms and biases do not."""
    return [
        ParameterGroup([parameter for parameter in parameters if parameter.ndim >= 2], True, rate_key),
        ParameterGroup([parameter for parameter in parameters if parameter.ndim < 2], False, rate_key),
    ]


class Objective(ABC, Generic[Model, Batch]):
    """One model, its data and its loss.

    The probe builds it too, and sees only the settings that shape the model and the batch. `loss`, `statistic` and
    `evaluate` are called under autocast. A sample's loss must not depend on the other samples in its micro-batch.
    """

    buckets: Sequence[Bucket]
    """The training split."""

    held_out: Sequence[Bucket]
    """The validation split, or a fixed part of it that is quick to score. Never empty."""

    monitor = "loss"
    """The validation metric that picks the best model."""

    higher_is_better = False

    has_statistic = False
    """Whether the loss has a term that depends on a mean over the whole global batch."""

    prefetches = False
    """Whether `batch` depends on the draw alone, and not on torch's seed or the model. If so, a step's first
    micro-batch is made while a GPU is still busy with the step before."""

    uses_every_parameter = False
    """Whether every batch gives a gradient to every parameter that trains, and changes no buffer. If so, several
    processes need not search for unused parameters at each step."""

    may_keep_start = False
    """Whether the untrained model competes to be the best. If not, the best of the trained ones is kept."""

    micro_batch: int | None = None
    """For a model so small that neither the probe nor `runtime.micro_batch` need size it."""

    @abstractmethod
    def build_model(self) -> Model:
        """The starting model, in fp32 on the CPU. torch is seeded before the call."""

    @abstractmethod
    def batch(self, draw: Draw) -> Batch:
        """Training inputs on the worker's device."""

    @abstractmethod
    def loss(self, model: Model, batch: Batch) -> Loss: ...

    @abstractmethod
    def evaluate(self, model: Model, bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        """Sums over these samples of a held-out bucket, for `summarise`."""

    @abstractmethod
    def export(self, model: Model, folder: Path) -> None:
        """Writes the best model. Called on the main rank only."""

    def summarise(self, sums: Mapping[str, float]) -> dict[str, float]:
        """Validation metrics from the sums over all held-out samples. By default each is divided by "weight"."""
        return {name: total / sums["weight"] for name, total in sums.items() if name != "weight"}

    def parameter_groups(self, model: Model) -> list[ParameterGroup]:
        """Frozen parameters and empty groups are dropped."""
        return split_by_decay(list(model.parameters()))

    def after_step(self, model: Model) -> None:
        """For buffers that follow the weights, such as their average. Called on every rank."""
        return

    def lora_scope(self, model: Model) -> nn.Module:
        """The part that `lora` freezes and adapts. The rest trains in full."""
        return model

    def heaviest(self, bucket: Bucket, count: int) -> Ids | None:
        """For the probe: `count` ids that need the most memory, where a bucket's samples differ."""
        return None

    def statistic(self, model: Model, batch: Batch) -> tuple[Tensor, float]:
        """`Loss.statistic` and `Loss.weight` alone. It must begin the way `loss` does, to draw the same dropout."""
        raise NotImplementedError

    def statistic_loss(self, mean: Tensor) -> Tensor:
        """The term added to the mean loss, given the statistic's weighted mean over the global batch."""
        raise NotImplementedError
