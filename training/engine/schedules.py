"""Learning-rate schedules. Each is a pure function of the step, so a checkpoint needs only the step."""

from collections.abc import Callable

import torch
from torch.optim.lr_scheduler import OneCycleLR

from stagetune.training.config.schema import Training

_ONE_CYCLE_START = 10  # it warms up from a tenth of the peak
_ONE_CYCLE_LOWEST = 1e-5
_POLYNOMIAL_POWER = 2.0


def rate_schedule(settings: Training, total_steps: int) -> Callable[[int], float]:
    """The share of the peak rate for each step, counted from 0. No step has a rate of zero."""
    warmup = min(total_steps, round(settings.warmup * total_steps if settings.warmup < 1 else settings.warmup))
    # The libraries' schedulers want an optimizer; with a rate of 1 theirs gives the share.
    unit = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    if settings.schedule == "one-cycle":
        return _one_cycle(unit, warmup, total_steps, settings.final_rate)

    from transformers import optimization

    # These start and end at zero, so steps take the points in between.
    span = (warmup, total_steps + 1)
    if settings.schedule == "cosine":
        scheduler = optimization.get_cosine_schedule_with_warmup(unit, *span)
    elif settings.schedule == "linear":
        scheduler = optimization.get_linear_schedule_with_warmup(unit, *span)
    elif settings.schedule == "polynomial":
        scheduler = optimization.get_polynomial_decay_schedule_with_warmup(unit, *span, 0.0, _POLYNOMIAL_POWER)
    elif settings.schedule == "inverse-sqrt":
        scheduler = optimization.get_inverse_sqrt_schedule(unit, warmup, timescale=max(1, warmup))
    else:
        scheduler = optimization.get_constant_schedule_with_warmup(unit, warmup)
    curve, floor = scheduler.lr_lambdas[0], settings.final_rate
    return lambda step: float(curve(step + 1) if step < warmup else floor + (1 - floor) * curve(step + 1))


def _one_cycle(unit: torch.optim.Optimizer, warmup: int, total_steps: int, final_rate: float) -> Callable[[int], float]:
    length = max(total_steps, 3)  # torch divides by the length of each phase
    scheduler = OneCycleLR(
        unit,
        max_lr=1.0,
        total_steps=length,
        pct_start=min(max(warmup, 2), length - 1) / length,
        div_factor=_ONE_CYCLE_START,
        final_div_factor=1 / (_ONE_CYCLE_START * max(final_rate, _ONE_CYCLE_LOWEST)),
        cycle_momentum=False,
    )
    unit.step()  # torch warns about a scheduler that moves before its optimizer has

    def share(step: int) -> float:
        scheduler.last_epoch = step - 1
        scheduler.step()
        return float(scheduler.get_last_lr()[0])

    return share
