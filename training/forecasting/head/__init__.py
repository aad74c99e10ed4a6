"""The head: a small network that corrects the statistical model, trained on the loss that is served."""
