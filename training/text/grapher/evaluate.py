"""The calibrate and validate stages."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stagetune.training.engine.world import World
from stagetune.training.pipeline.card import copy_adapter, write_card
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import Scores
from stagetune.training.text.grapher.baseline import Lookup
from stagetune.training.text.grapher.config import GrapherConfig
from stagetune.training.text.grapher.data.buckets import count_unreachable, describe_unreachable
from stagetune.training.text.grapher.data.examples import Example, read_examples
from stagetune.training.text.grapher.data.schema import Schema
from stagetune.training.text.grapher.extraction.decode import LOWEST_THRESHOLD, Candidates, Thresholds, decode
from stagetune.training.text.grapher.extraction.reader import Reader
from stagetune.training.text.grapher.model.folder import SavedModel
from stagetune.training.text.grapher.scoring import (
    COUNTS_FILE,
    TASKS,
    Labelled,
    by_type,
    compare_counts,
    count,
    metrics,
    total,
)

_GRID = [round(LOWEST_THRESHOLD * step, 2) for step in range(1, round(1 / LOWEST_THRESHOLD))]


def tune_thresholds(
    found: Sequence[Candidates], gold: Sequence[Example], schema: Schema
) -> tuple[Thresholds, dict[str, float]]:
    """The entity threshold with the best entity F1, then the same for relations. A tie goes to the one nearer 0.5."""
    thresholds, best = Thresholds(), {}
    for task in ("entity", "relation"):
        trials = {
            value: thresholds.model_copy(update={task: value}) for value in sorted(_GRID, key=lambda it: abs(it - 0.5))
        }
        scores = {
            value: total(zip((decode(it, trial, schema) for it in found), gold, strict=True), task).f1
            for value, trial in trials.items()
        }
        winner = max(scores, key=scores.__getitem__)
        thresholds, best[f"{task}_f1"] = trials[winner], scores[winner]
    return thresholds, best


def _read(
    job: Job[GrapherConfig], world: World, model: SavedModel, gold: Sequence[Example]
) -> tuple[list[Candidates], Counter[str]]:
    model.network.to(world.device).eval()
    reader = Reader(model, model.schema.entity_types, model.schema.relation_types, world)
    texts = [reader.text(example.words) for example in gold]
    unreachable: Counter[str] = Counter()
    for example, text in zip(gold, texts, strict=True):
        unreachable.update(count_unreachable(example, len(text.firsts), model.network.search.max_width))
    return reader.read(texts, job.progress), unreachable


def calibrate(job: Job[GrapherConfig], world: World) -> None:
    # A starting model is asked about this data's types, whatever it was trained on.
    model = replace(SavedModel.read(job.inputs["model"]), schema=Schema.read(job.inputs["cache-data"]))
    gold = list(read_examples(job.inputs["cache-data"], "validation"))
    found, _ = _read(job, world, model, gold)
    if not world.is_main:
        return
    thresholds, scores = tune_thresholds(found, gold, model.schema)
    model.write(job.output)
    copy_adapter(job.inputs["model"], job.output)
    write_card(job.output, "grapher", thresholds=thresholds.model_dump())
    job.note(
        summary=f"thresholds {thresholds.entity:g} for entities and {thresholds.relation:g} for relations",
        thresholds=thresholds.model_dump(),
        validation=scores,
    )


def _metrics(pairs: Sequence[tuple[Labelled, Labelled]]) -> dict[str, float]:
    return metrics({task: total(pairs, task) for task in TASKS})


def _relation_counts(pairs: Sequence[tuple[Labelled, Labelled]]) -> NDArray[np.float64]:
    return np.array([count(*pair, "relation") for pair in pairs], np.float64)


def validate(job: Job[GrapherConfig], world: World) -> None:
    data, model = job.inputs["cache-data"], SavedModel.read(job.inputs["model"])
    test = list(read_examples(data, "test"))
    gold = test or list(read_examples(data, "validation"))
    found, unreachable = _read(job, world, model, gold)
    if not world.is_main:
        return
    thresholds = Thresholds.read(job.inputs["model"])
    extractions = [decode(candidates, thresholds, model.schema) for candidates in found]
    lookup = Lookup(read_examples(data, "train"))
    ours = list(zip(extractions, gold, strict=True))
    baseline = [(lookup.label(example.words), example) for example in gold]
    scores = Scores(
        split="test" if test else "validation",
        metrics=_metrics(ours),
        baseline=_metrics(baseline),
        versus_baseline=compare_counts(_relation_counts(ours), _relation_counts(baseline)),
    )
    scores.write(job.output)
    np.save(job.output / COUNTS_FILE, _relation_counts(ours))
    types = {
        task: {
            name: {**counts._asdict(), "precision": counts.precision, "recall": counts.recall, "f1": counts.f1}
            for name, counts in by_type(ours, task).items()
        }
        for task in TASKS
    }
    (job.output / "by_type.json").write_text(json.dumps(types, indent=1, ensure_ascii=False), encoding="utf-8")
    lines = (Example(example.words, list(it.entities), list(it.relations)).to_line() for it, example in ours)
    (job.output / "predictions.jsonl").write_bytes("".join(lines).encode())
    if lost := describe_unreachable(unreachable, model.network.search.max_width):
        job.warn(f"Counted as misses in the {scores.split} split: {lost}.")
    job.note(
        summary=f"entity F1 {scores.metrics['entity_f1']:.1f}, relation F1 {scores.metrics['relation_f1']:.1f} "
        f"on {len(gold):,} {scores.split} sentences",
        sentences=len(gold),
        unreachable=unreachable,
    )
