"""Micro-averaged precision, recall and F1.

An entity needs its span and type. A relation needs both spans, in order, and its type; strictly, the types of both
entities too. Every gold label counts, whether or not the model could reach it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import PairedTest
from stagetune.training.text.grapher.data.examples import Entity, Example, Relation

TASKS = ("entity", "relation", "strict_relation")

COUNTS_FILE = "relation_counts.npy"
"""Correct, predicted and gold relations, a row for each held-out sentence."""

ENTITY_COUNTS_FILE = "entity_counts.npy"
"""In its place, for data without relations."""
Phrase = tuple[str, ...]


class Labelled(Protocol):
    @property
    def entities(self) -> Collection[Entity]: ...

    @property
    def relations(self) -> Collection[Relation]: ...


class Counts(NamedTuple):
    correct: float
    predicted: float
    gold: float

    @property
    def precision(self) -> float:
        return 100 * self.correct / self.predicted if self.predicted else 0.0

    @property
    def recall(self) -> float:
        return 100 * self.correct / self.gold if self.gold else 0.0

    @property
    def f1(self) -> float:
        return 200 * self.correct / (self.predicted + self.gold) if self.correct else 0.0


def _items(labelled: Labelled, task: str) -> set[tuple[Any, ...]]:
    """What must match, with the type last."""
    if task == "relation":
        return {(head.span, tail.span, kind) for head, tail, kind in labelled.relations}
    return set(labelled.entities) if task == "entity" else set(labelled.relations)


def count(predicted: Labelled, gold: Labelled, task: str) -> Counts:
    ours, theirs = _items(predicted, task), _items(gold, task)
    return Counts(len(ours & theirs), len(ours), len(theirs))


def total(pairs: Iterable[tuple[Labelled, Labelled]], task: str) -> Counts:
    """Over (predicted, gold) pairs."""
    rows = [count(predicted, gold, task) for predicted, gold in pairs]
    return Counts(*(sum(row[column] for row in rows) for column in range(3)))


def by_type(pairs: Iterable[tuple[Labelled, Labelled]], task: str) -> dict[str, Counts]:
    columns: list[Counter[str]] = [Counter(), Counter(), Counter()]
    for predicted, gold in pairs:
        ours, theirs = _items(predicted, task), _items(gold, task)
        for column, items in zip(columns, (ours & theirs, ours, theirs), strict=True):
            column.update(item[-1] for item in items)
    return {name: Counts(*(column[name] for column in columns)) for name in sorted(columns[1] | columns[2])}


def metrics(totals: Mapping[str, Counts]) -> dict[str, float]:
    """From each task's counts, on a scale of 0 to 100."""
    measures = ("f1", "precision", "recall")
    return {f"{task}_{measure}": getattr(counts, measure) for task, counts in totals.items() for measure in measures}


_RELATIONS = PairedTest(
    "Relation F1",
    lambda totals: Counts(*totals).f1,
    "sentences with a relation",
    fewest=10,
    count=lambda counts: int(np.count_nonzero(counts[:, 2])),
)
compare_counts = _RELATIONS.compare
compare_entity_counts = replace(_RELATIONS, label="Entity F1", unit="sentences with an entity").compare


def compare(challenger: Path, incumbent: Path) -> Comparison:
    if (challenger / ENTITY_COUNTS_FILE).is_file():
        return compare_entity_counts(np.load(challenger / ENTITY_COUNTS_FILE), np.load(incumbent / ENTITY_COUNTS_FILE))
    return compare_counts(np.load(challenger / COUNTS_FILE), np.load(incumbent / COUNTS_FILE))


def _phrase(words: Sequence[str], entity: Entity) -> Phrase:
    return tuple(words[entity.start : entity.end])


class Lookup:
    """The baseline: tags the longest phrases that were entities in training, and relates those related there."""

    def __init__(self, training: Iterable[Example]) -> None:
        entities: defaultdict[Phrase, Counter[str]] = defaultdict(Counter)
        relations: defaultdict[tuple[Phrase, Phrase], Counter[str]] = defaultdict(Counter)
        for example in training:
            for entity in example.entities:
                entities[_phrase(example.words, entity)][entity.type] += 1
            for head, tail, kind in example.relations:
                relations[_phrase(example.words, head), _phrase(example.words, tail)][kind] += 1
        self._entities = {phrase: types.most_common(1)[0][0] for phrase, types in entities.items()}
        self._relations = {pair: types.most_common(1)[0][0] for pair, types in relations.items()}
        self._widths = sorted({len(phrase) for phrase in entities}, reverse=True)

    def label(self, words: Sequence[str]) -> Example:
        entities, start = [], 0
        while start < len(words):
            phrases = (tuple(words[start : start + width]) for width in self._widths)
            if known := next((phrase for phrase in phrases if phrase in self._entities), ()):
                entities.append(Entity(start, start + len(known), self._entities[known]))
            start += len(known) or 1
        relations = [
            Relation(head, tail, kind)
            for head, tail in product(entities, repeat=2)
            if (kind := self._relations.get((_phrase(words, head), _phrase(words, tail))))
        ]
        return Example(words, entities, relations)
