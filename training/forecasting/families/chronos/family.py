"""Chronos as the forecasting recipe sees it."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from stagetune.training.forecasting.model.family import Family, Start, part_folder
from stagetune.training.pipeline.scores import Metric

if TYPE_CHECKING:
    import torch

    from stagetune.training.engine.objective import Objective
    from stagetune.training.forecasting.data.windows import TrainingData
    from stagetune.training.forecasting.model.card import Card
    from stagetune.training.forecasting.model.network import Network

# Their release dates stand in for the ends of their training data.
_BOLT_RELEASED, _CHRONOS_2_RELEASED = date(2024, 11, 26), date(2025, 10, 20)


class Chronos(Family):
    parts: ClassVar = {"predictor": ()}
    metrics: ClassVar = {
        "quantile_loss": Metric("Quantile loss", "Chronos's training loss, at its own quantiles", ".4g", False, False)
    }

    def claims(self, model: Path | str) -> bool:
        if isinstance(model, str) and not Path(model).is_absolute():
            return "chronos" in model.partition("@")[0].rpartition("/")[2].lower()
        config = part_folder(Path(model), "predictor") / "config.json"
        return config.is_file() and b'"chronos_config"' in config.read_bytes()

    def defaults(self, part: str, init: str, fresh: bool) -> dict[str, Any]:
        return {"steps": 1000, "learning_rate": 5e-4 if fresh else 3e-5, "batch_size": 32, "weight_decay": 0.0}

    def objective(self, part: str, data: TrainingData, starts: Mapping[str, Start]) -> Objective[Any, Any]:
        from stagetune.training.forecasting.families.chronos.objective import QuantileObjective

        return QuantileObjective(data, starts[part])

    def load(self, parts: Mapping[str, Path], card: Card, device: torch.device) -> Network:
        from stagetune.training.forecasting.families.chronos.network import ChronosNetwork

        return ChronosNetwork(parts["predictor"], card, device)

    def cutoff(self, model: Path | str) -> date:
        config = part_folder(Path(model), "predictor") / "config.json"
        is_bolt = b"ChronosBolt" in config.read_bytes() if config.is_file() else "chronos-bolt" in str(model).lower()
        return _BOLT_RELEASED if is_bolt else _CHRONOS_2_RELEASED
