"""Chronos as the forecasting recipe sees it."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from stagetune.training.forecasting.model.family import Examples, Family, Start, part_folder

if TYPE_CHECKING:
    import torch

    from stagetune.training.engine.objective import Objective
    from stagetune.training.forecasting.model.card import Card
    from stagetune.training.forecasting.model.network import Network

# Their release dates stand in for the ends of their training data.
_BOLT_RELEASED, _CHRONOS_2_RELEASED = date(2024, 11, 26), date(2025, 10, 20)


class Chronos(Family):
    parts: ClassVar = {"predictor": ()}
    metrics: ClassVar = {}
    gives = "targets"

    def claims(self, model: Path | str) -> bool:
        if isinstance(model, str) and not Path(model).is_absolute():
            return "chronos" in model.partition("@")[0].rpartition("/")[2].lower()
        config = part_folder(Path(model), "predictor") / "config.json"
        return config.is_file() and b'"chronos_config"' in config.read_bytes()

    def defaults(self, part: str, init: str, fresh: bool) -> dict[str, Any]:
        return {"steps": 300, "learning_rate": 5e-4 if fresh else 1e-4, "batch_size": 16, "weight_decay": 0.0}

    def target_objective(self, examples: Examples, start: Start) -> Objective[Any, Any]:
        from stagetune.training.forecasting.families.chronos.objective import QuantileObjective

        return QuantileObjective(examples, start)

    def load(self, parts: Mapping[str, Path], card: Card, device: torch.device) -> Network:
        from stagetune.training.forecasting.families.chronos.network import ChronosNetwork

        return ChronosNetwork(parts["predictor"], card, device)

    def reads_covariates(self, init: str) -> bool:
        return not _is_bolt(init)

    def cutoff(self, model: Path | str) -> date:
        return _BOLT_RELEASED if _is_bolt(model) else _CHRONOS_2_RELEASED


def _is_bolt(model: Path | str) -> bool:
    config = part_folder(Path(model), "predictor") / "config.json"
    return b"ChronosBolt" in config.read_bytes() if config.is_file() else "chronos-bolt" in str(model).lower()
