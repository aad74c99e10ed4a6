"""Kronos as the forecasting recipe sees it."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from stagetune.training.forecasting.families.kronos.model.shapes import PREDICTORS, TOKENIZERS
from stagetune.training.forecasting.model.family import Family, Start
from stagetune.training.pipeline.scores import Metric, Scores
from stagetune.training.sources.source import SCRATCH

if TYPE_CHECKING:
    import torch

    from stagetune.training.engine.objective import Objective
    from stagetune.training.forecasting.data.windows import TrainingData
    from stagetune.training.forecasting.model.card import Card
    from stagetune.training.forecasting.model.network import Network

_PUBLISHED_CUTOFF = date(2024, 6, 30)

_PARTNERS = {
    "neoquasar/kronos-mini": "NeoQuasar/Kronos-Tokenizer-2k",
    "neoquasar/kronos-small": "NeoQuasar/Kronos-Tokenizer-base",
    "neoquasar/kronos-base": "NeoQuasar/Kronos-Tokenizer-base",
    "scratch:tiny": "scratch:tiny",
    "scratch:mini": "scratch:2k",
    "scratch:small": "scratch:base",
    "scratch:base": "scratch:base",
}
"""The tokenizer that each predictor was trained with."""

_PRETRAINED_RATE = {"tokenizer": 2e-4, "predictor": 1e-5}
_FRESH_RATE = {"tokenizer": 1e-3, "predictor": 5e-4}
_OPTIMIZER: dict[str, dict[str, Any]] = {"tokenizer": {"clip": 2.0}, "predictor": {"clip": 3.0, "betas": (0.9, 0.95)}}


class Kronos(Family):
    parts: ClassVar = {"tokenizer": tuple(TOKENIZERS), "predictor": tuple(PREDICTORS)}
    metrics: ClassVar = {
        "reconstruction": Metric("Reconstruction", "the tokenizer's squared error on normalised bars", ".4g", False),
        "token_loss": Metric("Token loss", "nats a token; not comparable across tokenizers", ".4g", False, False),
    }
    gives: ClassVar = "view"
    alternatives = (
        "Without Kronos's weights, set predictor.init to scratch:tiny, or to a pretrained amazon/chronos-bolt-tiny, "
        "amazon/chronos-bolt-small or amazon/chronos-2 after pip install '.[chronos]'"
    )

    def claims(self, model: Path | str) -> bool:
        return True

    def defaults(self, part: str, init: str, fresh: bool) -> dict[str, Any]:
        if init == f"{SCRATCH}tiny":
            steps, rate = 600, 3e-3
        elif init.startswith(SCRATCH):
            steps, rate = 10_000, _FRESH_RATE[part]
        else:
            steps, rate = 2000, _PRETRAINED_RATE[part]
        rate = _FRESH_RATE[part] if fresh else rate
        return {"steps": steps, "learning_rate": rate, "batch_size": 32, "schedule": "one-cycle", **_OPTIMIZER[part]}

    def tokenizer_for(self, predictor: str) -> str:
        if partner := _PARTNERS.get(predictor.partition("@")[0].lower()):
            return partner
        folder = Path(predictor)
        if folder.is_absolute() and not folder.is_dir():
            raise ValueError(f"predictor.init names {predictor}, and there is no such folder")
        if folder.is_absolute() and all((folder / part).is_dir() for part in self.parts):
            return predictor
        raise ValueError(
            f"set tokenizer.init to the tokenizer that {predictor} was trained with: "
            "it cannot be guessed, and a wrong one would fit and give meaningless forecasts. "
            "If it is a Chronos model with another name, download it and name the folder"
        )

    def objective(self, part: str, data: TrainingData, starts: Mapping[str, Start]) -> Objective[Any, Any]:
        from stagetune.training.forecasting.families.kronos.objective import PredictorObjective, TokenizerObjective

        tokenizer = TokenizerObjective(data, starts["tokenizer"])
        return tokenizer if part == "tokenizer" else PredictorObjective(data, starts[part], tokenizer.build_model())

    def load(self, parts: Mapping[str, Path], card: Card, device: torch.device) -> Network:
        from stagetune.training.forecasting.families.kronos.network import KronosNetwork

        return KronosNetwork(parts, card, device)

    def cutoff(self, model: Path | str) -> date:
        return _PUBLISHED_CUTOFF

    def warnings(self, scores: Scores, initial: Scores | None) -> list[str]:
        if initial and scores.split == "test" and "reconstruction" in initial.metrics.keys() & scores.metrics.keys():
            before, after = initial.metrics["reconstruction"], scores.metrics["reconstruction"]
            if after > before:
                return [
                    f"Fine-tuning made the tokenizer's reconstruction worse on test bars: {before:.4g} -> {after:.4g}. "
                    "Lower tokenizer.learning_rate, or keep the tokenizer with tokenizer.steps=0."
                ]
        return []

    def import_config(
        self, document: Mapping[str, Any], overrides: Mapping[str, Any], file: Path
    ) -> dict[str, Any] | None:
        from stagetune.training.forecasting.families.kronos.upstream import translate

        return translate(document, overrides, file)
