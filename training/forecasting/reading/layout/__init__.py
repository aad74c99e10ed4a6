"""Where a table starts, and what its columns mean."""
