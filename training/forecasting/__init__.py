"""The forecasting recipe: price bars in, a distribution of their future out."""
