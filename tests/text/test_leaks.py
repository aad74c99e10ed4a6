"""No score is computed on what a contender has learnt from."""

import json
import shutil
from pathlib import Path
from random import Random

import pytest
import yaml
from typer.testing import CliRunner

from stagetune.cli.main import app
from stagetune.training.pipeline.job import Job
from stagetune.training.text.causal_lm.scoring import Results
from stagetune.training.text.fingerprints import Fingerprints, record_marks, text_marks
from stagetune.training.text.grapher.demo import made_up
from stagetune.training.text.leaks import Screen
from stagetune.training.text.splits import split_of
from tests.support.facts import tells
from tests.support.runs import plan_of, ran, run_inline, stage
from tests.text.causal_lm import case as causal_lm
from tests.text.causal_lm.chats import write_records
from tests.text.grapher import case as grapher
from tests.text.translation import case as translation

LM = """\
recipe: causal-lm
warm_start: true
data: {path: data, context: 16, split: {validation: 0.1, test: 0.2}}
tokenizer: {vocab_size: 260}
predictor: {init: "scratch:tiny", architecture: {num_hidden_layers: 1, hidden_size: 16}, steps: 2, batch_size: 2}
validate: {prompts: []}
"""


def prose(seed, words):
    random = Random(seed)
    return " ".join("".join(random.choices("abcdefghijklmnop", k=random.randint(2, 7))) for _ in range(words))


def screen_for(tmp_path, marks, own, rivals):
    for name, texts in {"own": own, "incumbent": rivals}.items():
        (tmp_path / name).mkdir()
        Fingerprints.of(tmp_path, lambda _, split, texts=texts: map(marks, texts * (split == "train"))).write(
            tmp_path / name
        )
    return Screen(Job(None, tmp_path, tmp_path, {"incumbent": tmp_path / "incumbent"}), tmp_path / "own", "test", marks)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: f"A new first line.\n{text}",
        lambda text: text.upper().replace(" ", ",\n"),
        lambda text: " ".join("typo" if at % 25 == 0 else word for at, word in enumerate(text.split())),
        lambda text: text[333:1333],
    ],
    ids=["line added", "respelt", "a word in 25", "excerpt"],
)
def test_an_edited_document_is_recognised_and_a_new_one_is_not(tmp_path, edit):
    texts = [prose(seed, 400) for seed in range(60)]
    screen = screen_for(tmp_path, text_marks, texts[:20], texts[20:40])
    assert [screen.has_seen(edit(text)) for text in texts[20:]] == [True] * 20 + [False] * 20


def test_stock_phrases_do_not_make_a_record_seen(tmp_path):
    texts = [f"Please tell me the current delivery status of the parcel numbered {number}" for number in range(300)]
    screen = screen_for(tmp_path, record_marks, texts[:200], texts[:100])
    assert [screen.has_seen(text.upper() + "?") for text in texts] == [True] * 200 + [False] * 100


@pytest.mark.parametrize("ending", ["\n", ". ", "。"])
@pytest.mark.parametrize("together", [1, 3])
def test_a_documents_lines_or_sentences_are_recognised_as_short_records(tmp_path, ending, together):
    lines = [prose(seed, 10) + ending for seed in range(600)]
    screen = screen_for(tmp_path, text_marks, [prose(-1, 400)], ["".join(lines[:300])])
    seen = [screen.has_seen("".join(lines[at : at + together])) for at in range(0, 600, together)]
    assert seen == [True] * (300 // together) + [False] * (300 // together)


def test_short_records_are_recognised_in_a_document(tmp_path):
    lines = [prose(seed, 8) for seed in range(800)]
    screen = screen_for(tmp_path, text_marks, [prose(-1, 400)], lines[:400])
    assert [screen.has_seen("\n".join(lines[at : at + 20])) for at in range(0, 800, 20)] == [True] * 20 + [False] * 20


INSTRUCTION = "Answer the customer's question in a few words, and say so if you do not know the answer to it: "


def test_a_record_is_recognised_under_an_instruction(tmp_path):
    texts = [prose(seed, 10) for seed in range(300)]
    instructed = [INSTRUCTION + text for text in texts]
    screen = screen_for(tmp_path, record_marks, instructed[:100], texts[:200])
    assert list(map(screen.has_seen, instructed[100:])) == [True] * 100 + [False] * 100


def test_stock_phrases_under_an_instruction_do_not_make_a_record_seen(tmp_path):
    texts = [f"Please tell me the current delivery status of the parcel numbered {number}" for number in range(300)]
    instructed = [INSTRUCTION + text for text in texts]
    screen = screen_for(tmp_path, record_marks, instructed[:200], texts[:100])
    assert not any(map(screen.has_seen, instructed[200:]))


def test_a_rivals_stock_phrases_do_not_make_a_record_seen(tmp_path):
    openings = [prose(-seed, 7) for seed in range(1, 41)]
    texts = [f"{openings[seed % 40]} {prose(seed + 100, 12)}" for seed in range(300)]
    screen = screen_for(tmp_path, record_marks, [prose(99, 10)], texts[:200])
    assert all(screen.has_seen(f"Well, {text}") for text in texts[:200])
    assert sum(map(screen.has_seen, texts[200:])) <= 20  # of 100; some share most of their sampled runs


def test_a_record_learnt_under_many_instructions_is_recognised_under_another(tmp_path):
    texts = [prose(seed, 14) for seed in range(200)]
    learnt = [f"Task {number}: {text}" for number in range(8) for text in texts[:100]]
    screen = screen_for(tmp_path, record_marks, [prose(999, 10)], learnt)
    assert [screen.has_seen(f"Go on: {text}") for text in texts] == [True] * 100 + [False] * 100


def write_documents(folder, texts):
    (folder / "data").mkdir(exist_ok=True)
    for number, text in enumerate(texts):
        (folder / f"data/{number}.txt").write_text(text)
    (folder / "lm.yaml").write_text(LM)
    return folder / "lm.yaml"


def test_going_from_95_to_105_documents(tmp_path):
    texts = [prose(seed, 800) for seed in range(105)]
    first = run_inline(write_documents(tmp_path, texts[:95]))
    second = run_inline(write_documents(tmp_path, texts))
    new = [text for text in texts[95:] if split_of(text, {"test": 0.2}) == "test"]
    scored = sum(Results.read(Path(stage(second, "validate").path)).sources["text"].size)
    assert first.seen == 0 < second.seen
    old = sum(split_of(text, {"test": 0.2}) == "test" for text in texts[:95])
    assert sum(map(len, new)) <= scored <= sum(map(len, new)) + old * len(texts[0]) * 0.25  # the old test split stays
    assert ran(run_inline(tmp_path / "lm.yaml")) == []


@pytest.mark.parametrize("warm_start", [True, False])
def test_adding_a_line_to_each_document(tmp_path, warm_start):
    shares = {"validation": 0.1, "test": 0.2}
    texts = [text for text in (prose(seed, 120) for seed in range(200)) if split_of(text, shares) != "test"]
    run_inline(write_documents(tmp_path, texts))
    edited = [f"{text}\nAll rights reserved." for text in texts]
    result = run_inline(write_documents(tmp_path, edited), f"warm_start={warm_start}")
    assert result.seen == sum(split_of(text, shares) == "test" for text in edited) > 10
    assert (result.metrics["model"], result.promoted, result.versus["champion"]) == ({}, False, "unclear")
    assert any(warning.startswith("Nothing was scored") for warning in result.warnings)
    assert "Left out" in Path(result.report).read_text()


def translator(folder):
    config = translation.write(folder)
    translation.write_pairs(folder / "data/pairs.tsv", [(prose(at, 3), prose(-at, 2)) for at in range(1, 200)])
    config.write_text(config.read_text().replace("steps: 12", "steps: 2").replace("beam: 2", "beam: 1"))
    return config


def sources(result, name, file):
    rows = map(json.loads, Path(stage(result, name).path, file).read_text().splitlines())
    return {row["source"] if isinstance(row, dict) else row[0] for row in rows}


def test_raising_a_translators_test_share_over_two_generations(tmp_path):
    config = translator(tmp_path)
    first = run_inline(config)
    learnt, fresh = sources(first, "cache-data", "train.jsonl"), sources(first, "cache-data", "test.jsonl")
    for generation, share in enumerate((0.5, 0.6)):
        with (tmp_path / "data/pairs.tsv").open("a") as pairs:
            pairs.write(f"{'new ' * (generation + 1)}\tneu\n")
        result = run_inline(config, "warm_start=true", f"data.split.test={share}", "data.split.validation=0.2")
        held_out = sources(result, "cache-data", "test.jsonl")
        scored = sources(result, "validate", "translations.jsonl")
        assert fresh <= scored == sources(result, "validate-champion", "translations.jsonl") == held_out - learnt
        assert result.seen == len(held_out & learnt) > 50
        assert any(warning.startswith("Little is left") for warning in result.warnings)
        index = json.loads(Path(stage(result, "build-buckets").path, "buckets.json").read_text())
        validated = sum(bucket["pairs"] for bucket in index["validation"].values())
        assert validated == len(sources(result, "cache-data", "validation.jsonl") - learnt)
        plan_of(config).registry.promote(result.version)


def test_a_rerun_after_a_promotion_keeps_the_scores_that_won_it(tmp_path):
    config = write_documents(tmp_path, [prose(seed, 120) for seed in range(150)])
    run_inline(config, "predictor.steps=0")
    settings = ("warm_start=false", "data.split.test=0.4", "predictor.steps=10")
    won, again = run_inline(config, *settings), run_inline(config, *settings)
    assert won.promoted
    assert won.seen > 0
    assert (ran(again), again.seen, again.metrics) == ([], won.seen, won.metrics)


@pytest.mark.parametrize("recipe", ["translation", "causal_lm", "grapher"])
def test_an_export_has_no_hash_of_its_training_text_unless_asked(tmp_path, recipe, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility/format-1.zip", tmp_path)
    (config,) = (tmp_path / recipe).glob("*.yaml")
    plain, full = exported(config, tmp_path / "plain"), exported(config, tmp_path / "full", "--fingerprints")
    assert {file.name for file in full.iterdir()} - {file.name for file in plain.iterdir()} == {"fingerprints.json"}
    digest = plan_of(config).champion.data_digest
    assert [digest in (folder / "stagetune.json").read_text() for folder in (plain, full)] == [False, True]
    assert Fingerprints.read(plain).trained.tolist() == Fingerprints.read(full).trained.tolist() != []
    monkeypatch.setenv("STAGETUNE_HOME", str(tmp_path / "someone else"))
    assert [Fingerprints.read(folder).complete for folder in (plain, full)] == [False, True]


def exported(config, folder, *options):
    CliRunner().invoke(app, ["models", "export", str(config), str(folder), *options], catch_exceptions=False)
    return folder


def test_a_start_from_an_export_is_scored_only_on_what_is_known_to_be_new(tmp_path, monkeypatch):
    config = translator(tmp_path)
    learnt = sources(run_inline(config), "cache-data", "train.jsonl")
    assert not (exported(config, tmp_path / "start") / "fingerprints.json").exists()
    config.write_text(config.read_text().replace('"scratch:tiny", width: 16, layers: 2', "start"))
    ours = run_inline(config, f"runtime.store={tmp_path}/ours", "data.split.test=0.5")
    assert ours.seen > 50
    assert sources(ours, "validate", "translations.jsonl").isdisjoint(learnt)

    monkeypatch.setenv("STAGETUNE_HOME", str(tmp_path / "someone else"))
    elsewhere = (f"runtime.store={tmp_path}/theirs", "data.split.test=0.5")
    theirs = run_inline(config, *elsewhere)
    assert (theirs.metrics["model"], theirs.metrics["initial"], theirs.promoted) == ({}, {}, False)
    assert any(warning.startswith("Nothing was scored") and "--fingerprints" in warning for warning in theirs.warnings)
    assert not Fingerprints.read(Path(theirs.model)).complete
    vouched = run_inline(config, *elsewhere, "validate.assume_unseen=true")
    assert "bleu" in vouched.metrics["model"]
    assert "finetune-predictor" not in ran(vouched)
    assert any("rest on validate.assume_unseen" in warning for warning in vouched.warnings)


@pytest.mark.parametrize("case", [causal_lm, grapher], ids=["causal-lm", "grapher"])
def test_no_recipe_scores_against_a_past_that_is_unknown(tmp_path, case):
    config, quick = case.write(tmp_path), "predictor.steps=1"
    start = shutil.copytree(run_inline(config, quick).model, tmp_path / "start")
    (start / "fingerprints.json").unlink()
    settings = yaml.safe_load(config.read_text())
    settings.pop("tokenizer", None)
    config.write_text(yaml.safe_dump(settings | {"name": "next", "predictor": {"init": "start", "batch_size": 2}}))
    assert run_inline(config, quick).metrics["model"] == {}
    assert run_inline(config, quick, "validate.assume_unseen=true").metrics["model"]


@pytest.mark.parametrize("case", [causal_lm, grapher], ids=["causal-lm", "grapher"])
def test_validation_stands_in_for_the_test_split_only_when_asked_to(tmp_path, case):
    config, quick = case.write(tmp_path), ("predictor.steps=1", "runtime.micro_batch=6")
    if case is causal_lm:
        quick += (f"data={{path: {tmp_path}/data/weather.jsonl, weights: null}}",)
    unlucky = run_inline(config, *quick, "data.split.test=1e-9")
    assert unlucky.metrics["model"] == {}
    assert any(warning.startswith("Nothing was scored: the test split is empty") for warning in unlucky.warnings)
    assert run_inline(config, *quick, "data.split.test=0").metrics["model"]


@pytest.mark.parametrize("corpus_is_kept", [True, False])
def test_a_champion_of_the_first_release_is_fingerprinted_from_its_stored_corpus(tmp_path, corpus_is_kept):
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility/format-1.zip", tmp_path)
    (config,) = (tmp_path / "translation").glob("*.yaml")
    plan = plan_of(config)
    corpus = plan.store.artifacts.open(plan.store.artifacts.find(plan.champion.stages["cache-data"]))
    learnt = {json.loads(line)[0] for line in (corpus / "train.jsonl").read_text().splitlines()}
    if not corpus_is_kept:
        shutil.rmtree(corpus)
    result = run_inline(config, "warm_start=true", "data.split.test=0.5", "predictor.steps=1", "validate.beam=1")
    assert any("no fingerprints" in warning for warning in result.warnings) != corpus_is_kept
    assert bool(result.metrics["model"]) == corpus_is_kept
    assert not corpus_is_kept or sources(result, "validate", "translations.jsonl").isdisjoint(learnt)


def test_graphers_test_sentences_that_are_in_training_are_in_no_figure_unless_asked(tmp_path):
    config = grapher.write(tmp_path)
    records = list({tuple(record["tokenized_text"]): record for record in made_up(120)}.values())
    for name, part in {"train": records[:60], "dev": records[60:70], "test": records[55:60] + records[70:85]}.items():
        write_records(tmp_path / f"data/{name}.json", part)
    settings = ("predictor.steps=40", "predictor.validate_every=40")
    result, asked = run_inline(config, *settings), run_inline(config, *settings, "validate.whole_split=true")
    assert result.seen == 5
    assert tells(stage(result, "validate").summary, "15 test", 5, "seen")
    metrics = asked.metrics["model"]
    assert 0 < metrics.pop("published_entity_f1") != metrics["entity_f1"]
    del metrics["published_relation_f1"]
    assert metrics == result.metrics["model"]
    assert ["whole split" in Path(it.report).read_text() for it in (result, asked)] == [False, True]
