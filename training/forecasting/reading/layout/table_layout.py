"""What is known about a table once its first rows have been seen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.reading.cells.ambiguity import shown
from stagetune.training.forecasting.reading.cells.times import TimeColumns

Row = Sequence[str]


class TableHead(Protocol):
    """What a layout is worked out from."""

    name: str

    head: Sequence[Row]
    """The first rows as text, with any titles and header."""

    has_names: bool
    """True if the first row is known to be the only header."""

    separator: str
    """Empty if it is not a text file."""

    def place(self, row: int) -> str:
        """Where a row of `head` is."""


def fitted(row: Row, width: int) -> Row:
    return row if len(row) == width else [*row[:width], *[""] * (width - len(row))]


def missing(roles: Sequence[str], names: Row) -> InputError:
    listed = ", ".join(shown(name) for name in names[:14] if name.strip()) + (", ..." if len(names) > 14 else "")
    example = ", ".join(f"{role}: NAME" for role in roles)
    fix = f"say which it is with data.columns: {{{example}}}; a column's number, from 1, also works"
    fix += "" if listed.isascii() else ". If these names are garbled, set data.encoding"
    return InputError(f"no column for {', '.join(roles)} among {listed}", fix=fix)


@dataclass(frozen=True)
class PriceColumns:
    columns: dict[str, int]
    """The four prices, and the volume and amount if there are any."""

    symbol: str | None = None
    volume_in_quote: bool = False

    adjustments: Mapping[str, int] = field(default_factory=dict)
    """The adjusted close and the factor. The first of them joins `columns` if it is to be read."""

    like_volumes: Sequence[int] = ()
    """Without a volume: the unused columns that could be one."""


@dataclass(frozen=True)
class ColumnRoles:
    when: TimeColumns

    series: list[PriceColumns]
    """Several in a wide table."""

    symbol: int | None = None

    variants: Mapping[int, int] = field(default_factory=dict)
    """By their `names.variant_kind`: the columns that may tell a symbol's instruments apart."""

    also: Sequence[int] = ()
    """Columns to be read although they have no role."""

    @cached_property
    def numbers(self) -> list[int]:
        return sorted({column for series in self.series for column in series.columns.values()})

    @property
    def labels(self) -> list[int]:
        return [*([] if self.symbol is None else [self.symbol]), *self.variants.values()]

    @cached_property
    def used(self) -> list[int]:
        return sorted({*self.when.columns, *self.numbers, *self.also, *self.labels})

    def without(self, roles: Collection[str]) -> "ColumnRoles":
        series = [
            replace(
                one,
                columns={role: column for role, column in one.columns.items() if role not in roles},
                volume_in_quote=one.volume_in_quote and "volume" not in roles,
                adjustments={role: column for role, column in one.adjustments.items() if role not in roles},
                like_volumes=() if "volume" in roles else one.like_volumes,
            )
            for one in self.series
        ]
        when = replace(self.when, clock=None) if "time" in roles else self.when
        return ColumnRoles(when, series) if "symbol" in roles else replace(self, when=when, series=series)

    def adjusting(self) -> "ColumnRoles":
        series = [replace(one, columns=one.columns | dict([*one.adjustments.items()][:1])) for one in self.series]
        return replace(self, series=series)


@dataclass(frozen=True)
class TableLayout:
    columns: ColumnRoles

    names: Row
    """Empty without a header."""

    above: Sequence[Row]
    """The titles and header rows. The bars start after them."""

    sample: Sequence[Row]
    """The first bars, all `width` cells long."""

    width: int

    def name(self, column: int) -> str:
        return (self.names[column].strip() if column < len(self.names) else "") or f"column {column + 1}"

    def unused(self, covariates: Collection[int]) -> list[str]:
        used = {*self.columns.used} - {*self.columns.variants.values()} | {*covariates}
        spare = [column for column in range(self.width) if column not in used]
        return [self.name(column) for column in spare if any(row[column].strip() for row in self.sample)]

    def describe(self) -> dict[str, str]:
        """The column that each role is read from."""
        columns = self.columns
        roles = {"timestamp": " + ".join(map(self.name, columns.when.date))}
        for role, column in {"time": columns.when.clock, "symbol": columns.symbol, **columns.series[0].columns}.items():
            if column is not None:
                roles[role] = self.name(column)
        return roles
