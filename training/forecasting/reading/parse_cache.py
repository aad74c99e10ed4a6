"""Parses each file once, and remembers the result under the digest of its content."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from stagetune.training.base.errors import StagetuneError
from stagetune.training.base.hashing import digest_json
from stagetune.training.files.packing import Readable
from stagetune.training.forecasting.reading.containers.opening import tables
from stagetune.training.forecasting.reading.containers.qlib import find_instruments
from stagetune.training.forecasting.reading.containers.table import RawTable
from stagetune.training.forecasting.reading.settings import READER_VERSION, Reading
from stagetune.training.forecasting.reading.spill import Parsed, ParsedTable, Spill, load
from stagetune.training.forecasting.reading.table_reader import AmbiguousDates, read_table
from stagetune.training.sources.listing import has_changed
from stagetune.training.sources.source import SourceFile

ReadTable = Callable[[RawTable, Reading, Spill], ParsedTable]


@dataclass(frozen=True)
class ParseUnit:
    """What is parsed and remembered as one: a file, or a symbol of a Qlib folder."""

    name: str
    files: Sequence[Readable]
    tables: Callable[[Reading], Iterable[RawTable]]


def units(files: Sequence[Readable]) -> list[ParseUnit]:
    instruments, others = find_instruments(files)
    found = [ParseUnit(each.name, each.files, each.tables) for each in instruments]
    return found + [ParseUnit(file.name, [file], partial(tables, file)) for file in others]


class Parser:
    def __init__(self, folder: Path, settings: Reading, read: ReadTable = read_table) -> None:
        self._read = read
        self._folder = folder
        self._settings = Reading.model_construct(**{name: getattr(settings, name) for name in Reading.model_fields})
        self._parsed: dict[Path, Parsed] = {}
        self._seen = set(folder.iterdir())

    def has_seen(self, unit: ParseUnit) -> bool:
        """Whether an earlier run left a result for it."""
        return bool(self._seen) and self._path(unit, self._settings) in self._seen

    def fill_cache(self, share: Sequence[ParseUnit], progress: Callable[[int], None]) -> bool:
        """False if it stopped at a file that cannot be read. `parse` says what is wrong with the first such file."""
        for number, unit in enumerate(share):
            try:
                self._parse(unit, self._settings, partial(progress, number))
            except AmbiguousDates:
                continue
            except StagetuneError:
                return False
        return True

    def parse(
        self, wanted: Sequence[ParseUnit], progress: Callable[[int, int], None] = lambda *_: None
    ) -> list[Parsed]:
        done: dict[int, Parsed] = {}
        undecided: dict[int, AmbiguousDates] = {}

        def report() -> None:
            progress(len(done), len(wanted))

        for number, unit in enumerate(wanted):
            try:
                done[number] = self._parse(unit, self._settings, report)
            except AmbiguousDates as error:
                undecided[number] = error.with_traceback(None)
        # A dump of the first days of a month cannot show its date order, but the dumps beside it can.
        read = [*(parsed.tables for parsed in done.values()), *(doubt.read_beside for doubt in undecided.values())]
        shown = {(table.header, table.date_order) for table in chain.from_iterable(read)}
        for number, doubt in undecided.items():
            orders = [order for header, order in shown if order and header == doubt.header]
            if len(orders) != 1:
                raise doubt
            ordered = self._settings.model_copy(update={"date_order": orders[0]})
            done[number] = self._parse(wanted[number], ordered, report)
        return [done[number] for number in range(len(wanted))]

    def count_unchanged(self, parsed: Sequence[Parsed]) -> int:
        return sum(each.path in self._seen and each.path not in self._parsed for each in parsed)

    def _path(self, unit: ParseUnit, settings: Reading) -> Path:
        reading = vars(settings) | {"covariates": [settings.extra.past, settings.extra.known]}
        return self._folder / f"{digest_json([READER_VERSION, unit.name, _digests(unit), reading])}.bars"

    def _parse(self, unit: ParseUnit, settings: Reading, on_progress: Callable[[], None]) -> Parsed:
        path = self._path(unit, settings)
        if all(_digests(unit)) and (remembered := self._parsed.get(path) or load(path)):
            on_progress()
            return remembered
        try:
            with path.open("wb") as stream:
                spill = Spill(stream, on_progress)
                parsed = _read_tables(unit, settings, spill, self._read)
                for file in unit.files:
                    _check_unchanged(file)
                spill.finish(parsed)  # until now it has no index, and so is not taken for a result
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        self._parsed[path] = Parsed(path, parsed)
        return self._parsed[path]


def _digests(unit: ParseUnit) -> list[str]:
    return [file.digest for file in unit.files if isinstance(file, SourceFile)]


def _read_tables(unit: ParseUnit, settings: Reading, spill: Spill, read: ReadTable) -> list[ParsedTable]:
    parsed, doubts = [], []
    for table in unit.tables(settings):
        try:
            parsed.append(read(table, settings, spill))
        except AmbiguousDates as doubt:
            doubts.append(doubt.with_traceback(None))  # or it would keep the file's text in memory
            spill.drop_table()
    if doubts:
        doubts[0].read_beside = parsed
        raise doubts[0]
    return parsed


def _check_unchanged(file: Readable) -> None:
    """Bars from a file that was rewritten after it was hashed would be remembered under the old content's digest."""
    if isinstance(file, SourceFile) and file.digest and has_changed(file):
        fix = "run it again once the file has been written"
        raise StagetuneError("the file changed while it was being read", place=file.name, fix=fix)
