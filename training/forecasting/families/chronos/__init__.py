"""Chronos-Bolt and Chronos-2, through the chronos-forecasting package."""
