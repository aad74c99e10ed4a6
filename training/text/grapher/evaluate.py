"""The calibrate and validate stages."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stagetune.training.engine.world import World
from stagetune.training.pipeline.card import copy_adapter, write_card
from stagetune.training.pipeline.job import Job
from stagetune.training.text.fingerprints import Fingerprints
from stagetune.training.text.grapher.buckets import count_unreachable, describe_unreachable
from stagetune.training.text.grapher.config import GrapherConfig
from stagetune.training.text.grapher.data.corpus import example_marks, unseen_validation
from stagetune.training.text.grapher.data.examples import Example, Extraction, read_examples
from stagetune.training.text.grapher.data.schema import Schema
from stagetune.training.text.grapher.extraction.decode import LOWEST_THRESHOLD, Candidates, Thresholds, decode
from stagetune.training.text.grapher.extraction.reader import Reader
from stagetune.training.text.grapher.model.folder import SavedModel
from stagetune.training.text.grapher.scoring import (
    COUNTS_FILE,
    TASKS,
    Labelled,
    Lookup,
    by_type,
    compare_counts,
    count,
    metrics,
    total,
)
from stagetune.training.text.leaks import Screen

_GRID = [round(LOWEST_THRESHOLD * step, 2) for step in range(1, round(1 / LOWEST_THRESHOLD))]


def tune_thresholds(
    found: Sequence[Candidates], gold: Sequence[Example], schema: Schema
) -> tuple[Thresholds, dict[str, float]]:
    """The entity threshold with the best entity F1, then the same for relations. A tie goes to the one nearer 0.5."""
    thresholds, best = Thresholds(), {}
    for task in schema.tasks:
        trials = [thresholds.model_copy(update={task: value}) for value in sorted(_GRID, key=lambda it: abs(it - 0.5))]
        scores = [total(zip((decode(it, at, schema) for it in found), gold, strict=True), task).f1 for at in trials]
        thresholds, best[f"{task}_f1"] = trials[scores.index(max(scores))], max(scores)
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
    return reader.read_shared(texts, job), unreachable


def calibrate(job: Job[GrapherConfig], world: World) -> None:
    # A starting model is asked about this data's types, whatever it was trained on.
    model = replace(SavedModel.read(job.inputs["model"]), schema=Schema.read(job.inputs["cache-data"]))
    gold = list(unseen_validation(job))
    found, _ = _read(job, world, model, gold)
    if not world.is_main:
        return
    thresholds, scores = tune_thresholds(found, gold, model.schema)
    model.write(job.output)
    copy_adapter(job.inputs["model"], job.output)
    tuned_on = Fingerprints(validated=Fingerprints.read(job.inputs["cache-data"]).validated)
    (Fingerprints.read(job.inputs["model"]) | tuned_on).write(job.output)
    write_card(job.output, "grapher", thresholds=thresholds.model_dump())
    job.note(
        summary=f"thresholds {thresholds.entity:g} for entities"
        + (f" and {thresholds.relation:g} for relations" if model.schema.relation_types else ""),
        thresholds=thresholds.model_dump(),
        validation=scores,
    )


def _metrics(pairs: Sequence[tuple[Labelled, Labelled]], schema: Schema) -> dict[str, float]:
    return metrics({task: total(pairs, task) for task in (TASKS if schema.relation_types else schema.tasks)})


def rank(job: Job[GrapherConfig], world: World) -> None:
    validate(job, world, use_test=False)


def validate(job: Job[GrapherConfig], world: World, use_test: bool = True) -> None:
    data, model = job.inputs["cache-data"], SavedModel.read(job.inputs["model"])
    split = job.config.data.split.scored if use_test else "validation"
    schema, whole = Schema.read(data), list(read_examples(data, split))
    found, unreachable = _read(job, world, model, whole)
    if not world.is_main:
        return
    thresholds = Thresholds.read(job.inputs["model"])
    published = list(zip((decode(candidates, thresholds, model.schema) for candidates in found), whole, strict=True))
    screen = Screen(job, data, split, example_marks)
    ours = [(extraction, example) for extraction, example in published if screen.keeps(example)]
    if not ours:
        screen.write()
        return

    lookup = Lookup(read_examples(data, "train"))
    baseline = [(lookup.label(example.words), example) for _, example in ours]
    scores = _metrics(ours, schema)
    if job.config.validation.whole_split:
        scores |= {f"published_{task}_f1": total(published, task).f1 for task in schema.tasks}
    deciding = schema.tasks[-1]
    counts = np.array([count(found, gold, deciding) for found, gold in ours], np.float64)
    looked_up = np.array([count(found, gold, deciding) for found, gold in baseline], np.float64)
    figures = ", ".join(f"{task} F1 {scores[f'{task}_f1']:.1f}" for task in schema.tasks)
    summary = f"{figures} on {len(ours):,} {split} sentences"
    screen.write(summary, scores, _metrics(baseline, schema), compare_counts(counts, looked_up, deciding))
    np.save(job.output / COUNTS_FILE.format(deciding), counts)
    _write_details(job.output, ours)
    if lost := describe_unreachable(unreachable, model.network.search.max_width):
        job.warn(f"Counted as misses in the {screen.split} split: {lost}.")
    job.note(sentences=len(ours), unreachable=unreachable)


def _write_details(folder: Path, pairs: Sequence[tuple[Extraction, Example]]) -> None:
    types = {
        task: {
            name: {**counts._asdict(), "precision": counts.precision, "recall": counts.recall, "f1": counts.f1}
            for name, counts in by_type(pairs, task).items()
        }
        for task in TASKS
    }
    (folder / "by_type.json").write_text(json.dumps(types, indent=1, ensure_ascii=False), encoding="utf-8")
    lines = (Example(example.words, list(it.entities), list(it.relations)).to_line() for it, example in pairs)
    (folder / "predictions.jsonl").write_bytes("".join(lines).encode())
    (folder / "gold.jsonl").write_bytes("".join(example.to_line() for _, example in pairs).encode())
