"""A run as Prefect knows it: its name, its states and what the UI shows."""
