"""A driver for each flow: from its parameters to something that is checked and ready to start."""
