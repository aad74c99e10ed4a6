"""The scorer, decoding and thresholds, on cases small enough to work out here."""

import numpy as np
import pytest

from stagetune.training.text.grapher.data.examples import Entity, Example, Relation
from stagetune.training.text.grapher.data.schema import Schema
from stagetune.training.text.grapher.evaluate import tune_thresholds
from stagetune.training.text.grapher.extraction.decode import Candidates, Thresholds, decode
from stagetune.training.text.grapher.scoring import (
    TASKS,
    Counts,
    Lookup,
    by_type,
    compare_counts,
    count,
    metrics,
    total,
)

WORDS = ["Marie", "Curie", "joined", "the", "Sorbonne", "in", "Paris"]
CURIE, SORBONNE, PARIS = Entity(0, 2, "person"), Entity(4, 5, "school"), Entity(6, 7, "town")
GOLD = Example(WORDS, [CURIE, SORBONNE, PARIS], [Relation(CURIE, SORBONNE, "works"), Relation(SORBONNE, PARIS, "in")])
SCHEMA = Schema(entity_types=["person", "school", "town"], relation_types=["in", "works"])


def test_a_worked_case():
    mistyped, too_short = Entity(4, 5, "town"), Entity(1, 2, "person")
    relations = [
        Relation(CURIE, mistyped, "works"),  # right, but not strictly
        Relation(PARIS, mistyped, "in"),  # backwards
        Relation(too_short, mistyped, "works"),  # wrong span
    ]
    pairs = [(Example(WORDS, [CURIE, too_short, mistyped, PARIS], relations), GOLD)]
    assert metrics({task: total(pairs, task) for task in TASKS}) == pytest.approx(
        {
            "entity_precision": 100 * 2 / 4,
            "entity_recall": 100 * 2 / 3,
            "entity_f1": 100 * 4 / 7,
            "relation_precision": 100 / 3,
            "relation_recall": 100 / 2,
            "relation_f1": 40,
            "strict_relation_precision": 0,
            "strict_relation_recall": 0,
            "strict_relation_f1": 0,
        }
    )
    assert by_type(pairs, "entity") == {"person": (1, 2, 1), "school": (0, 0, 1), "town": (1, 2, 1)}
    assert by_type(pairs, "relation") == {"in": (0, 1, 1), "works": (1, 2, 1)}


def test_sentences_are_pooled_and_never_match_each_other():
    nothing, one = Example(WORDS, [], []), Example(WORDS, [CURIE], [])
    counts = total([(GOLD, GOLD), (one, nothing), (nothing, one)], "entity")
    assert counts == (3, 4, 4)
    assert counts.f1 == 75  # the mean of the three sentences' own F1 would be 33


def test_repeats_count_once_and_nothing_scores_zero():
    assert count(Example(WORDS, [CURIE, CURIE], []), GOLD, "entity") == (1, 1, 3)
    assert set(metrics({"entity": Counts(0, 0, 0)}).values()) == {0}


def test_decoding_prefers_the_likelier_span_and_drops_relations_of_the_other():
    candidates = Candidates(
        spans={(0, 2): {"person": 0.9, "town": 0.6}, (1, 2): {"person": 0.8}, (4, 5): {"school": 0.7}},
        pairs={((0, 2), (4, 5)): {"works": 0.6, "in": 0.55}, ((1, 2), (4, 5)): {"works": 0.99}},
    )
    flat = decode(candidates, Thresholds(), SCHEMA)
    assert flat.entities == {CURIE: 0.9, SORBONNE: 0.7}
    assert flat.relations == {Relation(CURIE, SORBONNE, "works"): 0.6}
    assert decode(candidates, Thresholds(entity=0.75), SCHEMA).relations == {}

    habits = dict.fromkeys(["overlapping", "several_entity_types", "several_relation_types"], True)
    nested = decode(candidates, Thresholds(), SCHEMA.model_copy(update=habits))
    assert (len(nested.entities), len(nested.relations)) == (4, 3)


def test_thresholds_separate_right_from_wrong_as_near_a_half_as_they_can():
    spans = {(0, 2): {"person": 0.9}, (4, 5): {"school": 0.8}, (6, 7): {"town": 0.8}, (2, 3): {"town": 0.62}}
    pairs = {((0, 2), (4, 5)): {"works": 0.4}, ((4, 5), (6, 7)): {"in": 0.32}, ((0, 2), (6, 7)): {"in": 0.1}}
    thresholds, scores = tune_thresholds([Candidates(spans, pairs)], [GOLD], SCHEMA)
    assert thresholds == Thresholds(entity=0.65, relation=0.3)
    assert scores == {"entity_f1": 100, "relation_f1": 100}


def test_the_baseline_recalls_the_longest_phrases_and_their_relations():
    lookup = Lookup([GOLD, Example(["Marie"], [Entity(0, 1, "town")], [])])
    found = lookup.label(["The", "Sorbonne", "hired", "Marie", "Curie"])
    assert found.entities == [Entity(1, 2, "school"), Entity(3, 5, "person")]
    assert found.relations == [Relation(found.entities[1], found.entities[0], "works")]


def test_the_comparison_needs_evidence():
    good, poor = np.tile([2.0, 2, 2], (30, 1)), np.tile([1.0, 2, 2], (30, 1))
    assert compare_counts(good, poor).verdict == "better"
    assert compare_counts(poor, good).verdict == "worse"
    assert compare_counts(good, good).verdict == "unclear"
    assert compare_counts(good[:5], poor[:5]).probability is None
