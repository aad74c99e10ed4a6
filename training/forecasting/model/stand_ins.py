"""Shocks for the sessions in which a symbol has no bar of its own. Arrays are [symbol, session]."""

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.histories import evenly
from stagetune.training.forecasting.data.series import Floats, Rows

Mask = NDArray[np.bool_]

FEWEST_SESSIONS = 20
_FACTORS = 8
_SYMBOLS_A_FACTOR = 3
_NEARLY_WHOLE = 0.9
_OWN_EVIDENCE = 10  # bars
_ROUNDS = 4
_LEAST_NOISE = 0.01  # of a shock's variance, which is about 1.6
_CHANCE_TIE = 5  # standard errors of a correlation: the best of thousands of strangers stays below
_SYMBOLS_AT_ONCE = 500


def before_listing(shocks: Floats, is_known: Mask, rng: np.random.Generator) -> Floats:
    """A symbol follows the main factors of those with whole histories: like them at first, then as its own bars say.

    What that leaves is repeated from its own bars, so that two young symbols keep what only they share.
    """
    length, is_whole = shocks.shape[1], is_known.mean(1) >= _NEARLY_WHOLE
    whole = (shocks * is_known)[is_whole]
    factors = _main_factors(whole, _FACTORS)
    loadings = whole @ factors / length
    usual = loadings.sum(0) / max(1, len(whole))
    for place in np.flatnonzero(~is_known.all(1)):
        known = np.flatnonzero(is_known[place])
        seen, noise = factors[known], rng.normal(size=length)
        curvature = seen.T @ seen + _OWN_EVIDENCE * np.eye(len(usual))
        explained = factors @ (usual + np.linalg.solve(curvature, seen.T @ (shocks[place, known] - seen @ usual)))
        if len(known) >= FEWEST_SESSIONS:
            period = 2 ** int(np.log2(len(known)))  # so that symbols of different ages mostly repeat the same session
            noise = (shocks[place] - explained)[known[-1] - (known[-1] - np.arange(length)) % period]
        shocks[place] = np.where(is_known[place], shocks[place], explained + noise)
    return shocks


def across_gaps(shocks: Floats, has_bar: Mask, in_gap: Mask, rng: np.random.Generator) -> Floats:
    """Shares the shock of the bar that ends a gap among the gap's sessions, which all come with that shock.

    Each session follows the factors of the symbols that had a bar of it alone, and the symbol's closest peer. The rest
    is the symbol's own of another session. All are then shifted alike, so that they add up to the bar.
    """
    is_known = has_bar & ~in_gap
    places = np.flatnonzero(is_known.sum(1) >= FEWEST_SESSIONS)
    if len(places) < 2:
        return shocks
    own, is_known, in_gap, ends = shocks[places], is_known[places], in_gap[places], has_bar[places][in_gap[places]]
    explained = _explained(own, is_known, rng)
    guesses = (explained + _residuals((own - explained) * is_known, is_known, rng))[in_gap]
    gaps = ends.cumsum() - ends
    own[in_gap] = guesses + ((own[in_gap][ends] - np.bincount(gaps, guesses)) / np.bincount(gaps))[gaps]
    shocks[places] = own
    return shocks


def _main_factors(shocks: Floats, count: int) -> Floats:
    """[session, factor], each with a mean square of 1. The smaller product's eigenvectors cost far less than an SVD."""
    is_wide = len(shocks) < shocks.shape[1]
    sizes, vectors = np.linalg.eigh(shocks @ shocks.T if is_wide else shocks.T @ shocks)
    main = vectors[:, sizes > 1e-9 * sizes.max(initial=0)][:, -count:]
    factors = shocks.T @ main if is_wide else main
    scaled: Floats = factors / np.sqrt(np.square(factors).mean(0))
    return scaled


def _explained(shocks: Floats, is_known: Mask, rng: np.random.Generator) -> Floats:
    """By factor analysis of the known shocks. What those leave open, as on a whole market's holiday, is drawn."""
    weights, known = is_known.astype(np.float64), shocks * is_known
    counts, squares = weights.sum(1), np.square(known).sum(1)
    count = int(np.clip(weights.sum(0).mean() / _SYMBOLS_A_FACTOR, 1, _FACTORS))
    factors = _main_factors(known[evenly(len(known), _SYMBOLS_AT_ONCE)], count)  # only a start
    unit = np.eye(factors.shape[1])
    doubts = np.zeros((len(factors), *unit.shape))
    for _ in range(_ROUNDS):
        moments, sums = factors[:, :, None] * factors[:, None] + doubts, known @ factors
        loadings = np.linalg.solve(np.tensordot(weights, moments, 1) + unit, sums[..., None])[..., 0]
        noise = np.maximum((squares - (loadings * sums).sum(1)) / counts, _LEAST_NOISE)
        loadings = loadings @ np.linalg.cholesky(moments.mean(0))  # without this, it takes many more rounds
        told = loadings / noise[:, None]
        doubts = np.linalg.inv(np.tensordot(weights.T, loadings[:, :, None] * told[:, None], 1) + unit)
        factors = np.einsum("sfg,sg->sf", doubts, known.T @ told)
    drawn = factors + np.einsum("sfg,sg->sf", np.linalg.cholesky(doubts), rng.normal(size=factors.shape))
    explained: Floats = loadings @ drawn.T
    return explained


def _residuals(left: Floats, is_known: Mask, rng: np.random.Generator) -> Floats:
    """For what the factors have `left`. Symbols borrow from the same session if they can, to keep their ties."""
    order = rng.permutation(left.shape[1])
    borrowed = _borrowed(left, is_known, order)
    peers = _closest(left)
    both = is_known & is_known[peers]
    ours, theirs = left * both, left[peers] * both
    products, own_squares, squares = (
        np.einsum("ps,ps->p", *pair) for pair in ((ours, theirs), (ours, ours), (theirs, theirs))
    )
    tied = np.flatnonzero(both.sum(1) * products**2 > _CHANCE_TIE**2 * own_squares * squares)
    slopes, peers = (products[tied] / squares[tied])[:, None], peers[tied]
    followed = slopes * np.where(is_known[peers], left[peers], borrowed[peers])
    borrowed[tied] = followed + _borrowed(ours[tied] - slopes * theirs[tied], both[tied], order)
    return borrowed


def _borrowed(values: Floats, is_known: Mask, order: Rows) -> Floats:
    """Session n takes the value of session `order[n]`, or the last known one before it, going round."""
    latest = np.maximum.accumulate(np.where(is_known, np.arange(len(order)), -1), 1)
    return np.take_along_axis(values, np.where(latest < 0, latest[:, -1:], latest)[:, order], 1)


def _closest(values: Floats) -> Rows:
    """For each symbol, the other that is most like it or its opposite."""
    units = (values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-9)).astype(np.float32)
    closest = []
    for first in range(0, len(units), _SYMBOLS_AT_ONCE):
        ties = np.abs(units[first : first + _SYMBOLS_AT_ONCE] @ units.T)
        np.fill_diagonal(ties[:, first:], -1)
        closest.append(ties.argmax(1))
    return np.concatenate(closest)
