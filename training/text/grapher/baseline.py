"""The score to beat: looking up what the training split says about the same words."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import product

from stagetune.training.text.grapher.data.examples import Entity, Example, Relation

Phrase = tuple[str, ...]


def _phrase(words: Sequence[str], entity: Entity) -> Phrase:
    return tuple(words[entity.start : entity.end])


class Lookup:
    """Tags the longest phrases that were entities in training, and relates those that were related there."""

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
