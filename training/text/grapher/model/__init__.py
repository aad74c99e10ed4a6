"""The network, its loss and its folder."""
