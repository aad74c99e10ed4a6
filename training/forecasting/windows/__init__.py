"""From cached bars to training windows."""
