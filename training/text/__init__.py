"""The text recipes, and what they share."""
