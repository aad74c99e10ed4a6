"""The record of the forecasts that went out."""
