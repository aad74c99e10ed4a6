"""Scoring forecasts on held-out bars, and saying what the scores mean."""
