"""Where the tests find things."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def shared(name):
    """Real data that lies beside the checkout and is not ours to commit."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs real data: ../shared/{name}")
    return path
