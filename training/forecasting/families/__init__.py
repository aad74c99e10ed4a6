"""The networks that can forecast."""
