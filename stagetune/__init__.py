"""Stagetune."""
