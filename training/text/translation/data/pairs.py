"""Sentence pairs from aligned files, tables and records."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from stagetune.training.base.errors import InputError
from stagetune.training.files.delimited import SAMPLE_ROWS, Row, find_delimiter, read_rows
from stagetune.training.files.packing import Readable, plain_name
from stagetune.training.files.records import holds_records, read_records
from stagetune.training.files.text import open_text
from stagetune.training.text.translation.config import Reading
from stagetune.training.text.translation.data.columns import Columns, fold, text_columns
from stagetune.training.text.translation.text import Pair, tidy

_TITLE_ROWS = 20
_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar"}
_ALIGNED = "list two aligned files with the source first, as in path: [train.de, train.en]"


def name_parts(file: Readable) -> tuple[str, str]:
    """The stem and the language of a name such as train.de or train.de.txt.gz."""
    stem, _, language = plain_name(file.name).lower().removesuffix(".txt").rpartition(".")
    return stem, language


class _Lines(NamedTuple):
    filled: int
    """The number of the last line with text."""

    total: int

    stray_returns: set[int]
    """The lines before that one which end in a lone CR, unless they all do."""


class PairReader:
    def __init__(self, settings: Reading, warn: Callable[[str], None]) -> None:
        self._settings = settings
        self._columns = Columns(settings, warn)
        self.readings: list[tuple[str, str]] = []
        """Each file's name, and how it was read."""

        self.first_columns: tuple[int | str, int | str] | None = None
        """Of the first table or records, as `data.source` and `data.target` would name them."""

        self.empty = 0
        """Pairs left out because a side is empty."""

    @property
    def languages(self) -> Pair:
        return self._columns.languages or ("source", "target")

    def read(self, entries: Sequence[Sequence[Readable]]) -> Iterator[Pair]:
        """The pairs of one split, given the files of each entry in its list of paths."""
        for pair in self._untidy(entries):
            source, target = map(tidy, pair)
            if source and target:
                yield source, target
            elif source or target:
                self.empty += 1

    def holds_one_side(self, file: Readable) -> bool:
        return not holds_records(file) and find_delimiter(file, self._settings.encoding) is None

    def _untidy(self, entries: Sequence[Sequence[Readable]]) -> Iterator[Pair]:
        sides: list[list[Readable]] = [[] for _ in entries]
        for side, files in zip(sides, entries, strict=True):
            for file in files:
                if holds_records(file):
                    yield from self._records(file)
                elif delimiter := find_delimiter(file, self._settings.encoding):
                    yield from self._table(file, delimiter)
                else:
                    side.append(file)
        for source, target in self._match(sides) if any(sides) else ():
            yield from self._aligned(source, target)

    def _match(self, sides: list[list[Readable]]) -> list[tuple[Readable, Readable]]:
        """By the languages in the files' names, or else by their place in a list of two."""
        files = list(chain.from_iterable(sides))
        given = fold(self._settings.source), fold(self._settings.target)
        for languages in filter(None, [given, self._columns.languages]):
            sources, targets = ([file for file in files if name_parts(file)[1] == name] for name in languages)
            stems = [[name_parts(file)[0] for file in side] for side in (sources, targets)]
            if sources and stems[0] == stems[1] and (languages == given or 2 * len(sources) == len(files)):
                return list(zip(sources, targets, strict=True))
        if len(sides) == 2 and len(sides[0]) == len(sides[1]):
            return list(zip(*sides, strict=True))
        if len(files) == 1 and not self._count_lines(files[0]).filled:
            raise InputError("the file is empty", place=files[0].name, fix="check that it is the right file")
        if len(files) == 1:
            raise InputError(
                "it has no columns to pair, and no second file is aligned with it",
                place=files[0].name,
                fix=f"{_ALIGNED}; or put a tab between source and target; a comma-separated file must end in .csv",
            )
        raise InputError(
            "cannot tell which of these files are sources, and which are their translations",
            place=", ".join(file.name for file in files[:6]),
            fix=f"{_ALIGNED}; or set data.source and data.target to the names' endings, such as de and en",
        )

    def _aligned(self, source: Readable, target: Readable) -> Iterator[Pair]:
        if source == target:
            raise InputError("the same file is given for both sides", place=source.name, fix=_ALIGNED)
        sources, targets = self._count_lines(source), self._count_lines(target)
        # One stray CR in each file leaves the counts equal, and every pair between the two mismatched.
        if strays := sources.stray_returns ^ targets.stray_returns:
            raise InputError(
                "a lone carriage return (CR) may end this line or be inside its sentence, as other lines end in LF",
                place=f"{(source if min(strays) in sources.stray_returns else target).name}, line {min(strays)}",
                fix="remove it, or replace it with the line end that the rest of the file has",
            )
        # Blank lines at the end are harmless, whether they are empty translations or an editor's leftovers.
        if max(sources.filled, targets.filled) > min(sources.total, targets.total):
            raise InputError(
                f"aligned files must have as many lines as each other: {source.name} has {sources.filled:,} "
                f"and {target.name} has {targets.filled:,}",
                place=f"{source.name}, {target.name}",
                fix="find the missing line, or the line break inside a sentence; every pair after it is mismatched",
            )
        languages = name_parts(source)[1], name_parts(target)[1]
        if self._columns.languages is None and all(languages) and languages[0] != languages[1]:
            self._columns.languages = languages
        self.readings.append((f"{source.name} → {target.name}", "aligned line by line"))
        encoding = self._settings.encoding
        with open_text(source, encoding) as source_text, open_text(target, encoding) as target_text:
            yield from zip_longest(source_text, target_text, fillvalue="")

    def _count_lines(self, file: Readable) -> _Lines:
        filled = total = 0
        returns = []
        with open_text(file, self._settings.encoding, keep_ends=True) as lines:
            for total, line in enumerate(lines, 1):
                filled = total if line.strip() else filled
                if line[-1] == "\r":
                    returns.append(total)
        inner = {number for number in returns if number < filled}
        return _Lines(filled, total, inner if len(inner) < filled - 1 else set())

    def _table(self, file: Readable, delimiter: str) -> Iterator[Pair]:
        rows = read_rows(file, delimiter, self._settings.encoding)
        header, sample = self._header(list(islice(rows, SAMPLE_ROWS)))
        if not sample:
            raise InputError("the table has no rows", place=file.name, fix="check that it is the right file")
        width = len(header) if header else Counter(len(cells) for _, cells in sample).most_common(1)[0][0]
        chosen = self._columns.choose(header, [cells[:width] for _, cells in sample], file.name)
        separator = _SEPARATORS.get(delimiter, delimiter)
        names = [header[column].strip() if header else f"column {column + 1}" for column in chosen]
        self.first_columns = self.first_columns or ((names[0], names[1]) if header else (chosen[0] + 1, chosen[1] + 1))
        self.readings.append((file.name, f"{separator}-separated, {names[0]} → {names[1]}"))
        ragged_is_fine = delimiter == "\t" and None not in (self._settings.source, self._settings.target) and not header
        for number, cells in chain(sample, rows):
            if any(map(str.strip, cells[width:])) and not ragged_is_fine:
                raise InputError(
                    f"the row has {len(cells)} cells where the table has {width}, so a sentence may be cut in two",
                    place=f"{file.name}, line {number}",
                    fix="remove the stray tab" if delimiter == "\t" else f"put a cell with a {separator} in quotes",
                )
            if not header or list(map(fold, cells)) != list(map(fold, header)):  # joined files repeat their header
                source, target = (cells[column] if column < len(cells) else "" for column in chosen)
                yield source, target

    def _header(self, sample: list[Row]) -> tuple[list[str] | None, list[Row]]:
        """The header, if there is one, and the rows below it."""
        if self._settings.header is False or not sample:
            return None, sample
        width = Counter(_filled(cells) for _, cells in sample).most_common(1)[0][0]
        for index, (_, cells) in enumerate(sample[:_TITLE_ROWS]):
            if self._columns.names_columns(cells) and not _recurs(cells, sample[index + 1 :]):
                return cells, sample[index + 1 :]
            if _filled(cells) >= max(width, 2) and not cells[0].startswith("#"):
                rows = [cells for _, cells in sample[index + 1 :]]
                # Words above a column of numbers are its name.
                titled = rows and set(text_columns([cells], len(cells))) - set(text_columns(rows, len(cells)))
                if self._settings.header or (titled and len(cells) > 2):
                    return cells, sample[index + 1 :]
                break
        return None, sample

    def _records(self, file: Readable) -> Iterator[Pair]:
        records = ((place, _fields(record, place)) for place, record in read_records(file, self._settings.encoding))
        sample = list(islice(records, SAMPLE_ROWS))
        if not sample:
            raise InputError("the file has no records", place=file.name, fix="check that it is the right file")
        fullest_first = sorted((fields for _, fields in sample), key=len, reverse=True)
        keys = list(dict.fromkeys(chain.from_iterable(fullest_first)))
        rows = [[text if isinstance(text := fields.get(key), str) else "" for key in keys] for _, fields in sample]
        header = None if all(isinstance(key, int) for key in keys) else list(map(str, keys))
        chosen = [keys[column] for column in self._columns.choose(header, rows, file.name)]
        self.first_columns = self.first_columns or (chosen[0], chosen[1])
        self.readings.append((file.name, f"records, {chosen[0]} → {chosen[1]}"))
        for place, fields in chain(sample, records):
            if not any(key in fields for key in chosen):
                cause = f"the record has neither {chosen[0]} nor {chosen[1]}"
                raise InputError(cause, place=place, fix="give every record the same keys")
            source, target = (_sentence(fields.get(key), place) for key in chosen)
            yield source, target


def _recurs(cells: list[str], below: list[Row]) -> bool:
    """Whether a cell is also in most rows below, as when every row starts with its two languages."""
    repeats = Counter(n for _, row in below for n, cell in enumerate(row[: len(cells)]) if cell and cell == cells[n])
    return any(count > max(1, len(below) / 2) for count in repeats.values())


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _fields(record: object, place: str) -> dict[int | str, Any]:
    """A record's values by key, or by position from 1. Where it has a `translation` of languages, only those."""
    if isinstance(record, list):
        return dict(enumerate(record, 1))
    if not isinstance(record, dict):
        example = '{"translation": {"de": "Hallo", "en": "Hello"}}'
        raise InputError("this is not a sentence pair", place=place, fix=f"write each record as {example}")
    inner = record.get("translation")
    if isinstance(inner, list) and inner and isinstance(inner[0], tuple):  # a Parquet map
        inner = dict(inner)
    return dict(inner if isinstance(inner, dict) else record)


def _sentence(value: object, place: str) -> str:
    if value is None or value != value:  # pandas writes a missing text as NaN
        return ""
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str):
        raise InputError(f"expected a sentence, found {str(value)[:60]}", place=place, fix="give each side one string")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InputError("the text holds half of a surrogate pair", place=place, fix="correct or remove it") from None
    return value
