"""What a recipe supplies to the tests that every recipe shares: `CASE` in the case.py of its tests' folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RecipeCase:
    write: Callable[[Path], Path]
    """Writes made-up data under <folder>/data and a config beside it, and returns the config's path.

    The models are the smallest that work, offline, with dropout on; the predictor takes 12 steps and has a batch of
    at least 5 samples. A whole run in one process takes about a second.
    """

    edit_data: Callable[[Path], None]
    """Changes one value of the training split, given the same folder."""

    window_override: str
    """A KEY=VALUE that reruns build-buckets and not cache-data."""

    objectives: Callable[..., dict]
    """(job, world) -> {section: (objective, settings)}: what the probe stage hands to `probe`."""
