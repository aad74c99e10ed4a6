"""Chronos as the forecasting recipe sees it."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from stagetune.training.forecasting.family import Family, Start, part_folder
from stagetune.training.pipeline.scores import Metric, Scores

if TYPE_CHECKING:
    import torch

    from stagetune.training.engine.objective import Objective
    from stagetune.training.forecasting.card import Card
    from stagetune.training.forecasting.lineage import Lineage
    from stagetune.training.forecasting.network import Network
    from stagetune.training.forecasting.windows.batches import TrainingData

_PUBLISHED_BY = datetime(2025, 11, 1)


def is_chronos(model: Path | str) -> bool:
    """A folder by its contents, and a Hub id by its name, so that reading a config needs no network."""
    if isinstance(model, str) and not Path(model).is_absolute():
        return "chronos" in model.partition("@")[0].rpartition("/")[2].lower()
    config = part_folder(Path(model), "predictor") / "config.json"
    return config.is_file() and b'"chronos_config"' in config.read_bytes()


class Chronos(Family):
    parts: ClassVar = {"predictor": ()}
    metrics: ClassVar = {
        "quantile_loss": Metric("Quantile loss", "Chronos's training loss, at its own quantiles", ".4g", False, False)
    }

    def defaults(self, part: str, init: str, fresh: bool) -> dict[str, Any]:
        return {"steps": 1000, "learning_rate": 5e-4 if fresh else 3e-5, "batch_size": 32, "weight_decay": 0.0}

    def objective(self, part: str, data: TrainingData, starts: Mapping[str, Start]) -> Objective[Any, Any]:
        from stagetune.training.forecasting.families.chronos.objective import QuantileObjective

        return QuantileObjective(data, starts[part])

    def load(self, parts: Mapping[str, Path], card: Card, device: torch.device) -> Network:
        from stagetune.training.forecasting.families.chronos.network import ChronosNetwork

        return ChronosNetwork(parts["predictor"], card, device)

    def warnings(self, lineage: Lineage, scored_from: datetime, scores: Scores, initial: Scores | None) -> list[str]:
        if not lineage.pretrained or scored_from >= _PUBLISHED_BY:
            return []
        return [
            f"The {scores.split} period starts on {scored_from.date()}. Chronos-Bolt was published in November 2024 "
            "and Chronos-2 in October 2025, so their training data may overlap it, which would flatter the model."
        ]


CHRONOS = Chronos()
