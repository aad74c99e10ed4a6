"""The store: artifacts, checkpoints, leases, and the collector that frees them."""
