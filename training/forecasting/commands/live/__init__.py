"""The scheduled forecast, and how the served model stands."""
