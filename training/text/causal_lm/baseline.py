"""What a language model must beat: guessing each byte from the two before it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_ORDER = 3


def _grams(text: bytes, order: int) -> NDArray[np.int64]:
    """Each byte and the order - 1 before it, as one number."""
    padded = np.frombuffer(b"\n" * (order - 1) + text, np.uint8).astype(np.int64)
    return np.asarray(sum(padded[shift : shift + len(text)] << 8 * (order - 1 - shift) for shift in range(order)))


def _look_up(keys: NDArray[np.int64], values: NDArray[np.int64], wanted: NDArray[np.int64]) -> NDArray[np.int64]:
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0)


def trigram_nats(training: bytes, passages: Sequence[bytes]) -> NDArray[np.float64]:
    """Each passage's loss under byte trigram counts with Witten-Bell smoothing."""
    text = b"".join(passages)
    probability = np.full(len(text), 1 / 256)
    for order in range(1, _ORDER + 1):
        grams, counts = np.unique(_grams(training, order), return_counts=True)
        contexts, firsts, kinds = np.unique(grams >> 8, return_index=True, return_counts=True)
        asked = _grams(text, order)
        seen = _look_up(contexts, np.add.reduceat(counts, firsts), asked >> 8)
        novelty = _look_up(contexts, kinds, asked >> 8).clip(min=1)
        probability = (_look_up(grams, counts, asked) + novelty * probability) / (seen + novelty)
    owners = np.repeat(np.arange(len(passages)), [len(passage) for passage in passages])
    return np.asarray(np.bincount(owners, -np.log(probability), len(passages)), np.float64)
