"""Runs first in every Python that a test starts. Looking for garbage is a third of the time that Prefect's take."""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
