"""Turns forecasts into positions, and says what is left of their return after costs."""
