"""`score`: how forecasts did."""
