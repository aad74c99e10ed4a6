"""Several instruments under one symbol, such as a share and its bond, and series that are no instrument at all."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stagetune.training.files.spreadsheet import from_text
from stagetune.training.forecasting.reading.cells.numbers import tidy
from stagetune.training.forecasting.reading.layout.names import IDENTITY
from stagetune.training.forecasting.reading.layout.table_layout import ColumnRoles
from stagetune.training.forecasting.reading.spill import PART, ParsedTable, Spill

_WHOLE_NUMBER = re.compile(r"(\d{1,30}(?:[,. ]\d{3}){0,9})(\.0)?")
_CHANGEOVER = 1
_BESIDE_THE_TRADES = re.compile(
    r"(?<![a-z])(mark|funding|premium[-_ ]?(index)?|index(?=[-_ ]?price)|(?<=\d[mhdw][-_])index)"
    r"[-_ ]?(price|rate)?s?[-_ ]?(klines)?(?![a-z])"
)


class Labels:
    def __init__(self, roles: ColumnRoles, spill: Spill) -> None:
        self._roles = roles
        self._spill = spill
        self._seen: Any = None
        self._codes = np.empty(0, np.int32)

    def codes(self, columns: Mapping[int, Any], default: str) -> int | NDArray[np.int32]:
        """Each row's number, or -1 where the symbol is blank. `default` is the symbol if no column has one."""
        roles = self._roles
        if not roles.labels:
            return self._spill.code(default)
        column = default if roles.symbol is None else columns[roles.symbol]
        if roles.variants:
            parts = [columns.get(roles.variants.get(kind, -1), "") for kind in range(IDENTITY + 1)]
            texts = [part if isinstance(part, str) else as_strings(part) for part in (column, *parts)]
            column = pc.binary_join_element_wise(*texts, PART)
        return self._numbered(column)

    def _numbered(self, column: Any) -> NDArray[np.int32]:
        if not pa.types.is_dictionary(column.type):
            column = pc.dictionary_encode(as_strings(column))
        seen = column.dictionary[:0] if self._seen is None else self._seen
        places = pc.index_in(column.dictionary, seen)
        if places.null_count:
            new = column.dictionary.filter(places.is_null())
            codes = np.array([self._code(label) for label in new.to_pylist()], np.int32)
            self._seen, self._codes = pa.concat_arrays([seen, new]), np.concatenate([self._codes, codes])
            places = pc.index_in(column.dictionary, self._seen)
        found: NDArray[np.int32] = self._codes[places.to_numpy()][column.indices.to_numpy()]
        return found

    def _code(self, label: str) -> int:
        parts = [tidy(from_text(part)) for part in label.split(PART)]
        if parts[0].removesuffix(".0").isdecimal():  # a code that was saved as a float
            parts[0] = parts[0].removesuffix(".0")
        if IDENTITY in self._roles.variants and (number := _WHOLE_NUMBER.fullmatch(parts[-1])):
            parts[-1] = str(int(re.sub(r"\D", "", number[1])))  # however a spreadsheet has dressed it
        if not parts[0] and self._roles.symbol is not None and parts[-1] and IDENTITY in self._roles.variants:
            parts[0] = _without_ticker(parts[-1])
        return self._spill.code(PART.join(parts)) if parts[0] or self._roles.symbol is None else -1


def as_strings(column: Any) -> Any:
    return column.cast(pa.string()).fill_null("")


def name_instruments(labels: Iterable[str], times_of: Callable[[str], NDArray[np.int64]]) -> dict[str, str]:
    """A label is a symbol, and after each `PART` its series, exchange, expiry and so on, and last its identifier.

    Only the parts that tell simultaneous bars apart go into the names, so a share that changes series stays whole.
    """
    parts = {label: label.split(PART) for label in labels}
    for label, name in _by_identity(parts, times_of).items():
        parts[label][0] = name
    by_symbol = defaultdict(list)
    for label, own in parts.items():
        if any(own[1:]):
            by_symbol[own[0]].append(label)
    times = {label: np.unique(times_of(label)) for group in by_symbol.values() if len(group) > 1 for label in group}

    def named(kinds: Sequence[int]) -> dict[str, str]:
        return {label: " ".join(filter(None, (own[k] for k in kinds if k < len(own)))) for label, own in parts.items()}

    kinds = [0]
    clashes = _clashes(times, named(kinds))
    for kind in range(1, max(map(len, parts.values()), default=0)):
        if clashes and (fewer := _clashes(times, named([*kinds, kind]))) < clashes:
            kinds, clashes = [*kinds, kind], fewer
    names = named(kinds)
    for symbol, group in by_symbol.items():
        own_times = {label: times[label] for label in group if label in times}
        if not _clashes(own_times, dict.fromkeys(group, symbol)):
            names |= dict.fromkeys(group, names[min(own_times, key=lambda label: times[label][0], default=group[0])])
    return names


def _without_ticker(identifier: str) -> str:
    return f"id {identifier}"


def _by_identity(parts: Mapping[str, list[str]], times_of: Callable[[str], NDArray[np.int64]]) -> dict[str, str]:
    """A security goes by its latest ticker, and securities that share a ticker by their identifiers too."""
    securities = defaultdict(list)
    for label, own in parts.items():
        if len(own) > 1 and own[-1]:
            securities[own[-1]].append(label)
    names: dict[str, str] = {}
    for identifier, labels in securities.items():
        names |= (tickers := {label: parts[label][0] for label in labels})
        if len(set(tickers.values())) > 1:
            times = {label: np.unique(times_of(label)) for label in labels}
            # Tickers that trade side by side are several securities, as a company's classes of shares are.
            if _clashes(times, dict.fromkeys(labels, identifier)) - _clashes(times, tickers) <= _CHANGEOVER:
                latest = max(
                    labels, key=lambda label: (tickers[label] != _without_ticker(identifier), times[label][-1])
                )
                names |= dict.fromkeys(labels, tickers[latest])
    holders = Counter(name for name, _ in {(name, parts[label][-1]) for label, name in names.items()})
    return {label: name if holders[name] == 1 else f"{name} {parts[label][-1]}" for label, name in names.items()}


def _clashes(times: Mapping[str, NDArray[np.int64]], names: Mapping[str, str]) -> int:
    groups = defaultdict(list)
    for label, own in times.items():
        groups[names[label]].append(own)
    return sum(sum(map(len, own)) - len(np.unique(np.concatenate(own))) for own in groups.values() if len(own) > 1)


def side_series(tables: Sequence[ParsedTable]) -> list[ParsedTable]:
    """Mark prices and funding rates: no volume, and the name of a traded series but for the word that says so."""
    silent = [table for table in tables if table.rows and not table.has_volume]
    marked = [table for table in silent if _BESIDE_THE_TRADES.search(table.name.lower())]
    traded = [_words(table.name.lower()) for table in tables if table.has_volume] if marked else []
    stems = [(table, _words(_BESIDE_THE_TRADES.sub("", table.name.lower()))) for table in marked]
    return [table for table, stem in stems if stem and any(stem <= words for words in traded)]


def _words(name: str) -> set[str]:
    """Without the suffix, and without bar sizes, since funding is paid at a pace of its own."""
    words = re.findall(r"[^\W_]+", name.rpartition(".")[0] or name)
    return {word for word in words if not re.fullmatch(r"\d+[mhdw]", word)}
