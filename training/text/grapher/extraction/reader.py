"""Runs a model over sentences."""

from collections.abc import Sequence
from typing import Any

import torch

from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Job
from stagetune.training.text.grapher.extraction.decode import Candidates
from stagetune.training.text.grapher.model.folder import SavedModel
from stagetune.training.text.grapher.model.inputs import make_inputs
from stagetune.training.text.grapher.tokenizer import Text
from stagetune.training.text.lengths import batches_by_length, in_order

_BATCH_TOKENS = 1024  # fixed, since another batch size would change a score's last digits


def _groups(names: Sequence[str], most: int) -> list[Sequence[str]]:
    count = max(1, -(-len(names) // most))
    return [names[index::count] for index in range(count)]


class Reader:
    """Asks about a fixed set of types, in several prompts if one cannot hold them all."""

    def __init__(
        self, model: SavedModel, entity_types: Sequence[str], relation_types: Sequence[str], world: World
    ) -> None:
        self._model = model
        self._world = world
        self._room = model.vocabulary.room(entity_types, relation_types, model.max_types)
        entities, relations = _groups(entity_types, model.max_types), _groups(relation_types, model.max_types)
        self.questions = [
            (entities[index % len(entities)], relations[index % len(relations)])
            for index in range(max(len(entities), len(relations)))
        ]

    def text(self, words: Sequence[str]) -> Text:
        """As many of the words as the model reads at once."""
        return self._model.vocabulary.text(words[: self._model.max_length], self._room)

    @torch.no_grad()
    def read_batch(self, texts: Sequence[Text]) -> list[Candidates]:
        vocabulary = self._model.vocabulary
        found = [Candidates() for _ in texts]
        for question in self.questions:
            inputs = make_inputs(
                [vocabulary.prompt(*question)] * len(texts), texts, vocabulary.closing, self._world.device
            )
            with self._world.autocast():
                graph = self._model.network(inputs)
            for row, candidates in enumerate(found):
                candidates.add(graph, row, *question)
        return found

    def read(self, texts: Sequence[Text]) -> list[Candidates]:
        batches = self._batches(texts)
        return in_order(batches, [self.read_batch([texts[index] for index in batch]) for batch in batches])

    def read_shared(self, texts: Sequence[Text], job: Job[Any]) -> list[Candidates]:
        """In a stage: every rank takes some of the batches and returns all the results."""

        def fields(batch: list[int]) -> list[dict[str, Any]]:
            return list(map(vars, self.read_batch([texts[index] for index in batch])))

        batches = job.fitted(self._batches(texts))
        results = self._world.map(fields, batches, job.progress)
        return in_order(batches, [[Candidates(**it) for it in result] for result in results])

    def _batches(self, texts: Sequence[Text]) -> list[list[int]]:
        prompt = self._model.vocabulary.positions - self._room
        return batches_by_length([prompt + len(text.tokens) for text in texts], _BATCH_TOKENS)
