"""Forecasts after they have gone out: their record, and how they did."""
