"""What makes path 7 one future for all symbols: at each coming session, all of them relive the same past one.

Their moves then, over the size that was usual for each, decide only which path takes which of a symbol's quantiles.
No correlation matrix is formed, so it cannot be singular, and crashes are shared as far as they were.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stagetune.training.engine.randomness import derive_seed
from stagetune.training.forecasting.data.bar_times import bar_size, is_intraday, session_size, sessions_among
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import CLOSE, Floats, Rows, Series
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.model.paths import Alone, Draws
from stagetune.training.forecasting.model.stand_ins import FEWEST_SESSIONS, across_gaps, before_listing

SESSIONS = 1000
_HALF_LIFE = 250
_USUAL_BARS = 40
_LARGEST_SHOCK = 8
_BLUR = 0.3  # a second session's part, without which there would be no more futures than past sessions
_RUN_ON = 0.8  # the chance that a path goes on with the next past session: markets that close earlier catch up in it
_CHOOSINESS = 8
_BEST_SESSIONS = 0.02  # this share count alike, or the one session in which all had a bar would be every future
_RARE_GAPS = 0.01  # of the sessions that a symbol relives. So few cost it under 0.5% of its correlations


class Track(NamedTuple):
    """One symbol's bars up to an origin, on the sessions that it shares with others."""

    sessions: Rows
    closes: Floats

    ahead: Rows
    """The session of each step."""


class Kind(NamedTuple):
    """Only symbols of one kind can be lined up."""

    bar_size: int
    is_zoned: bool

    @classmethod
    def of(cls, series: Series) -> Self:
        size = session_size(bar_size(series.times[-SESSIONS:]))
        return cls(size, is_intraday(size) and series.clock is not None)

    def sessions(self, series: Sequence[Series], times: Sequence[Times]) -> list[Rows]:
        """For these times of each. An hour that starts at half past shares the session of the hour before."""
        moments = sessions_among([(own, each.clock) for each, own in zip(series, times, strict=True)], self.bar_size)
        return [own.astype("M8[us]").view(np.int64) // self.bar_size for own in moments]

    def tracks(self, histories: Histories) -> list[Track]:
        last, steps = [history.last(SESSIONS + _USUAL_BARS) for history in histories], histories.steps
        sessions = self.sessions(histories.series, [np.append(own.times, own.future) for own in last])
        return [
            Track(own[:-steps], each.values[:, CLOSE], own[-steps:]) for own, each in zip(sessions, last, strict=True)
        ]


class Past:
    """The newest sessions of some symbols. Arrays are [symbol, session]."""

    def __init__(self, tracks: Sequence[Track]) -> None:
        own = [track.sessions[1:][-SESSIONS:] for track in tracks]
        sessions = np.unique(np.concatenate(own))[-SESSIONS:]
        # What few of the symbols lived through says little of how they move together.
        start = min(sorted(each[0] for each in own)[len(own) // 2], sessions[-FEWEST_SESSIONS:][0])
        self.sessions = sessions = sessions[sessions >= start]
        closes = np.full((len(tracks), SESSIONS + _USUAL_BARS), np.nan)
        ages = np.empty((len(tracks), len(sessions)), np.int64)
        self.has_bar = np.empty(ages.shape, bool)
        for place, (track, times) in enumerate(zip(tracks, own, strict=True)):
            last = track.closes[-closes.shape[1] :]
            closes[place, -len(last) :] = last
            rows = np.searchsorted(times[:-1], sessions)
            ages[place], self.has_bar[place] = len(times) - 1 - rows, times[rows] == sessions

        self._closes = closes
        firsts, lasts = (np.array([times[end] for times in own])[:, None] for end in (0, -1))
        self.is_listed = (firsts <= sessions) & (sessions <= lasts)
        self.is_closed = self.is_listed & ~self.has_bar
        self.in_gap = self.is_closed | np.roll(self.is_closed, 1, 1)
        """Closed, or with the first bar since, which holds the move of all those sessions."""

        self.ages: Rows = np.where(self.is_listed, ages, np.arange(len(sessions))[::-1])
        """How many bars before its last one a symbol had the session's bar, or the next if it was closed."""

    @property
    def returns(self) -> Floats:
        """0 where it has no bar."""
        before = self._closes[:, :-1]
        returns = self._by_session(np.diff(self._closes) / np.where(before > 0, before, np.nan))
        return np.where(self.has_bar, np.nan_to_num(returns), 0)

    def shocks(self, gaps_matter: bool, rng: np.random.Generator) -> Floats:
        """Each move over the mean size of those up to it, with a stand-in where the symbol had none of its own."""
        moves = np.diff(self._closes)
        is_known, moves = np.isfinite(moves), np.nan_to_num(moves)
        totals, counts = np.abs(moves).cumsum(1), is_known.cumsum(1).clip(max=_USUAL_BARS)
        totals[:, _USUAL_BARS:] -= totals[:, :-_USUAL_BARS].copy()
        shocks = np.divide(moves * counts, totals, out=np.zeros(moves.shape), where=totals > 0)
        shocks = self._by_session(shocks).clip(-_LARGEST_SHOCK, _LARGEST_SHOCK)
        is_known = self.is_listed & (shocks * self.is_listed).any(1, keepdims=True)
        if gaps_matter:
            shocks = across_gaps(shocks, self.has_bar & is_known, self.in_gap, rng)
        return shocks if is_known.all() else before_listing(shocks, is_known, rng)

    def _by_session(self, values: Floats) -> Floats:
        return np.take_along_axis(values, values.shape[1] - 1 - self.ages, 1)


class Futures:
    """Which past sessions each path relives."""

    def __init__(self, tracks: Sequence[Track], count: int, seed: int) -> None:
        self.past = past = Past(tracks)
        rng = np.random.default_rng(derive_seed(seed, "joint", int(past.sessions[-1])))
        ahead = np.stack([track.ahead for track in tracks])
        sessions, places = np.unique(ahead, return_inverse=True)
        self._coming = places.reshape(ahead.shape)
        self._relived = np.empty((2, len(sessions), count), np.int64)
        recency = 0.5 ** (np.arange(len(past.sessions))[::-1] / _HALF_LIFE)
        gaps_matter, trading = False, places[:0]
        for session, cells in enumerate(grouped(places.ravel())):
            before, trading = trading, cells // ahead.shape[1]
            if not np.array_equal(before, trading):
                suits = _suitability(past.is_closed[trading])
                gaps_matter |= (past.in_gap[trading] @ (suits * recency)).max() > _RARE_GAPS * suits @ recency
            for relived in self._relived:
                relived[session] = _spread_over(suits * recency, count, rng)
                if session:
                    following = relived[session - 1] + 1
                    goes_on = rng.random(count) < _RUN_ON * np.append(suits, 0)[following]
                    relived[session, goes_on] = following[goes_on]
        self._shocks = past.shocks(gaps_matter, rng)

    def draws(self, places: Rows) -> Draws:
        first, second = self._relived[:, self._coming[places]].swapaxes(2, 3)
        rows = places[:, None, None]
        return Draws(self._shocks[rows, first] + _BLUR * self._shocks[rows, second], self.past.ages[rows, first])


class Joint:
    """Deals paths to histories of different symbols. Those with nobody to be lined up with are dealt theirs alone."""

    def __init__(self, histories: Histories, count: int, seed: int) -> None:
        self.count, self._alone = count, Alone(count, seed)
        self._futures: list[Futures] = []
        self._places: dict[str, tuple[int, int]] = {}
        for kind, places in by_kind(histories.series).items():
            if len(places) > 1 and can_be_joined(tracks := kind.tracks(own := histories[places])):
                self._places |= {symbol: (len(self._futures), place) for place, symbol in enumerate(own.symbols)}
                self._futures.append(Futures(tracks, count, seed))
        self.groups = len(self._futures) + len(histories) - len(self._places)
        """How many sets of symbols move without regard to each other."""

    def draws(self, histories: Histories) -> Draws:
        groups, places = np.array([self._places.get(symbol, (-1, 0)) for symbol in histories.symbols]).T
        shape = len(histories), self.count, histories.steps
        shocks, ages = np.empty(shape), np.empty(shape, np.int64)
        for group in np.unique(groups):
            own = np.flatnonzero(groups == group)
            shocks[own], ages[own] = (
                self._futures[group].draws(places[own]) if group >= 0 else self._alone.draws(histories[own])
            )
        return Draws(shocks, ages)


def by_kind(series: Sequence[Series]) -> dict[Kind, list[int]]:
    places = defaultdict(list)
    for place, own in enumerate(series):
        places[Kind.of(own)].append(place)
    return places


def grouped(keys: Rows) -> list[Rows]:
    """The places of each key, from the lowest key up."""
    order = keys.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def can_be_joined(tracks: Sequence[Track]) -> bool:
    return max(len(track.sessions) for track in tracks) > FEWEST_SESSIONS


def _suitability(is_closed: NDArray[np.bool_]) -> Floats:
    """For each past session, from 0 to 1: how far it had bars of those symbols that are often closed.

    The bar after a closure counts half, since it also holds what the others did meanwhile.
    """
    rates, lacks = is_closed.mean(1), is_closed.astype(np.float64)
    lacks[:, 1:] = np.maximum(lacks[:, 1:], lacks[:, :-1] / 2)
    suits: Floats = (1 - rates @ lacks / max(rates.sum(), 1e-9)) ** _CHOOSINESS + 1e-9
    return np.minimum(suits / np.quantile(suits, 1 - _BEST_SESSIONS, method="higher"), 1)


def _spread_over(weights: Floats, count: int, rng: np.random.Generator) -> Rows:
    """Each place as often as its weight says, in a random order."""
    totals = weights.cumsum()
    return rng.permutation(np.searchsorted(totals[:-1], (np.arange(count) + rng.random()) / count * totals[-1]))
