"""The rows of a TSV or CSV file."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from stagetune.training.files.packing import Readable, plain_name
from stagetune.training.files.text import open_text
from stagetune.training.pipeline.errors import InputError

Row = tuple[int, list[str]]
"""A line number and its cells."""

SAMPLE_ROWS = 500
TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_DELIMITERS = "\t;|,"  # of two that fit equally well, the one rarer in sentences
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')


def find_delimiter(file: Readable, encoding: str | None) -> str | None:
    """None for a file with one sentence a line. Sentences are full of commas, so only a table's name allows those."""
    with open_text(file, encoding) as text:
        lines = list(islice((line for line in text if line.strip()), SAMPLE_ROWS))
    if sum("\t" in line.strip() for line in lines) > len(lines) / 2:
        return "\t"
    if not plain_name(file.name).lower().endswith(TABLE_SUFFIXES):
        return None
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        return hint[1]
    fits = {delimiter: _fit(lines, delimiter) for delimiter in _DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] >= 0.5 else None


def _fit(lines: list[str], delimiter: str) -> float:
    """The share of rows that have the commonest number of cells, if that is two or more."""
    try:
        widths = Counter(map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
    except csv.Error:
        return 0
    return max((count for width, count in widths.items() if width > 1), default=0) / max(widths.total(), 1)


def read_rows(file: Readable, delimiter: str, encoding: str | None) -> Iterator[Row]:
    """Leaves out blank rows."""
    with open_text(file, encoding) as text:
        quoted = delimiter != "\t" or _quotes_are_syntax(text)
    with open_text(file, encoding) as text:
        plain = ((number, line.removesuffix("\n").split("\t")) for number, line in enumerate(text, 1))
        for number, cells in _quoted_rows(text, delimiter, file.name) if quoted else plain:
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


def _quoted_rows(lines: Iterable[str], delimiter: str, name: str) -> Iterator[Row]:
    padding = re.compile(rf'(?<=") +(?={re.escape(delimiter)} *"|$)')  # spaces after a closing quote
    reader = csv.reader(
        (padding.sub("", line) for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"the quotes in this row do not pair up ({error})",
            place=f"{name}, line {number}",
            fix="put the cell in quotes and double the quotes inside it",
        ) from None
