"""Bars, their times, and how they are split into windows and origins."""
