"""The signal: it ranks the symbols that have a bar at the same time, by their coming returns."""
