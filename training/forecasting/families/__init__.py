"""The families of networks, one folder each. The rest of the recipe reaches them only through this lookup."""

from pathlib import Path

from stagetune.training.forecasting.families.chronos.family import CHRONOS, is_chronos
from stagetune.training.forecasting.families.kronos.family import DEFAULT_PREDICTOR, KRONOS
from stagetune.training.forecasting.model.family import Family

__all__ = ["DEFAULT_PREDICTOR", "FAMILIES", "family_of"]

FAMILIES: tuple[Family, ...] = (KRONOS, CHRONOS)


def family_of(model: Path | str) -> Family:
    """The family of an `init`, a preset or a model's folder. Kronos refuses what belongs to neither."""
    return CHRONOS if is_chronos(model) else KRONOS
