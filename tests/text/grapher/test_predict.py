import json
from pathlib import Path

import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import in_memory
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.text.grapher.demo import made_up
from stagetune.training.text.grapher.predict import read_texts
from stagetune.training.text.grapher.recipe import RECIPE

TEXT = "  Kala Morsen, an engineer at Dilba Labs, lives in Torra.\n\nSenka Bank is based in Milor."


@pytest.fixture(scope="module")
def folder(demo):
    return Path(demo[1].model)


@pytest.fixture(scope="module")
def extractor(folder):
    return RECIPE.load(folder, "cpu")


def triples(result):
    names = [entity["text"] for entity in result["entities"]]
    return [(names[it["head"]], it["type"], names[it["tail"]]) for it in result["relations"]]


def command(folder, source, output=None, **options):
    told = []
    RECIPE.predict(folder, PredictRequest(str(source), output, options, {}, told.append))
    return told


def test_raw_text_gives_offsets_and_scores(extractor):
    result = extractor.predict(TEXT)
    assert [(TEXT[it["start"] : it["end"]], it["type"]) for it in result["entities"]] == [
        ("Kala Morsen", "person"),
        ("Dilba Labs", "company"),
        ("Torra", "town"),
        ("Senka Bank", "company"),
        ("Milor", "town"),
    ]
    assert triples(result) == [
        ("Kala Morsen", "works_for", "Dilba Labs"),
        ("Kala Morsen", "lives_in", "Torra"),
        ("Senka Bank", "based_in", "Milor"),
    ]
    assert all(0 < it["score"] <= 1 for it in result["entities"] + result["relations"])


def test_text_past_the_encoders_limit_is_read(extractor):
    text = "and so on " * 300 + ". Senka Bank is based in Milor."
    assert extractor.predict(text)["entities"][-1]["end"] == len(text) - 1


def test_empty_text_has_nothing(extractor):
    assert extractor.predict(["", " \n", []]) == [
        {"text": it, "entities": [], "relations": []} for it in ("", " \n", "")
    ]


def test_named_types_pick_from_the_usual_answer(extractor):
    result = extractor.predict(TEXT, entity_types="Person, town", relation_types=["lives_in", "works_for"])
    assert result["entities"] == [it for it in extractor.predict(TEXT)["entities"] if it["type"] != "company"]
    assert triples(result) == [("Kala Morsen", "lives_in", "Torra")]


def test_new_types_are_asked_about_by_name_in_as_many_prompts_as_it_takes(folder, tmp_path):
    (tmp_path / "in.txt").write_text("Senka Bank is based in Milor.\n")
    # The name reads the same as the trained based_in, and is last of more types than one prompt holds.
    relations = [f"{'x' * (number % 2 + 1)}{number}" for number in range(20)] + ["BasedIn"]
    told = command(folder, tmp_path / "in.txt", tmp_path / "out.json", relation_types=relations)
    (result,) = json.loads((tmp_path / "out.json").read_bytes())
    assert triples(result) == [("Senka Bank", "BasedIn", "Milor")]
    assert "not trained on BasedIn" in told[0]


def test_labels_in_the_input_change_nothing(folder, tmp_path, capsys):
    records = made_up(6, seed=9)
    inputs = {
        "labelled.json": json.dumps(records),
        "unnamed": json.dumps(records, indent=1),
        "wrong.json": json.dumps([record | {"entities": [[0, 99, "town"]], "relations": 3} for record in records]),
        "lines.txt": "".join(" ".join(record["tokenized_text"]) + "\r\n" for record in records),
    }
    outputs = set()
    for name, content in inputs.items():
        (tmp_path / name).write_bytes(content.encode())
        command(folder, tmp_path / name)
        outputs.add(capsys.readouterr().out)
    assert len(outputs) == 1
    assert any(result["relations"] for result in json.loads(outputs.pop()))


def test_json_lines_in_and_out(folder, tmp_path):
    (tmp_path / "in.jsonl").write_text(f"{json.dumps({'text': TEXT})}\n{json.dumps('Zoë')}\n")
    command(folder, tmp_path / "in.jsonl", tmp_path / "out.jsonl")
    assert [json.loads(line)["text"] for line in (tmp_path / "out.jsonl").read_bytes().splitlines()] == [TEXT, "Zoë"]


def test_bad_input_is_refused(folder, extractor, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "Fine."}\n{"body": "Not fine."}\n')
    with pytest.raises(InputError, match=r"in\.jsonl, line 2: the record has no text"):
        command(folder, tmp_path / "in.jsonl")
    with pytest.raises(InputError, match="would replace an input"):
        command(folder, tmp_path / "in.jsonl", tmp_path / "in.jsonl")
    with pytest.raises(InputError, match="no type is named"):
        extractor.predict(TEXT, entity_types=[])
    with pytest.raises(InputError, match="not a whole grapher model"):
        RECIPE.load(tmp_path)


def test_a_list_of_texts_needs_no_file_name_and_a_table_is_refused():
    assert list(read_texts(in_memory("standard input", b'["One.", "Two."]'), None)) == ["One.", "Two."]
    with pytest.raises(InputError, match="this is a table"):
        list(read_texts(in_memory("texts.csv", b"id,text\n1,One."), None))
