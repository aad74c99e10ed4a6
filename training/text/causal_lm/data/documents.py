"""Users' files as documents: a text file is one, and so is each JSON or Parquet record, be it text or a chat."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import Readable, plain_name, unpacked
from stagetune.training.files.records import holds_records, is_columnar, read_records
from stagetune.training.files.text import open_text
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.chat.messages import is_spoken
from stagetune.training.text.causal_lm.chat.records import SHAPES, TURNS, as_pair, chat_keys, is_laid_out, read_chat
from stagetune.training.text.causal_lm.config import Data, Format

Document = Callable[[], Iterable[str]]
"""Streams the text in blocks, afresh on each call, so that a file may be larger than memory."""

File = TypeVar("File", bound=Readable)

_BLOCK = 1 << 20
_SURROGATE = re.compile("[\ud800-\udfff]")
_PAPERWORK = re.compile(r"(^|/)((readme|license)(\.(md|txt|rst))?|dataset_infos?\.json|[^/]*\.ya?ml)$", re.IGNORECASE)
_BESIDE_ARROW = re.compile(r"(^|/)(state\.json|dataset_dict\.json|cache-\w+\.arrow)$")  # what datasets saves
_NOT_PROSE = (".csv", ".tsv", ".xls", ".xlsx", ".doc", ".docx", ".odt", ".rtf", ".pdf", ".epub")


def without_paperwork(files: Sequence[File]) -> list[File]:
    """Leaves out the files in a folder that describe the data, and are not part of it."""
    has_arrow = any(file.name.lower().endswith(".arrow") for file in files)
    return [it for it in files if not (_PAPERWORK.search(it.name) or (has_arrow and _BESIDE_ARROW.search(it.name)))]


@dataclass(frozen=True)
class Record:
    """A document that is never cut between splits."""

    text: str
    """A chat's is its JSON."""

    identity: str
    """Decides its split."""

    def __call__(self) -> Iterable[str]:
        return (self.text,)


@dataclass
class DocumentReader:
    fields: Sequence[str]
    """Where a record keeps its text: the first of these that it has."""

    encoding: str | None = None
    format: Format = "auto"
    ignore: Sequence[str] = ()
    repairs: Counter[str] = field(default_factory=Counter)

    left_out: Counter[str] = field(default_factory=Counter)
    """Fields of chats that are metadata, repeat the chat, or are to be ignored."""

    found: Format = "auto"
    """What has been read so far."""

    unread: Counter[str] = field(default_factory=Counter)
    """Records that were read as text, by the further fields that they may have been meant for."""

    @classmethod
    def for_data(cls, data: Data) -> Self:
        return cls(data.text_field, data.encoding, data.format, data.ignore)

    def afresh(self) -> Self:
        """With the same settings, and nothing counted."""
        return type(self)(self.fields, self.encoding, self.format, self.ignore)

    def documents(self, files: Iterable[Readable]) -> Iterator[Document]:
        for file in files:
            with unpacked(file) as inside:
                if isinstance(inside, list):
                    yield from self.documents(without_paperwork(inside))
                    continue
            if self.has_records(file):
                yield from self.records(file)
            elif any(block.strip() for block in self._blocks(file)):
                self._settle("text", file.name)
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
            record = json.loads(first_line) if first_line.startswith("{") else {}
        except (ValueError, RecursionError):
            return False
        return any(name in record for name in self.fields) or bool(chat_keys(record))

    def records(self, file: Readable) -> Iterator[Record]:
        padded = is_columnar(file)
        for place, record in read_records(file, self.encoding):
            if self._is_chat(record):
                self._settle("chat", place)
                chat = read_chat(self._renamed(record), place, self.ignore, padded, self.left_out)
                if self._has_an_answer(chat):
                    yield Record(self._mended(chat.to_json()), chat.identity)
            elif (text := self._mended(self._text_of(record, place))).strip():
                self._settle("text", place)
                yield Record(text, text)
            else:
                self.repairs["empty_documents_skipped"] += 1

    def warnings(self) -> Iterator[str]:
        for names, count in self.unread.items():
            yield (
                f"Records read as text, without their {names}: {count:,}. Only the first field of data.text_field "
                "that a record has is read. To train on answers, set data.format to chat."
            )

    def _has_an_answer(self, chat: Chat) -> bool:
        """Counts what of it will not be learnt."""
        answers, masked = chat.answers, sum(bool(it.get("masked")) for it in chat.messages)
        if masked:
            self.repairs["answers_marked_not_to_be_learnt"] += masked
        if not answers:
            self.repairs["chats_without_an_answer_skipped"] += 1
        elif trailing := len(chat.messages) - answers[-1] - 1:
            self.repairs["messages_after_the_last_answer_skipped"] += trailing
        return bool(answers)

    def _is_chat(self, record: Any) -> bool:
        """Unless it has a text field of its own. Naming a chat's fields as `text_field` still means the chat."""
        if self.format != "auto":
            return self.format == "chat"
        if not (keys := chat_keys(record)):
            return False
        return set(keys) <= set(self.fields) or all(record.get(name) is None for name in self.fields)

    def _renamed(self, record: object) -> object:
        """Two text fields may name a prompt and its answer. One is set aside if it is the same chat, laid out."""
        if not isinstance(record, dict) or tuple(self.fields) == (keys := chat_keys(record)):
            return record
        if len(self.fields) == 1 and keys and is_laid_out(record, self.fields[0]):
            self.left_out[self.fields[0]] += 1
            return record | {self.fields[0]: None}
        return as_pair(record, *self.fields) if len(self.fields) == 2 and record.keys() >= set(self.fields) else record

    def _settle(self, kind: Format, place: str) -> None:
        if self.format == "chat" != kind:
            raise InputError("plain text holds no chats", place=place, fix=f"write JSON records with {SHAPES}")
        if self.found not in ("auto", kind):
            cause = "this is a chat, after plain text" if kind == "chat" else "this is plain text, after chats"
            raise InputError(cause, place=place, fix="train on one kind at a time; data.format can say which")
        self.found = kind

    def _mended(self, text: str) -> str:
        text, broken = _SURROGATE.subn("\ufffd", text)
        if broken:
            self.repairs["broken_characters_replaced"] += broken
        return text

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
        if name is None and (turns := next((key for key in TURNS[:2] if isinstance(record.get(key), str)), None)):
            cause = f"{turns!r} is a string, and not a list of messages in JSON: {record[turns]!r:.60}"
            raise InputError(cause, place=place, fix="store it as a list; or, for plain text, set data.text_field")
        if name is None:
            raise InputError(
                f"there is no field {' or '.join(map(repr, self.fields))}; "
                f"the fields found are {', '.join(map(repr, list(record)[:30])) or 'none'}",
                place=place,
                fix="set data.text_field to the one that holds the text; for chats, set data.format to chat and "
                f"data.text_field to [PROMPT, ANSWER], or give each record {SHAPES}",
            )
        if self.format == "auto" and is_spoken(record):
            cause = f"the record is one message of a chat, with the role {record['role']!r}"
            fix = "gather each chat's messages in one record, under messages; or set data.format to text"
            raise InputError(cause, place=place, fix=fix)
        if not isinstance(text := record[name], str | None):
            raise InputError(
                f"the field {name!r} holds {repr(text)[:60]}, which is not text",
                place=place,
                fix="store each document as one string, or set data.text_field to a field that does",
            )
        meant = [*self.fields, *(chat_keys(record) if self.format == "auto" else ())]
        if unread := [other for other in dict.fromkeys(meant) if other != name and record.get(other)]:
            self.unread[" and ".join(map(repr, unread))] += 1
        return text or ""
