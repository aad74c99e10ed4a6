"""The Prefect flows: what follows what.

The flow `walk-forward` is the function `walk_forward` in walk_forward.py, and its body is `pipeline` beside it.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from prefect import Flow

    from stagetune.training.pipeline.runs import Kind

FINETUNE = "sequential-finetune"
FORECAST = "forecast"
SWEEP = "sweep"
WALK_FORWARD = "walk-forward"
KINDS: "dict[str, Kind]" = {FINETUNE: "run", FORECAST: "tick", SWEEP: "sweep", WALK_FORWARD: "replay"}


def flow_named(name: str) -> "Flow[..., Any]":
    module = name.replace("-", "_")
    return cast("Flow[..., Any]", getattr(import_module(f"{__name__}.{module}"), module))


def body_of(name: str) -> Callable[[Any], object]:
    return cast(Callable[[Any], object], import_module(f"{__name__}.{name.replace('-', '_')}").pipeline)
