"""What `predict` needs to tell a table from sentences."""

from stagetune.training.files.delimited import TABLE_SUFFIXES, find_delimiter

__all__ = ["TABLE_SUFFIXES", "find_delimiter"]
