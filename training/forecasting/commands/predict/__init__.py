"""`predict`, and the model that `stagetune.load` returns."""
