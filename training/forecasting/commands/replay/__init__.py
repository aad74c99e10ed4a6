"""Walk-forward: the config's retraining policy, played through history."""

FORECASTS_FILE = "forecasts.parquet"
