"""The rows of a TSV or CSV file, split by the csv module.

`csv.Sniffer` is not used: it takes the spaces, apostrophes and quotation marks of sentences for syntax.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import Readable, plain_name
from stagetune.training.files.text import open_text

Row = tuple[int, list[str]]
"""A line number and its cells."""

SAMPLE_ROWS = 500
MOST_COLUMNS = 50_000
TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
DELIMITERS = "\t;|,"  # of two that fit equally well, the one rarer in sentences and numbers
OPEN_QUOTE = "a quote opens here and is not closed, or a cell is over 128 KB long"
QUOTE_FIX = "put the cell in quotes and double the quotes inside it"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')


def check_width(columns: int, place: str) -> None:
    if columns > MOST_COLUMNS:
        fix = "check that this is the right file and that it has line breaks, or split it into several"
        raise InputError(f"{columns:,} columns, and at most {MOST_COLUMNS:,} are read", place=place, fix=fix)


def split_rows(lines: Iterable[str], delimiter: str, name: str, first: int = 1, strict: bool = False) -> Iterator[Row]:
    """`first` is the number of the first line. If `strict`, a quote that is left open or closes mid-cell is refused."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = first
    try:
        for cells in reader:
            if len(cells) > MOST_COLUMNS:
                check_width(len(cells), f"{name}, line {number}")
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        cause = f"the quotes in this row do not pair up ({error})" if strict else OPEN_QUOTE
        raise InputError(cause, place=f"{name}, line {number}", fix=QUOTE_FIX) from None


def trial_split(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    """For trying a delimiter out: no rows if it does not work."""
    try:
        return [cells for _, cells in split_rows(lines, delimiter, "")]
    except InputError:
        return []


def find_delimiter(file: Readable, encoding: str | None) -> str | None:
    """None for a file with one sentence a line. Sentences are full of commas, so only a table's name allows those."""
    with open_text(file, encoding) as text:
        lines = list(islice((line for line in text if line.strip()), SAMPLE_ROWS))
    is_table = plain_name(file.name).lower().endswith(TABLE_SUFFIXES)
    for line in lines if is_table else ():
        check_width(max(map(line.count, DELIMITERS)) + 1, file.name)
    if sum("\t" in line.strip() for line in lines) > len(lines) / 2:
        return "\t"
    if not is_table:
        return None
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        return hint[1]
    fits = {delimiter: _fit(lines, delimiter) for delimiter in DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] >= 0.5 else None


def _fit(lines: list[str], delimiter: str) -> float:
    """The share of rows that have the commonest number of cells, if that is two or more."""
    widths = Counter(map(len, trial_split(lines, delimiter)))
    return max((count for width, count in widths.items() if width > 1), default=0) / max(widths.total(), 1)


def read_rows(file: Readable, delimiter: str, encoding: str | None) -> Iterator[Row]:
    """Leaves out blank rows."""
    padding = re.compile(rf'(?<=") +(?={re.escape(delimiter)} *"|$)')  # spaces after a closing quote
    with open_text(file, encoding) as text:
        quoted = delimiter != "\t" or _quotes_are_syntax(text)
    with open_text(file, encoding) as text:
        plain = ((number, line.removesuffix("\n").split("\t")) for number, line in enumerate(text, 1))
        unpadded = (padding.sub("", line) for line in text)
        for number, cells in split_rows(unpadded, delimiter, file.name, strict=True) if quoted else plain:
            if len(cells) > MOST_COLUMNS:
                check_width(len(cells), f"{file.name}, line {number}")
            is_hint = number == 1 and cells[:1] in (["sep="], [f"sep={delimiter}"])
            if not is_hint and any(cell.strip("\x1a \t") for cell in cells):
                yield number, cells


def _quotes_are_syntax(lines: Iterable[str]) -> bool:
    """Spreadsheets and pandas quote TSV as they do CSV. In a corpus's TSV, quotes belong to the sentences."""
    rows = all_wrapped = 0
    doubled = opened = False
    widths = set()
    for line in filter(str.strip, lines):
        rows += 1
        widths.add(line.count("\t"))
        if '"' not in line:
            continue
        cells = line.removesuffix("\n").split("\t")
        for cell in cells:
            inside = cell.removeprefix('"').removesuffix('"')
            if '"' in inside.replace('""', "") and '"' in cell.replace('""', ""):
                return False  # a writer that quotes would have doubled this one
            doubled |= '""' in inside and cell[0] == cell[-1] == '"'
            opened |= cell.startswith('"') and cell.count('"') % 2 == 1
        all_wrapped += sum(cell[:1] == cell[-1:] == '"' for cell in cells) >= 2
    return doubled or all_wrapped >= 0.9 * rows or (opened and len(widths) > 1)
