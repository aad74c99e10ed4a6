"""Config, stages and keys, the store and the model registry. Imports no torch."""
