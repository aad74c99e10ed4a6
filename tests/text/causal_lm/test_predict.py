"""Generating text."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, GPT2LMHeadModel

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.text.causal_lm.recipe import RECIPE


def predict(model, typed, output=None, **options):
    RECIPE.predict(Path(model), PredictRequest(str(typed), output, {"max_new_tokens": 5, **options}, {}, print))


def test_greedy_text_is_transformers_own(published, encoder):
    prompt, model = "One morning a", AutoModelForCausalLM.from_pretrained(published)
    given = torch.tensor(encoder.encode([prompt]))
    tokens = model.generate(given, max_new_tokens=10, do_sample=False, suppress_tokens=range(320, 328))[0].tolist()
    assert prompt + RECIPE.load(published).predict(prompt, greedy=True, max_new_tokens=10) == encoder.decode(tokens)


def test_a_seed_repeats_and_leaves_the_callers_generator_alone(trained):
    model, state = RECIPE.load(Path(trained.model)), torch.get_rng_state()
    first, second = model.predict(["One", "One"], max_new_tokens=8)
    assert first != second
    assert model.predict("One", max_new_tokens=8, seed=1) == second
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("setting", [{"min_p": 0.9}, {"typical_p": 0.1}], ids=str)
def test_sampling_follows_the_models_generation_config(published, encoder, tmp_path, setting):
    model = AutoModelForCausalLM.from_pretrained(folder := shutil.copytree(published, tmp_path / "model"))
    model.generation_config.update(do_sample=True, **setting)
    model.generation_config.save_pretrained(folder)
    given, options = torch.tensor(encoder.encode(["One"])), {"max_new_tokens": 8, "temperature": 0.8, "top_p": 0.95}
    torch.manual_seed(0)
    tokens = model.generate(given, top_k=0, suppress_tokens=range(320, 328), **options)[0].tolist()
    ours, without = (RECIPE.load(it).predict("One", **options) for it in (folder, published))
    assert "One" + ours == encoder.decode(tokens) != "One" + without


def test_prompt_and_continuation_may_be_longer_than_the_context(published):
    """GPT-2 has no position past its context, so it would raise."""
    assert len(RECIPE.load(published).predict("One morning " * 30, max_new_tokens=40, greedy=True)) >= 20


def test_a_typed_prompt_is_continued(trained, capsys):
    predict(trained.model, "One morning")
    expected = RECIPE.load(Path(trained.model)).predict("One morning", max_new_tokens=5)
    assert capsys.readouterr().out == f"One morning{expected}\n"


def test_files_of_prompts_and_of_results(trained, tmp_path):
    (tmp_path / "prompts.txt").write_bytes("=1+1\r\n\r\nGrüße, \r\n".encode("utf-8-sig"))
    predict(trained.model, tmp_path / "prompts.txt", tmp_path / "out.jsonl")
    records = [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
    assert [record["prompt"] for record in records] == ["=1+1", "Grüße, "]

    predict(trained.model, tmp_path / "out.jsonl", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["prompt"] for row in csv.DictReader(file)] == ["'=1+1", "Grüße, "]


@pytest.mark.parametrize(
    ("typed", "options", "message"),
    [("promts.txt", {}, "no files found"), ("One", {"top_p": 2}, "top_p: .*less than or equal to 1")],
)
def test_a_missing_file_and_a_bad_option_are_refused(trained, typed, options, message):
    with pytest.raises(InputError, match=message):
        predict(trained.model, typed, **options)


def test_the_prompts_are_never_replaced(published, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("One morning\n")
    with pytest.raises(InputError, match="would replace an input"):
        predict(published, prompts, prompts)
    predict(published, prompts, tmp_path / "new/out.txt")
    assert (tmp_path / "new/out.txt").read_text().startswith("One morning")


@pytest.mark.parametrize("options", [{"greedy": True}, {"temperature": 1.5, "top_k": 50}, {"max_context": 12}], ids=str)
def test_a_batch_gives_the_answers_of_one_prompt_at_a_time(published, tmp_path, monkeypatch, options):
    """With prompts of many lengths, some past the context, and a penalty on repeats such as Qwen's models have."""
    folder = shutil.copytree(published, tmp_path / "model")
    (folder / "generation_config.json").write_text('{"repetition_penalty": 1.5, "eos_token_id": [0, 40, 50, 60, 70]}')
    prompts = ["One morning a fox met " * (number % 5) + "Rain"[: 1 + number % 4] for number in range(12)]
    model = RECIPE.load(folder)
    alone = [model.predict(it, max_new_tokens=12, seed=seed, **options) for seed, it in enumerate(prompts)]
    generate, sizes = GPT2LMHeadModel.generate, []
    monkeypatch.setattr(
        GPT2LMHeadModel, "generate", lambda *given, **more: sizes.append(len(given[1])) or generate(*given, **more)
    )
    (tmp_path / "in.txt").write_text("\n".join(prompts))
    predict(folder, tmp_path / "in.txt", tmp_path / "out.json", max_new_tokens=12, **options)
    assert [it["completion"] for it in json.loads((tmp_path / "out.json").read_bytes())] == alone
    assert (sizes[0], len(set(alone)) > 6) == (12, True)


def test_sampled_text_is_transformers_own(published, encoder):
    given, model = torch.tensor(encoder.encode(["One"])), AutoModelForCausalLM.from_pretrained(published)
    options = {"max_new_tokens": 10, "temperature": 0.8, "top_p": 0.9, "top_k": 40}
    torch.manual_seed(5)
    tokens = model.generate(given, do_sample=True, suppress_tokens=range(320, 328), **options)[0].tolist()
    assert "One" + RECIPE.load(published).predict("One", seed=5, **options) == encoder.decode(tokens)
