"""Labelled text, from the files that users have to buckets of tokens."""
