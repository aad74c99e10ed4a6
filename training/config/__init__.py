"""Reading, checking and selecting settings."""
