"""Whole runs of the recipe."""

import json
import math
import shutil
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import WhitespaceSplit
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from stagetune.tasks.cache_data import cache_data
from stagetune.training.text.causal_lm.data.buckets import Windows
from stagetune.training.text.causal_lm.data.corpus import Corpus
from stagetune.training.text.causal_lm.demo import fable
from stagetune.training.text.causal_lm.recipe import RECIPE
from stagetune.training.text.causal_lm.scoring import Results, compare_columns, trigram_nats
from tests.support.runs import ran, run_inline, run_of, stage
from tests.text.causal_lm import case


def folder(result, name):
    return Path(stage(result, name).path)


def test_the_trainer_takes_new_windows_in_each_epoch_and_warns_of_many_passes(tmp_path, monkeypatch):
    epochs, read = [], Windows.read
    monkeypatch.setattr(Windows, "read", lambda self, ids, epoch=0: epochs.append(epoch) or read(self, ids, epoch))
    result = run_inline(
        case.write(tmp_path), "predictor.epochs=9", "predictor.batch_size=1000", "predictor.validate_every=9"
    )
    assert set(epochs) == set(range(9))
    (warning,) = result.warnings
    assert "passes over the source 'fables'" in warning


def test_overall_metrics_follow_the_weights(trained):
    sources = Results.read(folder(trained, "validate")).sources
    fables, weather = (sources[name].metrics()["bits_per_byte"] for name in ("fables", "weather"))
    assert trained.metrics["model"]["bits_per_byte"] == pytest.approx((2 * fables + weather) / 3)
    assert trained.metrics["model"]["perplexity"] == pytest.approx(math.exp(trained.metrics["model"]["loss"]))


def test_a_long_part_is_sampled_from_end_to_end(tmp_path):
    (tmp_path / "a.txt").write_text(" ".join(f"{number:07d}" for number in range(50_000)))
    config = case.write(tmp_path)
    config.write_text("recipe: causal-lm\ndata: {path: a.txt}\npredictor: {init: 'scratch:tiny'}")
    run = run_of(config)
    run.execute(cache_data)
    corpus = Corpus(Path(stage(run.result(), "cache-data").path))
    passages = list(corpus.passages(corpus.parts("train")[0], 40_000))
    assert sum(len(passage.text) for passage in passages) == pytest.approx(40_000, rel=0.15)
    starts = [int(passage.text.split()[0]) for passage in passages if passage.first]
    assert starts == pytest.approx(range(0, 45_000, 4500), abs=125)


def test_text_that_a_tokenizer_cannot_spell_is_not_free(published, tmp_path):
    start, words = shutil.copytree(published, tmp_path / "start"), {"<end>": 0, "<unk>": 1, "a": 2, "b": 3}
    tokenizer = Tokenizer(WordLevel(words, "<unk>"))
    tokenizer.pre_tokenizer = WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>", unk_token="<unk>").save_pretrained(start)
    random = Random(0)
    (tmp_path / "noise.txt").write_text(" ".join(random.randbytes(50).hex() for _ in range(400)))
    settings = {
        "recipe": "causal-lm",
        "data": {"path": "noise.txt", "context": 8},
        "predictor": {"init": "start", "steps": 1, "batch_size": 2},
        "validate": {"prompts": []},
        "runtime": {"micro_batch": 2},
    }
    (tmp_path / "lm.yaml").write_text(json.dumps(settings))
    result = run_inline(tmp_path / "lm.yaml")
    assert 4 < result.metrics["model"]["bits_per_byte"] < 8.5  # random hex digits hold 4 bits each
    assert result.versus["baseline"] != "better"


def test_continuing_a_published_model(published, tmp_path):
    random = Random(2)
    texts = {name: "\n".join(fable(random) for _ in range(count)) for name, count in (("a", 40), ("b", 5), ("c", 70))}
    for name, text in texts.items():
        (tmp_path / f"{name}.txt").write_text(text)
    settings = {
        "recipe": "causal-lm",
        "data": {"path": "a.txt", "context": 16, "split": {"validation": "b.txt", "test": "c.txt"}},
        "predictor": {"init": str(published), "steps": 10, "batch_size": 4, "learning_rate": 0.02},
        "validate": {"prompts": ["<b>One</b> morning"]},
    }
    (tmp_path / "lm.yaml").write_text(json.dumps(settings))
    result = run_inline(tmp_path / "lm.yaml")

    model, tokenizer = AutoModelForCausalLM.from_pretrained(published), AutoTokenizer.from_pretrained(published)
    tokens = torch.tensor([[0, *tokenizer(texts["c"])["input_ids"], 0]])
    windows = [tokens[:, start : start + 17] for start in range(0, tokens.shape[1] - 1, 16)]
    with torch.no_grad():
        nats = sum(model(window, labels=window).loss.item() * (window.shape[1] - 1) for window in windows)
    initial = result.metrics["initial"]
    assert initial["loss"] == pytest.approx(nats / (tokens.shape[1] - 1), rel=1e-5)
    assert initial["bits_per_byte"] == pytest.approx(nats / len(texts["c"]) / math.log(2), rel=1e-5)

    assert result.metrics["model"]["loss"] < initial["loss"]
    assert result.versus["initial"] == "better"
    assert type(AutoModelForCausalLM.from_pretrained(result.model)) is type(model)
    assert AutoTokenizer.from_pretrained(result.model)(texts["b"]) == tokenizer(texts["b"])
    page = Path(result.report).read_text()
    assert "Starting model" in page
    assert "&lt;b&gt;One&lt;/b&gt; morning" in page


def test_a_lower_loss_from_smaller_tokens_does_not_win_and_a_warm_start_keeps_the_tokenizer(tmp_path):
    config = case.write(tmp_path)
    config.write_text(config.read_text().replace("test: 0.4", "test: 0.75"))  # enough passages for a verdict
    first = run_inline(config, "tokenizer.vocab_size=400")
    second = run_inline(config, "tokenizer.init=scratch:characters")
    ours, champion = second.metrics["model"], second.metrics["champion"]
    assert ours["loss"] < champion["loss"]
    assert ours["bits_per_byte"] > champion["bits_per_byte"]
    assert (second.versus["champion"], second.promoted) == ("worse", False)

    case.edit_data(tmp_path)
    third = run_inline(config, "tokenizer.init=scratch:characters", "warm_start=true")
    assert Path(third.model, "tokenizer.json").read_bytes() == Path(first.model, "tokenizer.json").read_bytes()
    assert third.metrics["model"]["loss"] < third.metrics["champion"]["loss"]


def test_new_weights_do_not_tokenize_again(tmp_path):
    config = case.write(tmp_path)
    run_inline(config, "predictor.steps=0")
    assert ran(run_inline(config, "predictor.steps=0", "data.weights.weather=5"))[0] == "build-buckets"


def test_the_baseline_is_a_probability_distribution_that_learns():
    training = b"abcabcabd" * 10
    for context in (b"ab", b"zb", b"zz"):
        following = [trigram_nats(training, [context, bytes([byte])])[1] for byte in range(256)]
        assert np.exp(-np.array(following)).sum() == pytest.approx(1)
    expected, odd = trigram_nats(training, [b"abcabc", b"cbacba"])
    assert expected < odd / 2


def test_too_few_passages_allow_no_verdict():
    assert compare_columns(np.ones(9), np.full(9, 2.0)).probability is None
    assert compare_columns(np.ones(10), np.full(10, 2.0)).verdict == "better"


def test_the_demo_runs(tmp_path):
    result = run_inline(RECIPE.write_demo(tmp_path), "predictor.steps=40", "predictor.validate_every=40")
    assert (result.versus["baseline"], result.warnings) == ("better", [])
