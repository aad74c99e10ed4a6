"""Chooses the buckets: ranges of length for each side, crossed, with the thin crossings merged."""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_SIDE_PADDING = 0.035  # what the ranges may waste; merging adds to it
_THIN = 64  # pairs; a smaller bucket would make a noisy training step of its own


def cut(lengths: Integers, allowed: float = _SIDE_PADDING) -> Integers:
    """The upper ends of the fewest ranges that waste at most the `allowed` share, placed to waste the least."""
    values, counts = np.unique(lengths, return_counts=True)
    below = np.concatenate([[0], np.cumsum(counts)])
    # spans[i, j]: the tokens, padding included, of one range that holds values[i:j + 1]
    spans = np.where(np.tri(len(values), dtype=bool).T, (below[1:] - below[:-1, None]) * values, np.inf)
    best, starts = spans[0], []
    while best[-1] * (1 - allowed) > lengths.sum():
        candidates = best[:-1, None] + spans[1:]
        best = candidates.min(0)
        starts.append(candidates.argmin(0) + 1)
    ends = [len(values) - 1]
    for start in reversed(starts):
        ends.append(start[ends[-1]] - 1)
    return values[ends[::-1]]


def plan_shapes(lengths: Integers, thin: int = _THIN) -> Integers:
    """Each bucket's source and target length, given each pair's. Every pair fits one, and none stays empty."""
    ends = [cut(side) for side in lengths.T]
    rounded = np.stack([end[np.searchsorted(end, side)] for end, side in zip(ends, lengths.T, strict=True)], axis=1)
    shapes, sizes = np.unique(rounded, axis=0, return_counts=True)
    while len(sizes) > 1 and sizes.min() < thin:
        thinnest = int(sizes.argmin())
        merged = np.maximum(shapes, shapes[thinnest])
        tokens = sizes * shapes.sum(1)
        added = (sizes + sizes[thinnest]) * merged.sum(1) - tokens - tokens[thinnest]
        added[thinnest] = np.iinfo(added.dtype).max
        partner = int(added.argmin())
        shapes[partner], sizes[partner] = merged[partner], sizes[partner] + sizes[thinnest]
        shapes, sizes = np.delete(shapes, thinnest, axis=0), np.delete(sizes, thinnest)
    return shapes[np.unique(assign(lengths, shapes))]


def assign(lengths: Integers, shapes: Integers) -> Integers:
    """For each pair, the index of the smallest shape that holds it; failing that, of the largest."""
    distinct, inverse = np.unique(lengths, axis=0, return_inverse=True)
    tokens = shapes.sum(1)
    costs = np.where((distinct[:, None] <= shapes).all(-1), tokens, np.inf)
    homes: Integers = np.where(np.isfinite(costs.min(1)), costs.argmin(1), tokens.argmax())
    return homes[inverse.ravel()]
