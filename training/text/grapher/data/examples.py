"""The one form that labelled text takes inside the recipe. Spans count words, and their ends are exclusive."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

Span = tuple[int, int]


class Entity(NamedTuple):
    start: int
    end: int
    type: str

    @property
    def span(self) -> Span:
        return self.start, self.end

    def phrase(self, words: Sequence[str]) -> tuple[str, ...]:
        return tuple(words[self.start : self.end])


class Relation(NamedTuple):
    head: Entity
    tail: Entity
    type: str


@dataclass(frozen=True)
class Example:
    words: Sequence[str]
    entities: Sequence[Entity]
    relations: Sequence[Relation]

    def to_line(self) -> str:
        """A record in SpERT's format, so that the recipe can read what it writes."""
        index = {entity: position for position, entity in enumerate(self.entities)}
        record = {
            "tokens": self.words,
            "entities": [entity._asdict() for entity in self.entities],
            "relations": [
                {"head": index[head], "tail": index[tail], "type": kind} for head, tail, kind in self.relations
            ],
        }
        return json.dumps(record, ensure_ascii=False) + "\n"

    @classmethod
    def from_line(cls, line: str | bytes) -> Self:
        record = json.loads(line)
        entities = [Entity(**entity) for entity in record["entities"]]
        relations = [Relation(entities[it["head"]], entities[it["tail"]], it["type"]) for it in record["relations"]]
        return cls(record["tokens"], entities, relations)

    def within(self, length: int, width: int) -> "Example":
        """The first `length` words, with the labels that a model limited to spans of `width` words can find there."""
        entities = [entity for entity in self.entities if entity.end <= length and entity.end - entity.start <= width]
        kept = set(entities)
        return Example(self.words[:length], entities, [it for it in self.relations if {it.head, it.tail} <= kept])


@dataclass(frozen=True)
class Extraction:
    """What a model found: each with its score, in the order of the text."""

    entities: dict[Entity, float]
    relations: dict[Relation, float]


def read_examples(folder: Path, name: str) -> Iterator[Example]:
    with (folder / f"{name}.jsonl").open("rb") as lines:
        yield from map(Example.from_line, lines)
