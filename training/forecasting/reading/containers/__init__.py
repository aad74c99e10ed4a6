"""Each kind of file, presented as tables."""
