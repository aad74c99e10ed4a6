"""Choosing thresholds and scoring."""
