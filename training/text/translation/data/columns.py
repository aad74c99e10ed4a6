"""Which of a table's columns, or a record's keys, are the source and the target."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stagetune.training.base.errors import InputError
from stagetune.training.text.translation.config import Reading
from stagetune.training.text.translation.text import Pair

_ROLE = r"(?:{})(?:[ _-]?(?:text|sentence|segment))?"
_SOURCE = re.compile(_ROLE.format("source|src|input|original|原文"))
_TARGET = re.compile(_ROLE.format("target|tgt|trg|output|translation|translated|reference|译文"))
_LANGUAGES = """
    ar ara arabic bg bul bulgarian bn ben bengali ca cat catalan cs ces czech da dan danish de deu ger german deutsch
    el ell greek en eng english englisch es spa spanish español et est estonian fa fas persian fi fin finnish
    fr fra fre french français he heb hebrew hi hin hindi hr hrv croatian hu hun hungarian ind indonesian
    it ita italian ja jpn japanese ko kor korean lt lit lithuanian lv lav latvian nl nld dutch no nb nor norwegian
    pl pol polish pt por portuguese ro ron romanian ru rus russian sk slk slovak sl slv slovenian sr srp serbian
    sv swe swedish sw swa swahili ta tam tamil th tha thai tr tur turkish uk ukr ukrainian ur urd urdu
    vi vie vietnamese zh zho cmn chinese mandarin 中文 英文
"""
_LANGUAGE = re.compile(rf"(?:{'|'.join(_LANGUAGES.split())})(?:[_-]\w+| (?:text|sentences?|words\S*))?")
_LABEL = re.compile(r"[\W\d_]*|[!-~]*\d[!-~]*")  # a number, a date, an id
_FIX = "set data.source and data.target to the two columns' names, or to their numbers counted from 1"


def fold(name: object) -> str:
    return str(name).replace("\ufeff", "").strip().casefold()


def _matching(pattern: re.Pattern[str], names: Sequence[str]) -> list[int]:
    return [index for index, name in enumerate(names) if pattern.fullmatch(name)]


def text_columns(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    """The columns that mostly hold words."""

    def holds_words(column: int) -> bool:
        cells = [cell for row in rows if column < len(row) and (cell := row[column].strip())]
        return sum(not _LABEL.fullmatch(cell) for cell in cells) > len(cells) / 2

    return list(filter(holds_words, range(width)))


def _varied(columns: list[int], rows: Sequence[Sequence[str]]) -> list[int]:
    """Without columns of a few recurring labels, such as a language or a domain, if two others are left."""
    varied = [column for column in columns if len({tuple(row[column : column + 1]) for row in rows}) > len(rows) / 5]
    return varied if len(varied) >= 2 else columns


@dataclass
class Columns:
    """Remembers the first names it settles on, so that later files are read in the same direction."""

    settings: Reading
    warn: Callable[[str], None]
    languages: Pair | None = None

    def names_columns(self, row: Sequence[str]) -> bool:
        """Whether a row is a header, by its words alone."""
        names = list(dict.fromkeys(map(fold, row)))
        wanted = [fold(name) for name in (self.settings.source, self.settings.target) if isinstance(name, str)]
        if wanted and all(name in names for name in wanted):
            return True
        return sum(len(_matching(pattern, names)) for pattern in (_SOURCE, _TARGET, _LANGUAGE)) >= 2

    def choose(self, header: Sequence[str] | None, rows: Sequence[Sequence[str]], place: str) -> tuple[int, int]:
        """`rows` are the first few."""
        width = len(header) if header else max(map(len, rows))
        names = [fold(name) for name in header or ()]
        given = [self._find(key, names, width, place) for key in ("source", "target")]
        source, target = given
        if source is None or target is None:
            candidates = self._named(names) or _varied(text_columns(rows, width), rows)
            free = [column for column in candidates if column not in given]
            self._check_choice(free, given.count(None), header, place)
            source, target = (free.pop(0) if column is None else column for column in given)
        if source == target:
            raise InputError("data.source and data.target name the same column", place=place, fix=_FIX)
        if names and self.languages is None:
            self.languages = names[source], names[target]
            if given == [None, None] and not (_SOURCE.fullmatch(names[source]) or _TARGET.fullmatch(names[target])):
                self.warn(
                    f"Translating {names[source]} to {names[target]}, by their order in {place}. "
                    "Set data.source and data.target to choose."
                )
        return source, target

    def _named(self, names: list[str]) -> list[int]:
        if self.languages and all(name in names for name in self.languages):
            return [names.index(name) for name in self.languages]
        sources, targets = _matching(_SOURCE, names), _matching(_TARGET, names)
        if len(sources) == len(targets) == 1:
            return sources + targets
        languages = _matching(_LANGUAGE, names)
        return languages if len(languages) >= 2 else []

    def _find(self, key: str, names: list[str], width: int, place: str) -> int | None:
        wanted: int | str | None = getattr(self.settings, key)
        if isinstance(wanted, int) and wanted <= width:
            return wanted - 1
        if wanted is None:
            return None
        if names.count(fold(wanted)) == 1:
            return names.index(fold(wanted))
        found = f"the columns are {', '.join(names)}" if names else f"there are {width} columns, and no header"
        raise InputError(f"data.{key} is {wanted}, but {found}", place=place, fix=_FIX)

    def _check_choice(self, free: list[int], needed: int, header: Sequence[str] | None, place: str) -> None:
        if len(free) < needed:
            raise InputError("there are not two columns of sentences", place=place, fix=_FIX)
        if len(free) > needed and header:
            names = ", ".join(header[column] for column in free)
            raise InputError(f"any of the columns {names} could hold the sentences", place=place, fix=_FIX)
        if len(free) > needed:
            used = " and ".join(str(column + 1) for column in free[:needed])
            self.warn(f"{place} has no header and several columns of text; read {used}. To choose, {_FIX}.")
