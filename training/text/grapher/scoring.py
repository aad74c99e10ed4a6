"""Micro-averaged precision, recall and F1.

An entity needs its span and type. A relation needs both spans, in order, and its type; strictly, the types of both
entities too. Every gold label counts, whether or not the model could reach it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import PairedTest, Statistics
from stagetune.training.text.grapher.data.examples import Entity, Example, Extraction, Relation

TASKS = ("entity", "relation", "strict_relation")

COUNTS_FILE = "{}_counts.npy"
"""Correct, predicted and gold labels of the task that decides promotion, a row for each held-out sentence."""

Phrase = tuple[str, ...]
Labelled = Example | Extraction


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


def labels_of(labelled: Labelled, task: str) -> dict[tuple[Any, ...], Entity | Relation]:
    """Each by what must match, with the type last."""
    if task == "entity":
        return {it: it for it in labelled.entities}
    return {(it.head.span, it.tail.span, it.type) if task == "relation" else it: it for it in labelled.relations}


def count(predicted: Labelled, gold: Labelled, task: str) -> Counts:
    ours, theirs = labels_of(predicted, task).keys(), labels_of(gold, task).keys()
    return Counts(len(ours & theirs), len(ours), len(theirs))


def total(pairs: Iterable[tuple[Labelled, Labelled]], task: str) -> Counts:
    """Over (predicted, gold) pairs."""
    rows = [count(predicted, gold, task) for predicted, gold in pairs]
    return Counts(*(sum(row[column] for row in rows) for column in range(3)))


def by_type(pairs: Iterable[tuple[Labelled, Labelled]], task: str) -> dict[str, Counts]:
    columns: list[Counter[str]] = [Counter(), Counter(), Counter()]
    for predicted, gold in pairs:
        ours, theirs = labels_of(predicted, task).keys(), labels_of(gold, task).keys()
        for column, items in zip(columns, (ours & theirs, ours, theirs), strict=True):
            column.update(item[-1] for item in items)
    return {name: Counts(*(column[name] for column in columns)) for name in sorted(columns[1] | columns[2])}


def metrics(totals: Mapping[str, Counts]) -> dict[str, float]:
    """From each task's counts, on a scale of 0 to 100."""
    measures = ("f1", "precision", "recall")
    return {f"{task}_{measure}": getattr(counts, measure) for task, counts in totals.items() for measure in measures}


def compare_counts(ours: Statistics, theirs: Statistics, task: str = "relation") -> Comparison:
    test = PairedTest(
        f"{task.title()} F1",
        lambda totals: Counts(*totals).f1,
        "sentences with an entity" if task == "entity" else "sentences with a relation",
        fewest=10,
        count=lambda counts: int(np.count_nonzero(counts[:, 2])),
    )
    return test.compare(ours, theirs)


def compare(challenger: Path, incumbent: Path) -> Comparison:
    task = "entity" if (challenger / COUNTS_FILE.format("entity")).is_file() else "relation"
    ours, theirs = (np.load(folder / COUNTS_FILE.format(task)) for folder in (challenger, incumbent))
    return compare_counts(ours, theirs, task)


class Lookup:
    """The baseline: tags the longest phrases that were entities in training, and relates those related there."""

    def __init__(self, training: Iterable[Example]) -> None:
        entities: defaultdict[Phrase, Counter[str]] = defaultdict(Counter)
        relations: defaultdict[tuple[Phrase, Phrase], Counter[str]] = defaultdict(Counter)
        for example in training:
            for entity in example.entities:
                entities[entity.phrase(example.words)][entity.type] += 1
            for head, tail, kind in example.relations:
                relations[head.phrase(example.words), tail.phrase(example.words)][kind] += 1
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
            if (kind := self._relations.get((head.phrase(words), tail.phrase(words))))
        ]
        return Example(words, entities, relations)
