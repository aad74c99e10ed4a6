import subprocess
import sys
from pathlib import Path

import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.loading import config_from_overrides, load_config
from stagetune.training.recipes import RECIPES
from stagetune.training.text.translation.demo import sentences
from stagetune.training.text.translation.recipe import RECIPE
from tests.support.runs import run_inline
from tests.text.translation import case

EXAMPLES = Path(__file__).parents[3] / "examples"
NO_PROBE = "runtime.micro_batch=64"


def configured(*overrides):
    return config_from_overrides(RECIPES, ["recipe=translation", *overrides])[1]


def test_the_demo_learns_to_translate(demo):
    _, result = demo
    assert result.metrics["model"]["bleu"] > 95
    assert result.metrics["baseline"]["bleu"] < 5
    assert result.versus == {"baseline": "better"}
    assert result.promoted
    assert not result.warnings


def test_a_starting_model_is_scored_and_a_damaged_challenger_is_rejected(model, tmp_path):
    config = case.write(tmp_path)
    case.write_pairs(tmp_path / "data/pairs.tsv", sentences(3400)[3000:])  # the model has seen the first 3,000
    config.write_text("recipe: translation\ndata: {path: data/pairs.tsv, split: {test: 0.2}}\nvalidate: {beam: 1}\n")
    result = run_inline(config, f"predictor.init={model}", "predictor.steps=2", "predictor.learning_rate=1", NO_PROBE)
    assert result.metrics["initial"]["bleu"] > 95
    assert result.versus["initial"] == "worse"
    assert not result.promoted
    assert result.champion not in (None, result.version)


def test_a_champion_with_other_tokenizers_is_judged_on_the_same_sentences(tmp_path):
    config = case.write(tmp_path)
    config.write_text(case.CONFIG.replace("teacher_forcing: 0.5", "validate_every: 99"))
    first = run_inline(config, "tokenizer.vocab_size=300", "predictor.steps=1", NO_PROBE)
    second = run_inline(config, "predictor.width=64", "predictor.layers=1", "predictor.steps=40", NO_PROBE)
    assert second.metrics["champion"]["chrf"] == first.metrics["model"]["chrf"]
    assert second.versus["champion"] == "better"
    assert second.promoted


def test_a_warm_start_goes_on_from_the_champion_and_its_tokenizers(tmp_path):
    config = case.write(tmp_path)
    config.write_text(case.CONFIG.replace("teacher_forcing: 0.5", "validate_every: 99"))
    first = run_inline(config, "warm_start=true", NO_PROBE)
    case.write_pairs(tmp_path / "data/pairs.tsv", sentences(300))
    second = run_inline(config, "warm_start=true", NO_PROBE)
    before, after = ((Path(run.model) / "target-tokenizer.json").read_bytes() for run in (first, second))
    assert before == after
    assert second.metrics["model"]["loss"] < second.metrics["champion"]["loss"] - 0.1


@pytest.mark.charts
def test_the_report_shows_sentences_as_text_and_scores_without_a_test_split(tmp_path):
    config = case.write(tmp_path)
    case.write_pairs(tmp_path / "data/pairs.tsv", [(f"<script>{de}", en) for de, en in sentences(120)])
    result = run_inline(config, "data.split.test=0", "validate.pairs=4", "predictor.steps=1", NO_PROBE)
    page = Path(result.report).read_text(encoding="utf-8")
    assert page.count("&lt;script&gt;Der") == 4
    assert "<script>Der" not in page
    assert "on 4 validation pairs" in next(stage.summary for stage in result.stages if stage.name == "validate")


def test_inspect_says_how_the_data_was_read(tmp_path):
    (tmp_path / "a.csv").write_text("source;target\nja;yes\nnein;\nso;thus\n")
    found = RECIPE.inspect(configured(f"data.path={tmp_path}")).document
    assert (found["pairs"], found["repairs"]) == (2, {"empty_side": 1})
    assert found["files"] == [{"name": "a.csv", "read_as": "semicolon-separated, source → target"}]
    assert found["last"] == {"source": "so", "target": "thus"}
    assert "A run would stop here" in found["warnings"][-1]


def suggested(folder):
    (folder / "run.yaml").write_text(RECIPE.suggest(configured(f"data.path={folder / 'data'}"), "data"), "utf-8")
    return RECIPE.inspect(load_config(RECIPES, folder / "run.yaml")[1]).document


def test_init_finds_languages_and_splits_in_a_folder(tmp_path):
    (tmp_path / "data").mkdir()
    for name, count in {"train": 30, "val": 3, "test_2016": 4}.items():
        for language in ("no", "sv"):
            (tmp_path / f"data/{name}.{language}").write_text("".join(f"{name} {n}\n" for n in range(count)))
    found = suggested(tmp_path)
    assert found["languages"] == ["no", "sv"]
    assert found["splits"] == {"train": 30, "validation": 3, "test": 4}


@pytest.mark.parametrize("header", [[], [("de", "en", "licence")]])
def test_init_writes_down_what_was_guessed(tmp_path, header):
    (tmp_path / "data").mkdir()
    rows = [*header, *((*pair, "free to use") for pair in sentences(100))]
    (tmp_path / "data/a.tsv").write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8")
    found = suggested(tmp_path)
    assert (found["pairs"], found["warnings"]) == (100, [])


def test_defaults_follow_the_preset_and_the_case():
    config = configured("data.path=x", "predictor.init=scratch:base", "tokenizer.lowercase=true")
    assert (config.tokenizer.vocab_size, config.predictor.learning_rate) == ((16384, 16384), 1e-3)
    assert config.validation.lowercase


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["predictor.init=scratch:huge"], "scratch:tiny, scratch:small, scratch:base"),
        (["predictor.init=/models/one", "predictor.width=32"], "keeps its shape"),
        (["data.source=0"], "counted from 1"),
        (["data.source=de", "data.target=de"], "the same"),
        (["tokenizer.vocab_size=100"], "260"),
    ],
)
def test_bad_settings_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        configured("data.path=x", *overrides)


@pytest.mark.parametrize("name", ["translation-multi30k", "translation-tatoeba"])
def test_the_examples_load(name):
    assert load_config(RECIPES, EXAMPLES / f"{name}.yaml")[0] is RECIPE


def test_planning_imports_nothing_heavy():
    code = f"import sys, {type(RECIPE).__module__}; print({{'torch', 'numpy', 'tokenizers'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
