"""The cache-data stage."""

from stagetune.training.recipes.kronos.bars.arrays import Bars

__all__ = ["Bars"]
