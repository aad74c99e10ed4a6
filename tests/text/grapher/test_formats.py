import json

import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.text.grapher.data.examples import Entity, Example, Relation
from stagetune.training.text.grapher.data.formats import OFFSETS, parse
from stagetune.training.text.grapher.data.schema import Schema

WORDS = ["Marie", "Curie", "lived", "in", "Paris"]
CURIE, PARIS = Entity(0, 2, "person"), Entity(4, 5, "town")
EXAMPLE = Example(WORDS, [CURIE, PARIS], [Relation(CURIE, PARIS, "lives_in")])

GRAPHER = {"tokenized_text": WORDS, "entities": [[0, 1, "person"], [4, 4, "town"]], "relations": [[0, 1, "lives_in"]]}
SPERT = {
    "tokens": WORDS,
    "entities": [{"start": 0, "end": 2, "type": "person"}, {"start": 4, "end": 5, "type": "town"}],
    "relations": [{"head": 0, "tail": 1, "type": "lives_in"}],
}
DYGIE = {
    "doc_key": "curie",
    "sentences": [["Hello", "."], WORDS],
    "ner": [[], [[2, 3, "person"], [6, 6, "town"]]],
    "relations": [[], [[2, 3, 6, 6, "lives_in"]]],
}
GLINER = {"tokenized_text": WORDS, "ner": GRAPHER["entities"], "relations": GRAPHER["relations"]}
TEXT = " ".join(WORDS)
LISTED = {"text": TEXT, "label": [[0, 12, "person"], [21, 26, "town"]], "relations": GRAPHER["relations"]}
NAMED = {
    "text": TEXT,
    "tokens": [{"text": word} for word in WORDS],
    "spans": [{"start": 0, "end": 11, "label": "person"}, {"start": 21, "end": 26, "type": "town", "text": "Paris"}],
    "relations": SPERT["relations"],
}


@pytest.mark.parametrize(
    ("record", "name"),
    [(GRAPHER, "GraphER"), (SPERT, "SpERT"), (DYGIE, "DyGIE"), (GLINER, "GLiNER"), (LISTED, OFFSETS), (NAMED, OFFSETS)],
)
def test_every_format_gives_the_same_example(record, name):
    found, examples = parse(record, "here")
    assert (found, examples[-1]) == (name, EXAMPLE)


def test_an_entity_inside_a_word_cuts_it():
    (example,) = parse({"text": "A Paris-based 公司", "entities": [[2, 7, "town"], [14, 16, "firm"]]}, "here")[1]
    assert example.words == ["A", "Paris", "-based", "公", "司"]
    assert example.entities == [Entity(1, 2, "town"), Entity(3, 5, "firm")]


def test_the_stored_form_is_spert():
    assert json.loads(EXAMPLE.to_line()) == SPERT
    assert Example.from_line(EXAMPLE.to_line()) == EXAMPLE


def test_numbers_that_a_table_turned_into_floats_or_text_are_read():
    record = GRAPHER | {"entities": [[0.0, 1.0, "person"], ["4", "4", "town "]]}
    assert parse(record, "here")[1] == [EXAMPLE]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (GRAPHER | {"entities": [[4, 5, "town"]]}, "out of range: its sentence has 5 words"),
        (GRAPHER | {"entities": [[-1, 0, "town"]]}, "out of range"),
        (GRAPHER | {"entities": [[2, 1, "town"]]}, "covers no words"),
        (GRAPHER | {"entities": [[0.5, 1, "town"]]}, "whole number"),
        (GRAPHER | {"entities": [[0, 1, None]]}, "name of a type"),
        (GRAPHER | {"entities": SPERT["entities"]}, "not a list of 3"),
        (GRAPHER | {"relations": [[0, 2, "lives_in"]]}, "points to entity 2, and there are 2"),
        (GRAPHER | {"relations": [[0, -1, "lives_in"]]}, "points to entity -1"),
        (GRAPHER | {"tokenized_text": "Marie Curie"}, "not a list"),
        (GRAPHER | {"tokenized_text": ["in", 1903]}, "not a word"),
        (GRAPHER | {"tokens": WORDS}, "unclear whether"),
        ({"tokenized_text": WORDS}, "entities is missing"),
        ({"tokenized_text": WORDS, "ner": [[4, 5, "town"]]}, "out of range"),
        ({"text": TEXT}, "entities is missing"),
        ({"text": TEXT, "entities": [[21, 27, "town"]]}, "the text has 26 characters"),
        ({"text": TEXT, "entities": [[5, 6, "town"]]}, "covers no words"),
        ({"text": TEXT, "spans": [{"start": 0, "end": 4, "label": "a", "text": "Marie"}]}, 'point to "Mari"'),
        (SPERT | {"entities": GRAPHER["entities"]}, "unclear whether"),
        (SPERT | {"entities": [{"start": 4, "end": 4, "type": "town"}]}, "covers no words"),
        (SPERT | {"entities": [{"start": 4, "end": 6, "type": "town"}]}, "out of range"),
        (DYGIE | {"ner": [[], [[0, 1, "person"]]]}, "out of range"),
        (DYGIE | {"ner": [[], [[2, 3, "person"]]]}, r"points to \[6, 6\], which is no entity"),
        (DYGIE | {"ner": [[]]}, "2 sentences have 1 lists"),
        ({"body": "Marie Curie"}, "none of the known formats"),
        ([1, 2], "none of the known formats"),
    ],
)
def test_a_bad_record_is_refused_by_name(record, cause):
    with pytest.raises(InputError, match=cause) as caught:
        parse(record, "train.json, record 7")
    assert caught.value.place.startswith("train.json, record 7")
    assert ("doc_key curie" in caught.value.place) == ("doc_key" in record)
    assert caught.value.fix


def test_an_empty_list_hides_no_spans_and_a_texts_label_is_none():
    record = {"text": TEXT, "entities": [], "spans": [{"start": 0, "end": 11, "label": "person"}]}
    assert parse(record, "here")[1][0].entities == [CURIE]
    assert parse({"text": TEXT, "entities": [], "labels": ["science"]}, "here")[1][0].entities == []


def test_the_schema_follows_the_labels():
    plain = Schema.of([EXAMPLE])
    assert plain == Schema(entity_types=["person", "town"], relation_types=["lives_in"])

    words = ["Mme.", "Curie", "left", ".", "She", "liked", "Paris."]
    entities = [CURIE, Entity(1, 2, "person"), Entity(1, 2, "unit"), PARIS]
    rich = Schema.of([Example(words, entities, [Relation(CURIE, PARIS, "likes"), Relation(CURIE, PARIS, "left")])])
    assert rich.overlapping and rich.several_entity_types and rich.several_relation_types
    assert (rich.passage_words, rich.abbreviations) == (7, ["Mme."])
