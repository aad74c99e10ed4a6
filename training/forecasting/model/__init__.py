"""Targets, forecasts, the forecasters that make them, and the card that holds a model together."""
