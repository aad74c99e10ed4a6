"""Random numbers that are a pure function of their arguments, so no split of a batch and no resume can change them."""

import zlib

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FEISTEL_ROUNDS = 6


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The SplitMix64 finaliser."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def derive_seed(*parts: int | str) -> int:
    """One 63-bit seed for a purpose, as in `derive_seed(seed, "dropout", step)`."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        number = zlib.crc32(part.encode()) if isinstance(part, str) else int(part) % 2**64
        state = _mix((state ^ np.uint64(number)) + _GOLDEN)
    return int(state[0] >> np.uint64(1))


def uniform(seed: int, ids: Ids, width: int) -> NDArray[np.float32]:
    """`width` draws in [0, 1) for each id. A row depends only on the seed and its id."""
    rows = _mix(ids.astype(np.uint64) * _GOLDEN + np.uint64(seed))
    bits = _mix(rows[:, None] + np.arange(1, width + 1, dtype=np.uint64) * _GOLDEN)
    return (bits >> np.uint64(40)).astype(np.float32) / np.float32(2**24)


def shuffled(positions: Ids, size: int, seed: int) -> Ids:
    """The entries at `positions` of a random permutation of range(size), without building it.

    A Feistel network permutes the next power of four; values that land beyond `size` go through it again.
    """
    half = np.uint64(max(1, ((size - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = _mix(np.arange(1, _FEISTEL_ROUNDS + 1, dtype=np.uint64) * _GOLDEN + np.uint64(seed))
    values = positions.astype(np.uint64)
    pending = np.ones(len(values), dtype=bool)
    while pending.any():
        left, right = values[pending] >> half, values[pending] & mask
        for key in keys:
            left, right = right, left ^ (_mix(right + key) & mask)
        values[pending] = (left << half) | right
        pending = values >= size
    return values.astype(np.int64)
