"""Forecasts from the end of a history, for `stagetune predict` and `stagetune.load`."""
