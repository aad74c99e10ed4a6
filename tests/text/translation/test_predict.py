import csv
import io
import shutil

import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.text.translation.demo import sentences
from stagetune.training.text.translation.recipe import RECIPE
from stagetune.training.text.translation.text import split_sentences

GERMAN, ENGLISH = "Der Koch hat heute den roten Hut gekauft.", "The cook bought the red hat today."


def predict(model, given, output=None, **options):
    told = []
    RECIPE.predict(model, PredictRequest(str(given), output, options, {}, told.append))
    return told


def test_python_takes_a_sentence_or_many(model):
    translator = RECIPE.load(model, "cpu")
    assert translator.predict(GERMAN) == ENGLISH
    assert translator.predict(iter([" ", GERMAN, GERMAN]), beam=1) == ["", ENGLISH, ENGLISH]
    assert translator.predict([]) == []
    assert len(translator.predict(GERMAN, max_new_tokens=3).split()) <= 3


def test_a_sentence_translates_the_same_alone_as_in_a_batch(model):
    translator = RECIPE.load(model, "cpu")
    sources = ["Hund", "Ganz fremde Wörter, 世界!", *(source for source, _ in sentences(8))]
    assert translator.predict(sources) == [translator.predict(source) for source in sources]


def test_a_long_line_is_translated_sentence_by_sentence(model, tmp_path):
    (tmp_path / "long.txt").write_text(" ".join([GERMAN] * 20))
    told = predict(model, tmp_path / "long.txt", tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text() == " ".join([ENGLISH] * 20) + "\n"
    assert "in pieces: 1" in told[0]


@pytest.mark.parametrize("text", ["Hund " * 300, "ж" * 300])
def test_a_long_line_with_no_sentence_end_is_cut_without_loss(model, text):
    translator = RECIPE.load(model, "cpu")
    ids = [*translator.tokenizers.source.encode(text).ids, 2]
    pieces = list(translator._pieces(ids))
    assert max(map(len, pieces)) <= translator.max_length
    assert [token for piece in pieces for token in piece[:-1]] == ids[:-1]


def test_standard_input_gives_a_line_for_every_line(model, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(f"{GERMAN}\r\n\r\n{GERMAN}".encode("utf-16"))))
    predict(model, "-", greedy=True)
    assert capsys.readouterr().out == f"{ENGLISH}\n\n{ENGLISH}\n"


def test_csv_output_keeps_a_formula_as_text(model, tmp_path):
    (tmp_path / "in.txt").write_text(f"{GERMAN}\n=SUM(A1)\n")
    predict(model, tmp_path / "in.txt", tmp_path / "out.csv")
    header, first, second = csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert (header, first, second[0]) == (["source", "translation"], [GERMAN, ENGLISH], "'=SUM(A1)")


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("in.txt", b"eins\tone\nzwei\ttwo\n", {}, "this is a table"),
        ("in.txt", b"eins\n", {"beam": 0}, "out of range"),
        ("in.txt", b"eins\n", {"beam": 3, "greedy": True}, "--greedy"),
        ("in.txt", "grün schön\n".encode() * 9 + b"\xff\n", {}, "line 10"),
        ("out.txt", b"earlier work", {}, "would replace an input"),
    ],
)
def test_bad_input_leaves_the_output_as_it_was(model, tmp_path, name, content, options, message):
    (tmp_path / "out.txt").write_text("earlier work")
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        predict(model, tmp_path / name, tmp_path / "out.txt", **options)
    assert (tmp_path / "out.txt").read_text() == "earlier work"


@pytest.mark.parametrize("name", ["model.safetensors", "source-tokenizer.json", "stagetune.json"])
def test_a_damaged_model_is_refused_by_the_files_name(model, tmp_path, name):
    copy = shutil.copytree(model, tmp_path / "model", copy_function=shutil.copyfile)
    (copy / name).write_bytes((model / name).read_bytes()[:50])
    with pytest.raises(InputError, match=name):
        RECIPE.load(copy, "cpu")


def test_a_short_paragraph_loses_no_sentence(model):
    assert RECIPE.load(model, "cpu").predict(f"{GERMAN} {GERMAN}") == f"{ENGLISH} {ENGLISH}"


@pytest.mark.parametrize(
    "wanted",
    [
        ["Er kommt.", "Wirklich?", '"Ja!"', "Über Nacht."],
        ["Dr. Müller kommt am 3. Mai, z. B. mit J. Meier usw. und 2.5 Katzen."],
        ['"Why?" he asked.'],
        ["他来了。", "真的吗？"],
    ],
)
def test_sentences_are_cut_only_where_it_is_plain(wanted):
    assert split_sentences(("" if wanted[0].endswith("。") else " ").join(wanted)) == wanted


@pytest.mark.parametrize("saved_as", ["utf-8", "cp850"])
def test_the_training_files_encoding_is_only_a_fallback(model, tmp_path, saved_as):
    (tmp_path / "in.txt").write_text("Der Bär", encoding=saved_as)
    RECIPE.predict(
        model, PredictRequest(str(tmp_path / "in.txt"), tmp_path / "o.csv", {}, {"encoding": "cp850"}, print)
    )
    assert "Der Bär," in (tmp_path / "o.csv").read_text(encoding="utf-8-sig")


def test_a_missing_text_and_an_unwritable_format_are_refused(model, tmp_path):
    with pytest.raises(InputError, match="item 1: nan is not a text"):
        RECIPE.load(model, "cpu").predict([GERMAN, float("nan")])
    with pytest.raises(InputError, match=r"cannot be written as \.jsonl"):
        predict(model, "-", tmp_path / "out.jsonl")
