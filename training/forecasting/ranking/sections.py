"""Cross-sections: the symbols that have a bar of the same size at the same time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from stagetune.training.forecasting.data.bar_times import sessions_among
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import Rows, Series, places_in
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.model.joint import by_kind

FEWEST_SYMBOLS = 5
_ROWS_AT_ONCE = 100_000


class Batch(NamedTuple):
    places: Rows
    """Of the histories that lie in its sections."""

    peers: Histories
    """Every symbol of those sections, with no steps."""

    sections: Rows
    """For each peer."""

    own: Rows
    """For each of `places`, its place among the peers."""


@dataclass(frozen=True)
class Sections:
    histories: Histories

    groups: list[dict[Series, Times]]
    """The symbols that can be compared, each with the session of every bar."""

    times: Times
    """Of each section, in order."""

    numbers: Rows
    """Of each history's section."""

    @classmethod
    def of(cls, histories: Histories) -> Self:
        """The histories' symbols are among their company."""
        groups = groups_of(histories.company)
        found = {own.symbol: (code, own, times) for code, group in enumerate(groups) for own, times in group.items()}
        sessions, codes = np.empty(len(histories), "M8[us]"), np.empty(len(histories), np.int64)
        for series, places in histories.by_series():
            codes[places], own, times = found[series.symbol]
            sessions[places] = times[own.rows_at(histories.origins[places])]
        times, places = np.unique(sessions, return_inverse=True)
        distinct, numbers = np.unique(places * len(groups) + codes, return_inverse=True)
        return cls(histories, groups, times[distinct // len(groups)], numbers)

    def batches(self) -> Iterator[Batch]:
        """Of whole sections. One with too few symbols is left out, and so is a symbol whose price is not above zero."""
        asked: dict[str, Rows] = defaultdict(lambda: np.empty(0, np.int64))
        for series, own in self.histories.by_series():
            asked[series.symbol] = np.append(asked[series.symbol], own)
        for group in (group for group in self.groups if len(group) >= FEWEST_SYMBOLS):
            places, size = [asked[series.symbol] for series in group], max(1, _ROWS_AT_ONCE // len(group))
            numbers = np.unique(self.numbers[np.concatenate(places)])
            for part in np.split(numbers, range(size, len(numbers), size)):
                rows = np.array([places_in(sessions, self.times[part]) for sessions in group.values()])
                rows[np.array([series.close[own] <= 0 for series, own in zip(group, rows, strict=True)])] = -1
                rows[:, (rows > 0).sum(0) < FEWEST_SYMBOLS] = -1
                if (rows > 0).any():
                    yield self._batch(list(group), places, part, rows)

    def _batch(self, members: list[Series], places: list[Rows], numbers: Rows, rows: Rows) -> Batch:
        """`rows` are [member, section]."""
        who, where = np.nonzero(rows > 0)
        peers = Histories([members[each] for each in who], rows[who, where], np.empty((len(who), 0), "M8[us]"))
        positions = np.full((len(members), len(numbers) + 1), -1)  # the last column is for those of other batches
        positions[who, where] = np.arange(len(who))
        asked, askers = np.concatenate(places), np.repeat(np.arange(len(members)), list(map(len, places)))
        own = positions[askers, places_in(numbers, self.numbers[asked])]
        return Batch(asked[own >= 0], peers, where, own[own >= 0])


def groups_of(company: Sequence[Series]) -> list[dict[Series, Times]]:
    """Intraday times without a zone are kept apart from those with one, or a symbol might see another's future."""
    kinds = {kind: [company[place] for place in places] for kind, places in by_kind(company).items()}
    return [
        dict(zip(members, sessions_among([(own.times, own.clock) for own in members], kind.bar_size), strict=True))
        for kind, members in kinds.items()
    ]
