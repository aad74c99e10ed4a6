"""Grouping samples of like length, so that a batch needs little padding."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TypeVar

T = TypeVar("T")

_GROWTH = 1.2  # from one bucket's length to the next
_FEWEST = 32  # a thinner bucket would give the same small batch every epoch


def bucket_edges(lengths: Sequence[int]) -> list[int]:
    """The longest length in each bucket, rising."""
    ordered = sorted(lengths)
    edges, start = [], 0
    while start < len(ordered):
        reach = max(math.ceil(ordered[start] * _GROWTH), ordered[min(start + _FEWEST, len(ordered)) - 1])
        start = bisect_left(ordered, reach + 1)
        if len(ordered) - start < _FEWEST // 2:
            start = len(ordered)
        edges.append(ordered[start - 1])
    return edges


def batches_by_length(lengths: Sequence[int], budget: int) -> list[list[int]]:
    """Indices, shortest first. Padded to its longest, a batch of several has at most `budget` tokens."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or (len(batches[-1]) + 1) * lengths[index] > budget:
            batches.append([])
        batches[-1].append(index)
    return batches


def in_order(batches: Iterable[list[int]], results: Iterable[Iterable[T]]) -> list[T]:
    """The results of batches of indices, back in the order of the samples."""
    found = dict(zip(chain.from_iterable(batches), chain.from_iterable(results), strict=True))
    return [found[index] for index in range(len(found))]
