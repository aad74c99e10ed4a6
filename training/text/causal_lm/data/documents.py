"""Users' files as documents: a text file is one, and so is each JSON or Parquet record."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from stagetune.training.files.packing import Readable, members, plain_name
from stagetune.training.files.records import holds_records, read_records
from stagetune.training.files.text import open_text
from stagetune.training.pipeline.errors import InputError

Document = Callable[[], Iterable[str]]
"""Streams the text in blocks, afresh on each call, so that a file may be larger than memory."""

_BLOCK = 1 << 20
_SURROGATE = re.compile("[\ud800-\udfff]")
_PAPERWORK = re.compile(r"(^|/)((readme|license)(\.(md|txt|rst))?|dataset_infos?\.json|[^/]*\.ya?ml)$", re.IGNORECASE)
_NOT_PROSE = (".csv", ".tsv", ".xls", ".xlsx", ".doc", ".docx", ".odt", ".rtf", ".pdf", ".epub", ".arrow")


def is_paperwork(name: str) -> bool:
    """Whether a file found in a folder describes the data, and is not part of it."""
    return bool(_PAPERWORK.search(name))


@dataclass
class DocumentReader:
    fields: Sequence[str]
    """Where a record keeps its text: the first of these that it has."""

    encoding: str | None = None
    repairs: Counter[str] = field(default_factory=Counter)

    def documents(self, files: Iterable[Readable]) -> Iterator[Document]:
        for file in files:
            with members(file) as inside:
                if inside is not None:
                    yield from self.documents(member for member in inside if not is_paperwork(member.name))
                    continue
            if self.has_records(file):
                yield from (partial(tuple, [text]) for text in self.texts(file))
            elif any(block.strip() for block in self._blocks(file)):
                yield partial(self._blocks, file)
            else:
                self.repairs["empty_documents_skipped"] += 1

    def has_records(self, file: Readable) -> bool:
        if holds_records(file):
            return True
        if (name := plain_name(file.name).lower()).endswith(_NOT_PROSE):
            raise InputError(
                f"a .{name.rpartition('.')[2]} file is not plain text, JSON Lines or Parquet",
                place=file.name,
                fix="save its text in one of those formats, or leave it out with a pattern such as corpus/*.txt",
            )
        with open_text(file, self.encoding, longest_line=None) as text:
            first_line = text.readline(_BLOCK).strip()
        try:  # JSON Lines under another name
            return first_line.startswith("{") and any(name in json.loads(first_line) for name in self.fields)
        except (ValueError, RecursionError):
            return False

    def texts(self, file: Readable) -> Iterator[str]:
        """The text of each record."""
        for place, record in read_records(file, self.encoding):
            text, broken = _SURROGATE.subn("\ufffd", self._text_of(record, place))
            if broken:
                self.repairs["broken_characters_replaced"] += broken
            if text.strip():
                yield text
            else:
                self.repairs["empty_documents_skipped"] += 1

    def _blocks(self, file: Readable) -> Iterator[str]:
        with open_text(file, self.encoding, longest_line=None) as text:
            yield from iter(partial(text.read, _BLOCK), "")

    def _text_of(self, record: object, place: str) -> str:
        if isinstance(record, str):
            return record
        if not isinstance(record, dict):
            fix = f'write each record as {{"{self.fields[0]}": "..."}}'
            raise InputError("the record is not an object with a text field", place=place, fix=fix)
        name = next((name for name in self.fields if name in record), None)
        if name is None:
            raise InputError(
                f"there is no field {' or '.join(map(repr, self.fields))}; "
                f"the fields found are {', '.join(map(repr, list(record)[:30])) or 'none'}",
                place=place,
                fix="set data.text_field to the one that holds the text",
            )
        if not isinstance(text := record[name], str | None):
            raise InputError(
                f"the field {name!r} holds {repr(text)[:60]}, which is not text",
                place=place,
                fix="store each document as one string, or set data.text_field to a field that does",
            )
        return text or ""
