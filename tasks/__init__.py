"""A Prefect task per stage, the torchrun launcher, and what the UI shows."""
