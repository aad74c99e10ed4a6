"""What `stagetune.load` returns for a grapher model."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, overload

from stagetune.training.base.errors import InputError
from stagetune.training.engine.world import World, resolve_device
from stagetune.training.text.grapher.data.examples import Entity, Extraction, Span
from stagetune.training.text.grapher.extraction.decode import Thresholds, decode
from stagetune.training.text.grapher.extraction.reader import Reader
from stagetune.training.text.grapher.model.folder import SavedModel
from stagetune.training.text.grapher.tokenizer import Text
from stagetune.training.text.grapher.words import find_words, sentence_ends

Result = dict[str, Any]
Names = str | Sequence[str] | None


def _names(given: Names, trained: Sequence[str], option: str) -> list[str]:
    if given is None:
        return list(trained)
    spelling = {name.casefold(): name for name in trained}
    typed = [name.strip() for name in (given.split(",") if isinstance(given, str) else given) if name.strip()]
    if not typed:
        example = f", such as {trained[0]}" if trained else ""
        raise InputError("no type is named", place=option, fix=f"name at least one{example}, or leave it out")
    return list(dict.fromkeys(name if name in trained else spelling.get(name.casefold(), name) for name in typed))


class Extractor:
    def __init__(self, folder: Path, device: str = "auto") -> None:
        self._world = World(resolve_device(device))
        self._model = SavedModel.read(folder)
        self._model.network.to(self._world.device).eval()
        self._thresholds = Thresholds.read(folder)
        self._abbreviations = frozenset(self._model.schema.abbreviations)
        self.entity_types = self._model.schema.entity_types
        self.relation_types = self._model.schema.relation_types

    @overload
    def predict(self, texts: str, *, entity_types: Names = None, relation_types: Names = None) -> Result: ...  # type: ignore[overload-overlap]

    @overload
    def predict(
        self, texts: Iterable[str | Sequence[str]], *, entity_types: Names = None, relation_types: Names = None
    ) -> list[Result]: ...

    def predict(
        self, texts: str | Iterable[str | Sequence[str]], *, entity_types: Names = None, relation_types: Names = None
    ) -> Result | list[Result]:
        """The entities and relations of a text, or of each of several. Among several, a list is one text's words.

        Offsets count characters, and ends are exclusive. A relation's head and tail index its result's entities.
        """
        if isinstance(texts, str):
            return self.predict([texts], entity_types=entity_types, relation_types=relation_types)[0]
        wanted = self._wanted(entity_types, relation_types)
        # Trained types are picked from the usual answer, which is the one that the thresholds were tuned on.
        trained = (self.entity_types, self.relation_types)
        asked = [known if set(names) <= set(known) else names for names, known in zip(wanted, trained, strict=True)]
        reader = Reader(self._model, asked[0], asked[1], self._world)
        documents = [self._words(text) for text in texts]
        passages = [
            list(self._passages([text[start:end] for start, end in words], reader)) for text, words in documents
        ]
        found = iter(reader.read([passage for document in passages for _, passage in document]))
        results = []
        for (text, words), document in zip(documents, passages, strict=True):
            result: Result = {"text": text, "entities": [], "relations": []}
            for first, passage in document:
                extraction = decode(next(found), self._thresholds, self._model.schema)
                _append(result, extraction, words[first : first + len(passage.firsts)], *wanted)
            results.append(result)
        return results

    def untrained(self, entity_types: Names = None, relation_types: Names = None) -> list[str]:
        """Those of these types that the model has not learnt."""
        entities, relations = self._wanted(entity_types, relation_types)
        return sorted({*entities} - {*self.entity_types} | {*relations} - {*self.relation_types})

    def _wanted(self, entity_types: Names, relation_types: Names) -> tuple[list[str], list[str]]:
        if relation_types is not None and not self.relation_types:
            raise InputError("this model learnt entities alone", place="relation_types", fix="leave the option out")
        entities = _names(entity_types, self.entity_types, "entity_types")
        return entities, _names(relation_types, self.relation_types, "relation_types")

    def _words(self, given: str | Sequence[str]) -> tuple[str, list[Span]]:
        if isinstance(given, str):
            text = given.encode(errors="replace").decode()
            return text, find_words(text, self._abbreviations)
        if not isinstance(given, Sequence) or not all(isinstance(word, str) for word in given):
            raise InputError(f"{given!r:.60} is not text", fix="give each text as a string, or as a list of its words")
        starts = accumulate((len(word) + 1 for word in given), initial=0)
        return " ".join(given).encode(errors="replace").decode(), [(start, end - 1) for start, end in pairwise(starts)]

    def _passages(self, words: Sequence[str], reader: Reader) -> Iterator[tuple[int, Text]]:
        """All the words, in pieces like those the model learnt from, each with the index of its first word."""
        cuts = [0]
        for start, end in pairwise([0, *sentence_ends(words)]):
            if start > cuts[-1] and not self._reads_together(words[cuts[-1] : end], reader):
                cuts.append(start)
        for start, end in pairwise([*cuts, len(words)]):
            while start < end:
                passage = reader.text(words[start : min(end, start + self._model.max_length)])
                yield start, passage
                start += len(passage.firsts)

    def _reads_together(self, words: Sequence[str], reader: Reader) -> bool:
        return len(words) <= self._model.schema.passage_words and len(reader.text(words).firsts) == len(words)


def _append(
    result: Result,
    extraction: Extraction,
    words: Sequence[Span],
    entity_types: Collection[str],
    relation_types: Collection[str],
) -> None:
    index: dict[Entity, int] = {}
    for entity, score in extraction.entities.items():
        if entity.type in entity_types:
            start, end = words[entity.start][0], words[entity.end - 1][1]
            index[entity] = len(result["entities"])
            found = {"text": result["text"][start:end], "type": entity.type, "start": start, "end": end}
            result["entities"].append(found | {"score": round(score, 4)})
    for (head, tail, kind), score in extraction.relations.items():
        if kind in relation_types and head in index and tail in index:
            found = {"head": index[head], "tail": index[tail], "type": kind}
            result["relations"].append(found | {"score": round(score, 4)})
