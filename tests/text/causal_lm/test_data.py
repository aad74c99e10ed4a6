"""Reading, splitting and cutting text."""

import gzip
import json
import zipfile

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import in_memory
from stagetune.training.pipeline.loading import config_from_overrides, load_config
from stagetune.training.recipes import RECIPES
from stagetune.training.text.causal_lm.data import documents
from stagetune.training.text.causal_lm.data.documents import DocumentReader
from stagetune.training.text.causal_lm.data.pieces import cut, split_pieces
from stagetune.training.text.causal_lm.recipe import RECIPE

TEXTS = ["Grüße aus Köln.", "第二份文档。", "one\ntwo"]
JSON_LINES = "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in TEXTS).encode()


def read(name, content, fields=("text",)):
    reader = DocumentReader(fields)
    return ["".join(document()) for document in reader.documents([in_memory(name, content)])], reader.repairs


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


def configured(**overrides):
    return config_from_overrides(RECIPES, {"recipe": "causal-lm", **overrides})[1]


def inspected(**data):
    return RECIPE.inspect(configured(data=data)).document


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSON_LINES),
        ("a.jsonl.gz", gzip.compress(JSON_LINES, mtime=0)),
        ("named-wrongly.txt", JSON_LINES),
        ("a.json", json.dumps(TEXTS).encode("utf-16")),
        ("a.parquet", parquet(text=TEXTS)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_format_gives_the_same_documents(name, content):
    assert read(name, content)[0] == TEXTS


def test_each_file_in_an_archive_is_a_document(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("README.md", "about the data")
        for number, text in enumerate(TEXTS):
            archive.writestr(f"{number}.txt", text.replace("\n", "\r\n"))
    assert read("a.zip", (tmp_path / "a.zip").read_bytes())[0] == TEXTS


def test_empty_and_broken_records_are_repaired_and_counted():
    texts, repairs = read("a.jsonl", b'{"text": null}\n{"text": " "}\n{"body": "cut \\ud83d"}', ["text", "body"])
    assert texts == ["cut \ufffd"]
    assert repairs == {"empty_documents_skipped": 2, "broken_characters_replaced": 1}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"id": 2, "body": "b"}', "line 2: .*'text'; the fields found are 'id', 'body'"),
        ("a.parquet", parquet(content=["a"], url=["b"]), "row 1: .*the fields found are 'content', 'url'"),
        ("a.jsonl", b'{"text": [{"role": "user"}]}', "line 1: .*which is not text"),
        ("a.jsonl", b"7", "not an object"),
        ("a.csv", b"id,text\n1,a", "a .csv file is not plain text"),
    ],
    ids=["json field", "parquet field", "not a string", "not an object", "table"],
)
def test_what_is_not_text_is_refused(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.text("ab \n，", max_size=40), max_size=4), st.integers(2, 20))
def test_cutting_loses_nothing_and_ignores_how_the_text_arrived(blocks, length):
    pieces = list(cut(blocks, length))
    assert "".join(piece.text for piece in pieces) == "".join(blocks)
    assert max(len(piece.text) for piece in pieces) <= length
    assert [piece.first for piece in pieces] == [piece.last for piece in pieces][::-1]
    assert pieces == list(cut(["".join(blocks)], length))


def splits(name, content, shares):
    found = {}
    for split, piece in split_pieces(DocumentReader(["text"]), [in_memory(name, content.encode())], shares):
        found.setdefault(split, []).append(piece.text)
    return found


def test_a_long_text_gives_up_its_end(monkeypatch):
    monkeypatch.setattr(documents, "_BLOCK", 7)
    found = splits("a.txt", "a" * 70 + "b" * 20 + "c" * 10, {"validation": 0.2, "test": 0.1})
    assert found == {"train": ["a" * 70], "validation": ["b" * 20], "test": ["c" * 10]}


def test_many_documents_are_held_out_whole_and_stay_put_as_data_grows():
    texts, shares = [f"document {number}" for number in range(600)], {"validation": 0.1, "test": 0.2}
    before, after = splits("a.json", json.dumps(texts[:300]), shares), splits("a.json", json.dumps(texts), shares)
    assert sorted(text for part in after.values() for text in part) == sorted(texts)
    assert len(after["test"]) == pytest.approx(120, abs=30)
    assert all(set(before[split]) < set(after[split]) for split in ("train", "validation", "test"))


def test_held_out_files_and_paperwork_in_the_folder_are_not_trained_on(tmp_path):
    for name, text in {"a.txt": "train", "dev.txt": "held out", "README.md": "about", "lm.yaml": "a: 1"}.items():
        (tmp_path / name).write_text(text)
    found = inspected(path=tmp_path, split={"validation": tmp_path / "dev.txt", "test": 0})
    assert found["sources"] == {
        "text": {
            "opening": "train",
            "train": {"documents": 1, "characters": 5},
            "validation": {"documents": 1, "characters": 8},
        }
    }


def test_a_source_without_text_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("some text " * 10)
    (tmp_path / "b.txt").write_text("\n")
    with pytest.raises(InputError, match="'notes' has no text"):
        inspected(path={"books": tmp_path / "a.txt", "notes": tmp_path / "b.txt"})


def test_the_suggested_config_loads(tmp_path):
    (tmp_path / "a.txt").write_text("some text " * 100)
    (tmp_path / "lm.yaml").write_text(RECIPE.suggest(configured(data={"path": tmp_path / "a.txt"}), "a.txt"))
    assert load_config(RECIPES, tmp_path / "lm.yaml")[1].data.path == {"text": [str(tmp_path / "a.txt")]}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.path": {"a": "a.txt", "b": "b.txt"}, "data.weights": {"a": 1}}, "one for each source: a, b"),
        ({"data.weights": {"text": 0}}, "every weight is 0"),
        ({"predictor.init": "scratch:huge"}, "scratch:tiny, scratch:small, scratch:reference"),
        ({"tokenizer.init": "scratch:bpe"}, "a pretrained model cannot use a fresh tokenizer"),
        ({"tokenizer.vocab_size": 500}, "applies only when"),
    ],
)
def test_settings_that_cannot_work_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        configured(**{"data.path": "a.txt", **overrides})


def test_the_reference_preset_brings_its_own_settings():
    config = configured(**{"data.path": "a.txt", "predictor.init": "scratch:reference"})
    assert (config.data.context, config.predictor.gradient_checkpointing) == (1024, True)
    assert config.tokenizer.init.startswith("Qwen/Qwen2.5")


def test_remote_and_local_sources_mix(tmp_path):
    (tmp_path / "a.txt").write_text("some text " * 10)
    with fsspec.open(f"memory://{tmp_path.name}/web/a.jsonl.gz", "wb") as file:
        file.write(gzip.compress(JSON_LINES))
    sources = inspected(path={"books": tmp_path / "a.txt", "web": f"memory://{tmp_path.name}/web"})["sources"]
    web = [part["documents"] for split, part in sources["web"].items() if split != "opening"]
    assert (sources["books"]["train"]["documents"], sum(web)) == (1, 3)


def test_the_suggested_config_holds_out_files_named_after_a_split(tmp_path):
    for name in ("train", "validation", "test"):
        (tmp_path / f"{name}.txt").write_text(f"Some {name} text. " * 100)
    text = RECIPE.suggest(configured(data={"path": tmp_path}), "books")
    assert 'split: {validation: "books/validation.txt", test: "books/test.txt"}' in text
