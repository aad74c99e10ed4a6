"""What a model makes of the user's extra columns: their features, and their effects on the statistical model."""
