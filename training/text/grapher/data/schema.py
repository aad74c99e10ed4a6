"""What the training split says about the task. It travels with the model, which decodes by it."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from stagetune.training.text.grapher.data.examples import Example
from stagetune.training.text.grapher.words import is_abbreviation, sentence_ends

SCHEMA_FILE = "schema.json"
_HABIT = 0.01  # a pattern in fewer of the examples than this is taken for slips in the labels
_ABBREVIATIONS = 500


class Schema(BaseModel):
    entity_types: list[str]
    relation_types: list[str]

    overlapping: bool = False
    """Whether entities may share words."""

    several_entity_types: bool = False
    several_relation_types: bool = False
    """Whether one span, or one pair, may have more than one type."""

    passage_words: int = 0
    """How many words of raw text are read together. 0 for a model that learnt from single sentences."""

    abbreviations: list[str] = []

    @property
    def tasks(self) -> tuple[str, ...]:
        """What there is to learn. The last decides promotion."""
        return ("entity", "relation") if self.relation_types else ("entity",)

    @classmethod
    def of(cls, examples: Iterable[Example]) -> Self:
        entity_types: set[str] = set()
        relation_types: set[str] = set()
        abbreviations: Counter[str] = Counter()
        seen: Counter[str] = Counter()
        longest = 0
        for example in examples:
            entity_types.update(entity.type for entity in example.entities)
            relation_types.update(relation.type for relation in example.relations)
            abbreviations.update(filter(is_abbreviation, example.words[:-1]))  # the last stop ends the sentence
            longest = max(longest, len(example.words))
            spans = sorted({entity.span for entity in example.entities})
            links = {(head.span, tail.span, kind) for head, tail, kind in example.relations}
            seen["examples"] += 1
            seen["overlapping"] += any(left[1] > right[0] for left, right in pairwise(spans))
            seen["several entity types"] += len(spans) < len(example.entities)
            seen["several relation types"] += len({link[:2] for link in links}) < len(links)
            seen["passages"] += len(list(sentence_ends(example.words))) > 1
        usual = _HABIT * seen["examples"]
        return cls(
            entity_types=sorted(entity_types),
            relation_types=sorted(relation_types),
            overlapping=seen["overlapping"] > usual,
            several_entity_types=seen["several entity types"] > usual,
            several_relation_types=seen["several relation types"] > usual,
            passage_words=longest if 2 * seen["passages"] > seen["examples"] else 0,
            abbreviations=sorted(word for word, _ in abbreviations.most_common(_ABBREVIATIONS)),
        )

    def write(self, folder: Path) -> None:
        (folder / SCHEMA_FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / SCHEMA_FILE).read_bytes())
