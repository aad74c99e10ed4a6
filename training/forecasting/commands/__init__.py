"""What users do with a model and its forecasts."""
