"""Reports training to Comet."""
