"""Generating text."""

import csv
import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from stagetune.training.pipeline.errors import InputError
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
