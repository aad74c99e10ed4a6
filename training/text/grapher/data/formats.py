"""Records in GraphER's, GLiNER's, SpERT's and DyGIE's formats, and text with character offsets.

Their span ends differ, so a record is read only when both its keys and the shape of its labels name one format.
"""

import json
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.text.grapher.data.examples import Entity, Example, Relation
from stagetune.training.text.grapher.words import find_words

OFFSETS = "character offsets"
_FORMATS = {"tokenized_text": "GraphER", "tokens": "SpERT", "sentences": "DyGIE"}
_OFFSET_KEYS = {"label": "type", "start_offset": "start", "end_offset": "end"}
_LAYOUTS = {
    "GraphER": "GraphER records have tokenized_text, entities [start, end, type] with inclusive ends, "
    "and relations [head, tail, type] that index entities from 0",
    "GLiNER": "GLiNER records have tokenized_text and ner [start, end, type] with inclusive ends",
    OFFSETS: "Records with text have entities {start, end, type} or [start, end, type] that count characters from 0, "
    "with exclusive ends, and may have relations {head, tail, type} that index entities from 0",
    "SpERT": "SpERT records have tokens, entities {start, end, type} with exclusive ends, "
    "and relations {head, tail, type} that index entities from 0",
    "DyGIE": "DyGIE documents have sentences and, for each, a list in ner of [start, end, type] and one in relations "
    "of [start, end, start, end, type]; ends are inclusive and count words from the start of the document",
}


class _Fault(Exception):
    """What is wrong with a record. `parse` adds where it is and how its format should look."""


def parse(record: object, place: str) -> tuple[str, list[Example]]:
    """The name of the record's format, and its sentences."""
    keys = [key for key in _FORMATS if isinstance(record, Mapping) and record.get(key) is not None]
    if isinstance(record, Mapping) and isinstance(record.get("text"), str) and not _has_words(record, keys):
        keys = ["text"]
    if not isinstance(record, Mapping) or not keys:
        raise InputError(
            f"{_shown(record)} is in none of the known formats",
            place=place,
            fix="give each record its text under text, or its words under tokenized_text (GraphER, GLiNER), "
            "tokens (SpERT) or sentences (DyGIE)",
        )
    if len(keys) > 1:
        raise InputError(
            f"the record has both {keys[0]} and {keys[1]}, so it is unclear whether its span ends are inclusive",
            place=place,
            fix=f"keep one. {_LAYOUTS[_FORMATS[keys[0]]]}. {_LAYOUTS[_FORMATS[keys[1]]]}",
        )
    name = _FORMATS.get(keys[0], OFFSETS)
    if name == "GraphER" and record.get("ner") is not None and not record.get("entities"):
        name, record = "GLiNER", {**record, "entities": record["ner"]}
    try:
        if name == OFFSETS:
            return name, [_by_characters(record)]
        return name, _document(record) if name == "DyGIE" else [_sentence(record, keys[0])]
    except _Fault as fault:
        known_as = next((f" ({key} {record[key]})" for key in ("doc_key", "orig_id", "id") if key in record), "")
        raise InputError(str(fault), place=place + known_as, fix=f"correct the record. {_LAYOUTS[name]}") from None


def _has_words(record: Mapping[str, Any], keys: Sequence[str]) -> bool:
    """Prodigy's tokens are objects, beside offsets that count characters."""
    return any(
        not isinstance(record[key], list) or not any(isinstance(it, Mapping) for it in record[key]) for key in keys
    )


def _sentence(record: Mapping[str, Any], key: str) -> Example:
    words = _words(record[key], key)
    is_spert = key == "tokens"
    entities = []
    for item in _list(record.get("entities"), "entities"):
        start, end, kind = _named(item, "start", "end", "type") if is_spert else _listed(item, 3)
        entities.append(_entity(item, _index(start, item), _index(end, item) + (not is_spert), kind, range(len(words))))
    return Example(words, entities, _relations(record, entities, named=is_spert))


def _relations(record: Mapping[str, Any], entities: Sequence[Entity], named: bool) -> list[Relation]:
    relations = []
    for item in _list(record.get("relations") or [], "relations"):
        *ends, kind = _named(item, "head", "tail", "type") if named else _listed(item, 3)
        head, tail = (_index(end, item) for end in ends)
        for index in (head, tail):
            if not 0 <= index < len(entities):
                raise _Fault(
                    f"relation {_shown(item)} points to entity {index}, and there are {len(entities)} entities"
                )
        relations.append(Relation(entities[head], entities[tail], _type(kind, item)))
    return relations


def _by_characters(record: Mapping[str, Any]) -> Example:
    """Words are cut as `predict` cuts them, and also wherever an entity begins or ends."""
    text, labels = _encodable(record["text"]), []
    keys = [key for key in ("entities", "spans", "label", "labels") if record.get(key) is not None] or ["entities"]
    key = next((key for key in keys if _holds_spans(record.get(key))), keys[0])
    for item in _list(record.get(key), key):
        fields = {_OFFSET_KEYS.get(name, name): it for name, it in item.items()} if isinstance(item, Mapping) else {}
        first, last, kind = _named(fields, "start", "end", "type") if fields else _listed(item, 3)
        start, end = _index(first, item), _index(last, item)
        if start < 0 or end > len(text):
            raise _Fault(f"entity {_shown(item)} is out of range: the text has {len(text)} characters")
        if isinstance(quoted := fields.get("text"), str) and _encodable(quoted).strip() != text[start:end].strip():
            raise _Fault(f"the offsets of entity {_shown(item)} point to {_shown(text[start:end])}")
        labels.append((item, start, end, kind))
    cuts = {edge for _, *edges, _ in labels for edge in edges}
    words = [
        piece
        for start, end in find_words(text)
        for piece in pairwise([start, *(at for at in range(start + 1, end) if at in cuts), end])
    ]
    starts = [start for start, _ in words]
    entities = [
        _entity(item, bisect_left(starts, start), bisect_left(starts, end), kind, range(len(words)))
        for item, start, end, kind in labels
    ]
    named = any(isinstance(item, Mapping) for item in _list(record.get("relations") or [], "relations"))
    return Example([text[start:end] for start, end in words], entities, _relations(record, entities, named))


def _holds_spans(value: object) -> bool:
    """Not an empty list, nor the labels of a whole text."""
    return isinstance(value, list) and any(isinstance(item, list | Mapping) for item in value)


def cuts_a_word(text: str, example: Example) -> bool:
    return len(example.words) > len(find_words(text))


def _document(record: Mapping[str, Any]) -> list[Example]:
    sentences = _list(record["sentences"], "sentences")
    mentions = _list(record.get("ner"), "ner")
    links = _list(record.get("relations") or [[]] * len(sentences), "relations")
    if not len(sentences) == len(mentions) == len(links):
        raise _Fault(f"{len(sentences)} sentences have {len(mentions)} lists in ner and {len(links)} in relations")
    examples, offset = [], 0
    for sentence, its_mentions, its_links in zip(sentences, mentions, links, strict=True):
        words = _words(sentence, "a sentence")
        extent = range(offset, offset + len(words))
        entities = []
        for item in _list(its_mentions, "an item of ner"):
            start, end, kind = _listed(item, 3)
            entities.append(_entity(item, _index(start, item), _index(end, item) + 1, kind, extent))
        by_ends = {(entity.start + offset, entity.end + offset - 1): entity for entity in reversed(entities)}
        relations = []
        for item in _list(its_links, "an item of relations"):
            *ends, kind = _listed(item, 5)
            head, tail = ((_index(ends[at], item), _index(ends[at + 1], item)) for at in (0, 2))
            for span in (head, tail):
                if span not in by_ends:
                    raise _Fault(f"relation {_shown(item)} points to {list(span)}, which is no entity of its sentence")
            relations.append(Relation(by_ends[head], by_ends[tail], _type(kind, item)))
        examples.append(Example(words, entities, relations))
        offset = extent.stop
    return examples


def _entity(item: object, start: int, end: int, kind: object, extent: range) -> Entity:
    if end <= start:
        raise _Fault(f"entity {_shown(item)} covers no words")
    if start < extent.start or end > extent.stop:
        raise _Fault(
            f"entity {_shown(item)} is out of range: its sentence has {len(extent)} words, from {extent.start}"
        )
    return Entity(start - extent.start, end - extent.start, _type(kind, item))


def _words(value: object, name: str) -> Sequence[str]:
    words = _list(value, name)
    for word in words:
        if not isinstance(word, str):
            raise _Fault(f"{name} holds {_shown(word)}, which is not a word in quotes")
    return [_encodable(word) for word in words]


def _encodable(text: str) -> str:
    """JSON can spell half a surrogate pair, which is not text."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _list(value: object, name: str) -> Sequence[Any]:
    if not isinstance(value, list):
        raise _Fault(f"{name} is missing" if value is None else f"{name} is {_shown(value)}, which is not a list")
    return value


def _listed(item: object, count: int) -> Sequence[Any]:
    if not isinstance(item, list) or len(item) != count:
        raise _Fault(f"{_shown(item)} is not a list of {count} values")
    return item


def _named(item: object, *keys: str) -> Sequence[Any]:
    if isinstance(item, list):
        raise _Fault(
            f"{_shown(item)} is a list, as in GraphER's format, but the words are under tokens, as in SpERT's, "
            "so it is unclear whether span ends are inclusive"
        )
    if not isinstance(item, Mapping) or any(key not in item for key in keys):
        raise _Fault(f"{_shown(item)} does not have the keys {', '.join(keys)}")
    return [item[key] for key in keys]


def _index(value: object, item: object) -> int:
    if isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1 != 0:
        raise _Fault(f"{_shown(item)} has {_shown(value)} where a whole number belongs")
    return int(value)


def _type(value: object, item: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _Fault(f"{_shown(item)} has {_shown(value)} where the name of a type belongs")
    return _encodable(value.strip())


def _shown(value: object) -> str:
    text = _encodable(json.dumps(value, ensure_ascii=False, default=str))
    return text if len(text) <= 80 else f"{text[:77]}..."
