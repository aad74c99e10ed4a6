"""The cache-data stage: reads the user's files, checks them and splits them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.files.records import read_records
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import SplitName
from stagetune.training.text.data_files import Files, Overlap, some
from stagetune.training.text.fingerprints import Fingerprints, Marks, record_marks
from stagetune.training.text.grapher.config import Data, GrapherConfig
from stagetune.training.text.grapher.data.examples import Example, read_examples
from stagetune.training.text.grapher.data.formats import OFFSETS, cuts_a_word, parse
from stagetune.training.text.grapher.data.schema import Schema
from stagetune.training.text.grapher.words import spelled_out
from stagetune.training.text.leaks import Screen
from stagetune.training.text.splits import HELD_OUT, SPLITS, split_of


class Corpus:
    """One pass over the files, by role, which counts what it reads."""

    def __init__(self, files: Files, data: Data) -> None:
        self._files = files
        self._shares = data.split.shares()
        self._encoding = data.encoding
        self._texts: dict[str, list[int]] = {split: [] for split in SPLITS}
        self.formats: Counter[str] = Counter()
        self.lengths: Counter[int] = Counter()
        self.widths: Counter[int] = Counter()
        self.cut_words = 0
        self.repairs = {"empty_sentences": 0, "repeated_labels": 0}
        self.entity_types: dict[str, Counter[str]] = {split: Counter() for split in SPLITS}
        self.relation_types: dict[str, Counter[str]] = {split: Counter() for split in SPLITS}

    def __iter__(self) -> Iterator[tuple[SplitName, Example]]:
        for role in SPLITS:
            for file in self._files.get(role, ()):
                for place, record in read_records(file, self._encoding):
                    name, examples = parse(record, place)
                    self.cut_words += name == OFFSETS and cuts_a_word(record["text"], examples[0])
                    self.formats[name] += 1
                    # A document's sentences share names, so they go to the same split.
                    text = " ".join(word for example in examples for word in example.words)
                    split = split_of(text, self._shares) if role == "train" else role
                    self.repairs["empty_sentences"] += sum(not example.words for example in examples)
                    yield from ((split, self._counted(split, example)) for example in examples if example.words)

    def _counted(self, split: str, given: Example) -> Example:
        entities, relations = sorted(set(given.entities)), sorted(set(given.relations))
        self.repairs["repeated_labels"] += len(given.entities) + len(given.relations) - len(entities) - len(relations)
        self._texts[split].append(hash(tuple(given.words)))
        self.lengths[len(given.words)] += 1
        self.widths.update(entity.end - entity.start for entity in entities)
        self.entity_types[split].update(entity.type for entity in entities)
        self.relation_types[split].update(relation.type for relation in relations)
        return Example(given.words, entities, relations)

    def size(self, split: str) -> int:
        return len(self._texts[split])

    def facts(self) -> dict[str, Any]:
        splits = {
            split: {
                "sentences": self.size(split),
                "entities": dict(sorted(self.entity_types[split].items())),
                "relations": dict(sorted(self.relation_types[split].items())),
            }
            for split in SPLITS
        }
        return {"formats": dict(self.formats), "splits": splits, "repairs": self.repairs}

    def problems(self) -> Iterator[InputError]:
        """Why no model can be trained."""
        if not self.size("train"):
            yield InputError("no sentences are left to train on", place="data.path", fix="add data, or hold out less")
        elif not self.entity_types["train"]:
            yield InputError(
                f"none of the {self.size('train')} training sentences has an entity",
                place="data.path",
                fix="list each record's entities under the key entities",
            )
        elif not self.size("validation"):
            yield InputError(
                f"the validation split is empty, beside {self.size('train')} training sentences",
                place="data.split.validation",
                fix="raise its share, or name a file that has sentences",
            )

    def warnings(self) -> Iterator[str]:
        if self._shares.get("test") == 0:
            yield "There is no test split. Scores come from the validation split, which also chose the thresholds."
        elif not self.size("test"):
            yield "No sentence fell into the test split."
        if self.entity_types["train"] and not self.relation_types["train"]:
            yield "No training sentence has anything under the key relations, so the model learns entities alone."
        if self.cut_words:
            yield (
                f"Records with an entity that begins or ends inside a word: {self.cut_words:,}. `predict` finds only "
                "whole words. Check that offsets count characters from 0, and that ends are exclusive."
            )
        overlap = Overlap(self._files, "sentences")
        for split in reversed(SPLITS):
            for text in self._texts[split]:
                overlap.add(split, text)
        yield from overlap.warnings()
        for split in HELD_OUT:
            if self.size(split) and self.relation_types["train"] and not self.relation_types[split]:
                yield f"The {split} split has no relations, so its relation scores say nothing."
            for types in (self.entity_types, self.relation_types):
                if unseen := sorted(types[split].keys() - types["train"].keys()):
                    yield f"Types in the {split} split but not in training count as misses: {some(unseen)}."
        for types in (self.entity_types, self.relation_types):
            readings = defaultdict(list)
            for name in sorted(types["train"]):
                readings[tuple(spelled_out(name))].append(name)
            if alike := [" and ".join(names) for names in readings.values() if len(names) > 1]:
                yield f"These types read the same to the model; merge or rename them: {some(alike)}."


def example_marks(example: Example) -> Marks:
    return record_marks(" ".join(example.words))


def marks(folder: Path, split: SplitName) -> Iterator[Marks]:
    return map(example_marks, read_examples(folder, split))


def unseen_validation(job: Job[GrapherConfig]) -> Iterator[Example]:
    corpus = job.inputs["cache-data"]
    return Screen(job, corpus, "validation", example_marks).for_choosing(lambda: read_examples(corpus, "validation"))


def cache_data(job: Job[GrapherConfig]) -> None:
    corpus = Corpus(job.files, job.config.data)
    with ExitStack() as stack:
        outputs = {split: stack.enter_context((job.output / f"{split}.jsonl").open("wb")) for split in SPLITS}
        for split, example in corpus:
            outputs[split].write(example.to_line().encode())
    for problem in corpus.problems():
        raise problem
    for warning in corpus.warnings():
        job.warn(warning)
    schema = Schema.of(read_examples(job.output, "train"))
    schema.write(job.output)
    Fingerprints.of(job.output, marks).write(job.output)
    job.note(
        summary=f"{' / '.join(f'{corpus.size(split):,}' for split in SPLITS)} sentences, "
        f"{len(schema.entity_types)} entity and {len(schema.relation_types)} relation types",
        **corpus.facts(),
    )
