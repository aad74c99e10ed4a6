"""What people read: `inspect`, the config that `init` writes, and the recipe's part of the report."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from stagetune.training.pipeline.recipe import Findings, Finished, Inspection
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.sources.source import SourceFile
from stagetune.training.pipeline.stage import VALIDATE
from stagetune.training.report.panel import Panel, Table
from stagetune.training.text.grapher.config import REFERENCE_ENCODER, SMALL_ENCODER, Data, GrapherConfig
from stagetune.training.text.grapher.data.corpus import SPLITS, Corpus
from stagetune.training.text.grapher.data.examples import Entity, Example, Relation, read_examples
from stagetune.training.text.splits import held_out_by_name

Files = Mapping[str, Sequence[SourceFile]]
_MOST_TYPES = 30
_SAMPLES = 8
_COVERED = 0.999  # the share of entities, or of sentences, that a suggested limit leaves whole


def _phrase(example: Example, entity: Entity) -> str:
    return " ".join(example.words[entity.start : entity.end])


def _listed(example: Example, labels: Iterable[Entity | Relation]) -> list[str]:
    return [
        f"{_phrase(example, label)} ({label.type})"
        if isinstance(label, Entity)
        else f"{_phrase(example, label.head)} → {label.type} → {_phrase(example, label.tail)}"
        for label in labels
    ]


def _shortened(example: Example, most: int = 60) -> str:
    return " ".join(example.words[:most]) + (" …" if len(example.words) > most else "")


def _cut_note(count: int) -> str:
    return f"The {_MOST_TYPES} most frequent of {count} types." if count > _MOST_TYPES else ""


class _Survey:
    def __init__(self, files: Files, data: Data) -> None:
        self.corpus = Corpus(files, data)
        self.lengths: Counter[int] = Counter()
        self.widths: Counter[int] = Counter()
        self.first: Example | None = None
        for _, example in self.corpus:
            self.lengths[len(example.words)] += 1
            self.widths.update(entity.end - entity.start for entity in example.entities)
            if self.first is None or (example.relations and not self.first.relations):
                self.first = example


def _over(sizes: Counter[int], limit: int) -> int:
    return sum(count for size, count in sizes.items() if size > limit)


def _covering(sizes: Counter[int], at_least: int) -> int:
    return max(at_least, min(size for size in sizes if _over(sizes, size) <= (1 - _COVERED) * sizes.total()))


def inspect(files: Files, data: Data) -> Inspection:
    survey = _Survey(files, data)
    corpus, first = survey.corpus, survey.first or Example([], [], [])
    sample = {
        "text": _shortened(first),
        "entities": _listed(first, first.entities),
        "relations": _listed(first, first.relations),
    }
    document: dict[str, Any] = {
        "sentences": survey.lengths.total(),
        "entities": survey.widths.total(),
        "relations": sum(types.total() for types in corpus.relation_types.values()),
        **corpus.facts(),
        "longest_sentence": max(survey.lengths, default=0),
        "widest_entity": max(survey.widths, default=0),
        "sentences_over_max_length": _over(survey.lengths, data.max_length),
        "entities_over_max_width": _over(survey.widths, data.max_width),
        "sample": sample,
        "warnings": [*(f"Cannot be trained on: {problem.cause}." for problem in corpus.problems()), *corpus.warnings()],
    }
    counted = (corpus.entity_types, corpus.relation_types)
    rows = [[split, f"{corpus.size(split):,}", *(f"{types[split].total():,}" for types in counted)] for split in SPLITS]
    lines = [
        f"Format: {', '.join(corpus.formats) or 'none'}.",
        f"The longest sentence has {document['longest_sentence']} words; "
        f"over data.max_length ({data.max_length}): {document['sentences_over_max_length']:,}.",
        f"The widest entity has {document['widest_entity']} words; "
        f"over data.max_width ({data.max_width}): {document['entities_over_max_width']:,}.",
        *(f"Dropped {name.replace('_', ' ')}: {count:,}." for name, count in corpus.repairs.items() if count),
        *document["warnings"],
    ]
    panels = [Panel("Splits", "\n".join(lines), Table(["Split", "Sentences", "Entities", "Relations"], rows))]
    for title, types in zip(("Entity types", "Relation types"), counted, strict=True):
        overall: Counter[str] = sum(types.values(), Counter())
        rows = [
            [name, *(f"{types[split][name]:,}" for split in SPLITS)] for name, _ in overall.most_common(_MOST_TYPES)
        ]
        panels.append(Panel(title, _cut_note(len(overall)), Table(["Type", *map(str.title, SPLITS)], rows)))
    labels = [[label] for label in (*sample["entities"], *sample["relations"])]
    panels.append(Panel("One sentence, as read", _shortened(first), Table(["Label"], labels)))
    return Inspection(document, panels)


def suggest(files: Files, data: Data, path: str) -> str:
    survey = _Survey(files, data)
    for problem in survey.corpus.problems():
        if problem.place == "data.path":  # the split is about to be replaced
            raise problem
    sentences = survey.lengths.total()
    split = dict.fromkeys(("validation", "test"), str(min(0.1, max(0.01, round(1000 / sentences, 2)))))
    split |= held_out_by_name(data.path, files["train"], path)
    return f"""\
# {sentences:,} sentences with {survey.widths.total():,} entities. Format: {", ".join(survey.corpus.formats)}.
recipe: grapher
data:
  path: {path}
  split:  # shares, or files, which are then not trained on
    validation: {split["validation"]}
    test: {split["test"]}
  max_length: {_covering(survey.lengths, data.max_length)}  # words; the longest sentence has {max(survey.lengths)}
  max_width: {_covering(survey.widths, data.max_width)}  # words in an entity; the widest has {max(survey.widths)}
predictor:
  init: {SMALL_ENCODER}  # English, quick on a CPU; on a GPU try {REFERENCE_ENCODER}
  epochs: {min(30, max(3, round(10_000 / sentences)))}
"""


def _type_panel(title: str, scores: Mapping[str, Mapping[str, float]]) -> Panel:
    commonest = sorted(scores.items(), key=lambda item: -item[1]["gold"])[:_MOST_TYPES]
    rows = [
        [
            name,
            *(f"{it[key]:,}" for key in ("gold", "predicted")),
            *(f"{it[key]:.1f}" for key in ("precision", "recall", "f1")),
        ]
        for name, it in commonest
    ]
    return Panel(title, _cut_note(len(scores)), Table(["Type", "Gold", "Predicted", "Precision", "Recall", "F1"], rows))


def _sample_row(predicted: Example, gold: Example) -> list[str]:
    ours, theirs = ({(it.head.span, it.tail.span, it.type): it for it in side.relations} for side in (predicted, gold))
    right = [relation for key, relation in ours.items() if key in theirs]
    wrong = [relation for key, relation in ours.items() if key not in theirs]
    missed = [relation for key, relation in theirs.items() if key not in ours]
    return [_shortened(gold), *("; ".join(_listed(gold, relations)) for relations in (right, wrong, missed))]


def findings(run: Finished[GrapherConfig]) -> Findings:
    folder, training = run.folder(VALIDATE), run.notes["cache-data"]["splits"]["train"]
    split, thresholds = Scores.read(folder).split, run.notes["calibrate"]["thresholds"]
    types = json.loads((folder / "by_type.json").read_bytes())
    pairs = zip(read_examples(folder, "predictions"), read_examples(run.folder("cache-data"), split), strict=True)
    related = (pair for pair in pairs if pair[0].relations or pair[1].relations)
    samples = Table(
        ["Sentence", "Right", "Wrong", "Missed"], [_sample_row(*pair) for pair in islice(related, _SAMPLES)]
    )
    return Findings(
        facts={
            "Trained on": f"{training['sentences']:,} sentences, with {len(training['entities'])} entity "
            f"and {len(training['relations'])} relation types",
            "Scored on": f"{run.notes[VALIDATE]['sentences']:,} {split} sentences",
            "Thresholds": f"{thresholds['entity']:g} for entities and {thresholds['relation']:g} for relations, "
            "chosen on the validation split",
        },
        panels=[
            _type_panel("Entities by type", types["entity"]),
            _type_panel("Relations by type", types["relation"]),
            Panel("Sample relations", f"The first {split} sentences with a gold or a predicted relation.", samples),
        ],
    )
