"""The recipe's part of the report."""

import json
from collections.abc import Iterable, Mapping
from itertools import islice

from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.parts import Findings, Finished
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import VALIDATE
from stagetune.training.text.grapher.config import GrapherConfig
from stagetune.training.text.grapher.data.examples import Entity, Example, Relation, read_examples
from stagetune.training.text.grapher.scoring import labels_of

MOST_TYPES = 30
_SAMPLES = 8


def _phrase(example: Example, entity: Entity) -> str:
    return " ".join(entity.phrase(example.words))


def listed(example: Example, labels: Iterable[Entity | Relation]) -> list[str]:
    return [
        f"{_phrase(example, label)} ({label.type})"
        if isinstance(label, Entity)
        else f"{_phrase(example, label.head)} → {label.type} → {_phrase(example, label.tail)}"
        for label in labels
    ]


def shortened(example: Example, most: int = 60) -> str:
    return " ".join(example.words[:most]) + (" …" if len(example.words) > most else "")


def cut_note(count: int) -> str:
    return f"The {MOST_TYPES} most frequent of {count} types." if count > MOST_TYPES else ""


def _type_panel(title: str, scores: Mapping[str, Mapping[str, float]]) -> Panel:
    commonest = sorted(scores.items(), key=lambda item: -item[1]["gold"])[:MOST_TYPES]
    rows = [
        [
            name,
            *(f"{it[key]:,}" for key in ("gold", "predicted")),
            *(f"{it[key]:.1f}" for key in ("precision", "recall", "f1")),
        ]
        for name, it in commonest
    ]
    return Panel(title, cut_note(len(scores)), Table(["Type", "Gold", "Predicted", "Precision", "Recall", "F1"], rows))


def _sample_row(predicted: Example, gold: Example, task: str) -> list[str]:
    ours, theirs = labels_of(predicted, task), labels_of(gold, task)
    right = [label for key, label in ours.items() if key in theirs]
    wrong = [label for key, label in ours.items() if key not in theirs]
    missed = [label for key, label in theirs.items() if key not in ours]
    return [shortened(gold), *("; ".join(listed(gold, it)) for it in (right, wrong, missed))]


def findings(run: Finished[GrapherConfig]) -> Findings:
    folder, training = run.folder(VALIDATE), run.notes["cache-data"]["splits"]["train"]
    split, thresholds = Scores.read(folder).split, run.notes["calibrate"]["thresholds"]
    types = json.loads((folder / "by_type.json").read_bytes())
    pairs = zip(read_examples(folder, "predictions"), read_examples(folder, "gold"), strict=True)
    panels = [_type_panel("Entities by type", types["entity"])]
    chosen, labels, task = f"{thresholds['entity']:g} for entities", "entities", "entity"
    if training["relations"]:
        panels.append(_type_panel("Relations by type", types["relation"]))
        chosen, labels, task = f"{chosen} and {thresholds['relation']:g} for relations", "relations", "relation"
    rows = (_sample_row(*pair, task) for pair in pairs if any(labels_of(side, task) for side in pair))
    samples = Table(["Sentence", "Right", "Wrong", "Missed"], list(islice(rows, _SAMPLES)))
    panels.append(Panel(f"Sample {labels}", f"The first {split} sentences with gold or predicted {labels}.", samples))
    facts = {
        "Trained on": f"{training['sentences']:,} sentences, with {len(training['entities'])} entity "
        f"and {len(training['relations'])} relation types",
        "Scored on": f"{run.notes[VALIDATE]['sentences']:,} {split} sentences",
        "Thresholds": f"{chosen}, chosen on the validation split",
    }
    return Findings(facts, panels)
