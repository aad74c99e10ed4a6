"""A model with its optimizer, and the one optimizer step that training and the probe share.

However a global batch is split over ranks and micro-batches, the gradient is that of its total loss divided by its
total weight.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stagetune.training.config.schema import Lora
from stagetune.training.engine.kernels import use_fast_linear_layers
from stagetune.training.engine.lora import add_adapters, keep_frozen_in_bf16
from stagetune.training.engine.memory import make_room
from stagetune.training.engine.objective import Draw, Loss, Objective
from stagetune.training.engine.randomness import derive_seed
from stagetune.training.engine.world import World, to_device

Flags = Callable[[], Sequence[bool]]
"""Asked late in the step, and shared between the ranks in the same message as the loss."""


@dataclass(frozen=True)
class Tuning:
    """What trains, and the optimizer's settings. Their defaults serve the probe, which sees only `lora`."""

    rate: Callable[[str], float] = lambda _: 1e-8
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.1
    clip: float = 1.0
    lora: Lora | None = None


@dataclass(frozen=True)
class StepResult:
    metrics: dict[str, float]
    """Means over the global batch: the loss and its terms. Also the gradient's norm, before clipping."""

    weight: float

    applied: bool
    """False if the loss or the gradient was not finite. Every rank sees the same."""

    flags: list[bool]
    """Each of the caller's flags: did any rank raise it?"""


class _LossModule(nn.Module):
    """Makes the loss the forward pass, so that no recipe can bypass DDP's gradient sync."""

    def __init__(self, objective: Objective[Any, Any], model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self._objective = objective

    def forward(self, batch: list[Any]) -> Loss:
        return self._objective.loss(self.model, batch[0]())


def seeded_model(objective: Objective[Any, Any], seed: int) -> nn.Module:
    torch.manual_seed(derive_seed(seed, "model"))
    model: nn.Module = objective.build_model()
    return model


class Learner:
    def __init__(
        self, objective: Objective[Any, Any], world: World, seed: int, tuning: Tuning, *, compiled: bool = False
    ) -> None:
        self._objective = objective
        self._world = world
        self._clip = tuning.clip or math.inf
        self.model = seeded_model(objective, seed)
        if tuning.lora:
            add_adapters(objective.lora_scope(self.model), tuning.lora)
            if world.precision == "bf16":
                keep_frozen_in_bf16(self.model)
        self.model.to(world.device)
        use_fast_linear_layers(self.model)
        groups = [
            {"params": learned, "peak": tuning.rate(group.rate_key), "weight_decay": tuning.weight_decay * group.decay}
            for group in objective.parameter_groups(self.model)
            if (learned := [parameter for parameter in group.parameters if parameter.requires_grad])
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=tuning.betas, fused=True)
        self.scaler = torch.amp.GradScaler(world.device.type, enabled=world.precision == "fp16")
        self._forward: Any = _LossModule(objective, self.model)
        if compiled:
            for blocks in self.model.modules():
                for block in blocks if isinstance(blocks, nn.ModuleList) else ():
                    block.compile()
        if world.size > 1:
            self._forward = DistributedDataParallel(
                self._forward, find_unused_parameters=not objective.uses_every_parameter, forward_sync_buffers=False
            )
        self._needs_rehearsal = world.size > 1 and objective.uses_every_parameter
        self._prefetched: tuple[Draw, Any] | None = None

    def update(self, result: StepResult, rate_share: float) -> None:
        """The second half of a step, after `gradient`. Only this changes what a checkpoint holds."""
        if result.applied:
            for group in self.optimizer.param_groups:
                group["lr"] = group["peak"] * rate_share
            self.optimizer.step()
            self._objective.after_step(self.model)
        self.scaler.update()

    def gradient(
        self, draw: Draw, micro_batch: int, flags: Flags = tuple, meanwhile: Callable[[], None] = lambda: None
    ) -> StepResult:
        """Leaves the global batch's clipped gradient on the parameters. It waits for a GPU once, after `meanwhile`."""
        world = self._world
        self.model.train()
        if self._needs_rehearsal:
            # Unless it searches for unused parameters, DDP regroups the gradients after its first pass. If that pass
            # counted, a resumed run would add up one step's gradients in another order.
            self._accumulate(replace(draw, ids=draw.ids[:1]), 1, draw.bucket.length)
            self._needs_rehearsal = False
        self.model.zero_grad(set_to_none=True)
        # The true weight is known only afterwards; this stand-in keeps fp16 gradients in range until then.
        nominal_weight = len(draw.ids) * draw.bucket.length
        names, sums = self._accumulate(draw, micro_batch, nominal_weight)
        self.scaler.unscale_(self.optimizer)
        gradients = [parameter.grad for parameter in self.model.parameters() if parameter.grad is not None]
        raw_norm = nn.utils.get_total_norm(gradients, foreach=True)
        meanwhile()
        sums = world.sum(torch.cat([sums, to_device(torch.tensor(flags(), dtype=sums.dtype), world.device)]))
        norm, weight, *totals = torch.cat([raw_norm.to(sums)[None], sums]).tolist()

        metrics = {name: total / (weight or math.nan) for name, total in zip(names, totals, strict=False)}
        factor = nominal_weight * world.size / (weight or math.nan)  # DDP has averaged over the ranks
        norm *= factor
        applied = math.isfinite(norm) and math.isfinite(metrics["loss"])
        if applied:
            torch._foreach_mul_(gradients, factor * min(1.0, self._clip / (norm + 1e-6)))
        return StepResult({**metrics, "grad_norm": norm}, weight, applied, [bool(n) for n in totals[len(names) :]])

    def prefetch(self, draw: Draw, micro_batch: int) -> None:
        """Makes the first micro-batch of a coming step. A CPU would gain nothing, being the device itself."""
        if self._objective.prefetches and self._world.device.type != "cpu":
            first = self._pieces(draw, micro_batch)[0][0]
            with self._world.autocast():
                self._prefetched = first, self._objective.batch(first)

    def _batch(self, piece: Draw) -> Any:
        if self._prefetched:
            (ready, batch), self._prefetched = self._prefetched, None
            if ready.seed == piece.seed and np.array_equal(ready.ids, piece.ids):
                return batch
        return self._objective.batch(piece)

    def _pieces(self, draw: Draw, micro_batch: int) -> tuple[list[Draw], float]:
        """This rank's micro-batches, and what they count for."""
        own = draw.ids[self._world.share(len(draw.ids))]
        # A rank with no samples must still join the gradient sync: it runs one sample that counts for nothing.
        ids = own if len(own) else draw.ids[:1]
        starts = range(0, len(ids), micro_batch)
        return [replace(draw, ids=ids[start : start + micro_batch]) for start in starts], float(len(own) > 0)

    def _accumulate(self, draw: Draw, micro_batch: int, nominal_weight: int) -> tuple[list[str], Tensor]:
        """Returns the names of the loss terms, and this rank's weight followed by their sums."""
        world, objective = self._world, self._objective
        pieces, counts = self._pieces(draw, micro_batch)
        # By the largest share, not this rank's: looking ahead moves an all-reduce in front of DDP's forward pass,
        # which may communicate too, and every rank must make the same collectives in the same order.
        accumulates = len(draw.ids) > micro_batch * world.size
        tangent = self._look_ahead(pieces, counts) if objective.has_statistic and accumulates else None

        rows = []
        for index, piece in enumerate(pieces):
            make_room(world)
            self._seed_dropout(piece, index)
            with self._forward.no_sync() if world.size > 1 and index < len(pieces) - 1 else nullcontext():
                with world.autocast():
                    # Inside a closure, since DDP would otherwise rebuild the batch's containers.
                    loss: Loss = self._forward([lambda piece=piece: self._batch(piece)])
                total = loss.total.float()
                if loss.statistic is not None:
                    tangent = tangent or self._tangent(loss.statistic.detach() * counts, loss.weight * counts)
                    total = total + tangent(loss.statistic.float(), loss.weight)
                self.scaler.scale(total * (counts / nominal_weight)).backward()
            values = [loss.weight, total, *loss.terms.values()]
            rows.append(torch.stack([to_device(torch.as_tensor(v), world.device).detach().double() for v in values]))
        return ["loss", *loss.terms], torch.stack(rows).sum(0) * counts

    def _seed_dropout(self, piece: Draw, index: int) -> None:
        """Derived afresh for every micro-batch, so there is no generator state to save or to replay."""
        generators = torch.default_generator if self._world.device.type == "cpu" else torch  # all devices: slower
        generators.manual_seed(derive_seed(piece.seed, "dropout", self._world.rank, index))

    def _look_ahead(self, pieces: Sequence[Draw], counts: float) -> Callable[[Tensor, float], Tensor]:
        """A pass without gradients, since the first backward pass already needs the whole batch's statistic."""
        parts = []
        with torch.no_grad(), self._world.autocast():
            for index, piece in enumerate(pieces):
                self._seed_dropout(piece, index)
                parts.append(self._objective.statistic(self.model, self._batch(piece)))
        total = torch.stack([statistic.float() for statistic, _ in parts]).sum(0)
        return self._tangent(total * counts, sum(weight for _, weight in parts) * counts)

    def _tangent(self, own_sum: Tensor, own_weight: float) -> Callable[[Tensor, float], Tensor]:
        """The statistic's loss term, made linear at the global mean. Its value and its gradient there are exact, and
        being linear it can be added up over micro-batches like any other term."""
        packed = self._world.sum(torch.cat([own_sum.float().flatten(), own_sum.new_full((1,), own_weight).float()]))
        mean = (packed[:-1] / packed[-1]).view_as(own_sum).requires_grad_()
        value = self._objective.statistic_loss(mean)
        (slope,) = torch.autograd.grad(value, mean)
        offset = (value - (slope * mean).sum()).detach()
        return lambda statistic, weight: (slope * statistic).sum() + offset * weight
