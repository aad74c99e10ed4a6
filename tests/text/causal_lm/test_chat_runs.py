"""Whole runs on chats."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from sacrebleu import sentence_chrf
from transformers import AutoModelForCausalLM, AutoTokenizer

import stagetune
from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.loading import load_config
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.recipes import RECIPES
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.data.chat_samples import Samples
from stagetune.training.text.causal_lm.predict import _question
from stagetune.training.text.causal_lm.recipe import RECIPE
from tests.support.facts import tells
from tests.support.runs import Recorder, plan_of, ran, run_inline, stage
from tests.text.causal_lm.chats import ANSWER, CHATML, call, questions, turns, write_records
from tests.text.causal_lm.test_chat_reading import CALLING
from tests.text.causal_lm.test_data import configured

SYSTEM = "Hi"


def write(folder, init, **predictor):
    for seed, (name, count) in enumerate({"a": 60, "b": 5, "c": 12}.items()):
        chats = ({"messages": turns(question, ANSWER, system=SYSTEM)} for question in questions(count, seed))
        write_records(folder / f"{name}.jsonl", chats)
    settings = {
        "recipe": "causal-lm",
        "data": {"path": "a.jsonl", "context": 96, "split": {"validation": "b.jsonl", "test": "c.jsonl"}},
        "predictor": {"init": str(init), "steps": 2, "batch_size": 8, "validate_every": 100, **predictor},
    }
    (folder / "chat.yaml").write_text(json.dumps(settings))
    return folder / "chat.yaml"


@pytest.fixture(scope="module")
def base(published, tmp_path_factory):
    """Its template ends a turn with a token that its config does not know as an end."""
    folder, tokenizer = tmp_path_factory.mktemp("base"), AutoTokenizer.from_pretrained(published)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.chat_template = CHATML
    tokenizer.save_pretrained(folder)
    config = AutoModelForCausalLM.from_pretrained(published).config
    config.update({"n_positions": 128, "n_embd": 32, "initializer_range": 0.05})
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tuned(base, tmp_path_factory):
    config = write(tmp_path_factory.mktemp("tuned"), base, steps=80, learning_rate=0.01)
    return SimpleNamespace(config=config, result=run_inline(config))


def test_the_model_gives_the_taught_answer_and_stops_here_and_in_transformers(tuned):
    model, question = stagetune.load(tuned.config), questions(1, 9)[0]
    assert model.predict(question, greedy=True) == ANSWER
    assert model.predict(turns(question), greedy=True) == ANSWER
    assert model.predict({"question": question, "answer": "No."}, greedy=True) == ANSWER
    assert model.predict([{"messages": turns(question)}, question], greedy=True) == [ANSWER] * 2
    tokenizer = AutoTokenizer.from_pretrained(tuned.result.model)
    asked = tokenizer.apply_chat_template(
        turns(question, system=SYSTEM), add_generation_prompt=True, return_tensors="pt"
    )
    written = AutoModelForCausalLM.from_pretrained(tuned.result.model).generate(**asked, max_new_tokens=30)
    assert tokenizer.decode(written[0, asked["input_ids"].shape[1] :]) == f"{ANSWER}<|im_end|>"


def test_the_gate_reads_the_loss_on_the_answers(tuned, base):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(base), AutoTokenizer.from_pretrained(base)
    count, losses = len(tokenizer(f"{ANSWER}<|im_end|>\n")["input_ids"]), []
    for question in questions(12, 2):
        tokens = tokenizer.apply_chat_template(turns(question, ANSWER, system=SYSTEM), return_tensors="pt")["input_ids"]
        labels = tokens.clone()
        labels[:, :-count] = -100
        losses.append(model(tokens, labels=labels).loss.item())
    result = tuned.result
    assert result.metrics["initial"]["loss"] == pytest.approx(sum(losses) / 12, rel=1e-5)
    assert (result.versus["initial"], result.promoted, result.seen) == ("better", True, 0)
    page = Path(result.report).read_text()
    assert page.index("It is the champion.") < page.index("This model is better")
    assert "<th>Prompt</th><th>Reference</th><th>This model</th><th>Starting model</th>" in page
    assert re.search(rf">{ANSWER}</td>\s*<td[^>]*>{ANSWER}</td>", page)
    assert ran(run_inline(tuned.config)) == []


def test_predict_reads_records_and_ignores_their_answers(tuned, tmp_path):
    first, second, third = questions(3, 9)
    write_records(tmp_path / "in.jsonl", [{"messages": turns(first, "No.")}, {"question": second}, third])
    told = []
    request = PredictRequest(str(tmp_path / "in.jsonl"), tmp_path / "out.json", {"greedy": True}, {}, told.append)
    RECIPE.predict(Path(tuned.result.model), request)
    expected = [{"prompt": prompt, "completion": ANSWER} for prompt in (first, second, third)]
    assert json.loads((tmp_path / "out.json").read_text()) == expected
    assert repr(SYSTEM) in told[-1]


@pytest.mark.parametrize("fields", [["q", "a"], ["answer", "question"]])
def test_predict_asks_what_training_would_of_named_fields(tuned, tmp_path, fields):
    write_records(tmp_path / "in.jsonl", [dict(zip(fields, ("Why?", "So."), strict=True)) | {"context": "Rain."}])
    options, data = {"max_new_tokens": 1}, {"text_field": fields}
    request = PredictRequest(str(tmp_path / "in.jsonl"), tmp_path / "out.json", options, data, print)
    RECIPE.predict(Path(tuned.result.model), request)
    assert json.loads((tmp_path / "out.json").read_text())[0]["prompt"] == "Why?\n\nRain."


def test_the_untouched_base_stays_in_the_table_after_a_warm_start(tuned, tmp_path):
    config = shutil.copytree(tuned.config.parent, tmp_path / "copy") / tuned.config.name
    write_records(config.parent / "a.jsonl", ({"prompt": it, "completion": "No."} for it in questions(20, 5)))
    result = run_inline(config, "warm_start=true", "predictor.steps=2", "validate.prompts=[]")
    assert result.metrics["initial"] == tuned.result.metrics["initial"]
    assert result.metrics["champion"] == tuned.result.metrics["model"]


@pytest.mark.parametrize("loss", ["answers", "all"])
def test_cut_answers_are_counted_and_the_loss_takes_the_tokens_asked_for(base, tmp_path, loss):
    config, recorder = write(tmp_path, base, steps=1, batch_size=9), Recorder()
    said = [("Why?", "So."), ("Why not?", "z" * 200), ("z" * 200, "So.")]
    records = [{"messages": turns(*it)} for it in said]
    records[0]["messages"][:0] = [*turns("Hm?"), {"role": "assistant", "content": "Wrong", "train": False}]
    write_records(tmp_path / "a.jsonl", records)
    result = run_inline(config, f"data.loss={loss}", "validate.prompts=[]", observers=[recorder])
    assert any("(96 tokens): 2. " in it and "keeping no answer: 1." in it for it in result.warnings)
    samples = Samples(*(Path(stage(result, it).path) for it in ("finetune-tokenizer", "build-buckets")), "train")
    batch = samples.read(samples.buckets[0], torch.arange(2).numpy())
    expected = batch.is_answer.sum() if loss == "answers" else batch.is_real.sum() - 2 - batch.is_masked.sum()
    assert AutoTokenizer.from_pretrained(base).decode(batch.tokens[batch.is_masked]) == "Wrong<|im_end|>\n"
    assert batch.tokens.shape == (2, 97)
    assert recorder.of_kind("step")[0]["metrics"]["tokens"] == expected


def test_a_fresh_model_learns_from_weighted_sources_and_keeps_its_template(tmp_path):
    config = write(tmp_path, "scratch:tiny", architecture={"num_hidden_layers": 1, "hidden_size": 16})
    write_records(tmp_path / "d.jsonl", [{"question": it, "answer": "No."} for it in questions(10, 7)])
    sources = {"many": str(tmp_path / "a.jsonl"), "few": str(tmp_path / "d.jsonl")}
    result = run_inline(
        config, f"data.path={json.dumps(sources)}", "data.weights={many: 1, few: 1}", "validate.prompts=[]"
    )
    assert stage(result, "build-buckets").summary.startswith("120 chats")
    rendered = AutoTokenizer.from_pretrained(result.model).apply_chat_template(turns("Q", "A"), tokenize=False)
    assert rendered == Chat(turns("Q", "A")).transcript() + "<|endoftext|>"


def test_init_says_when_it_reads_chats_as_text(tmp_path):
    write_records(tmp_path / "a.jsonl", [{"text": it, "instruction": it, "output": ANSWER} for it in questions(30)])
    assert "set data.format to chat" in RECIPE.suggest(configured(data={"path": tmp_path / "a.jsonl"}), "a.jsonl")


def test_init_suggests_an_adapter_on_a_chat_model(tmp_path):
    write(tmp_path, "unused")
    (tmp_path / "new.yaml").write_text(RECIPE.suggest(configured(data={"path": tmp_path / "a.jsonl"}), "a.jsonl"))
    config = load_config(RECIPES, tmp_path / "new.yaml")[1]
    assert (config.data.format, config.predictor.lora.rank, config.data.split.test) == ("chat", 16, 0.25)
    assert config.predictor.init.endswith("-Instruct")


def test_a_bare_config_gets_what_init_would_choose(tmp_path):
    write_records(tmp_path / "a.jsonl", [{"question": it, "answer": "字" * 400} for it in questions(200)])
    (tmp_path / "init.yaml").write_text(RECIPE.suggest(configured(data={"path": tmp_path / "a.jsonl"}), "a.jsonl"))
    (tmp_path / "bare.yaml").write_text("recipe: causal-lm\ndata: {path: a.jsonl}")
    written, bare = (
        plan_of(tmp_path / f"{name}.yaml", "name=a", "data.format=chat").config for name in ("init", "bare")
    )
    assert bare.model_dump() == written.model_dump()
    config = plan_of(tmp_path / "bare.yaml").config
    assert (config.tokenizer.init, config.data.context) == ("HuggingFaceTB/SmolLM2-135M-Instruct", 2048)


def test_what_a_config_says_is_kept_and_the_context_fits_its_model(base, tmp_path):
    (tmp_path / "data").mkdir()
    for seed, name in enumerate(("train", "test")):
        write_records(
            tmp_path / f"data/{name}.jsonl", [{"question": it, "answer": "No."} for it in questions(30, seed)]
        )
    (tmp_path / "a.yaml").write_text("recipe: causal-lm\ndata: {path: data}")
    config = plan_of(tmp_path / "a.yaml", f"predictor.init={base}", "predictor.steps=3").config
    predictor, data = config.predictor, config.data
    assert (predictor.init, predictor.lora, predictor.steps, predictor.batch_size) == (str(base), None, 3, 8)
    assert (data.context, data.split.validation, data.split.test) == (128, 0.25, [str(tmp_path / "data/test.jsonl")])
    config = plan_of(tmp_path / "a.yaml", "predictor.lora=false", "data.context=64").config
    assert (config.predictor.lora, config.predictor.learning_rate, config.data.context) == (None, 5e-5, 64)


def test_held_out_prompts_are_answered_in_full(tuned):
    ours, initial = (tuned.result.metrics[name] for name in ("model", "initial"))
    model = stagetune.load(tuned.config)
    alone = [model.predict(it, greedy=True) for it in questions(12, 2)]
    assert ours["exact_match"] == alone.count(ANSWER) / 12 > 0.5
    assert ours["chrf"] == pytest.approx(sum(sentence_chrf(it, [ANSWER]).score for it in alone) / 12)
    assert ours["stopped"] == 1 > initial["stopped"]
    assert (initial["exact_match"], initial["chrf"] < 20, "tool_calls_parsed" in ours) == (0, True, False)
    assert stage(tuned.result, "validate").summary.endswith(f"{ours['exact_match']:.0%} of 12 exact")


def test_a_lower_loss_does_not_promote_a_model_whose_answers_are_worse(tuned, tmp_path):
    """A quarter of the test has a new answer. Learning mostly that one lowers the loss, and is mostly wrong."""
    config = shutil.copytree(tuned.config.parent, tmp_path / "copy") / tuned.config.name
    other = "Seek the heron by the mill."

    def write_chats(name, seed, answers):
        said = zip(questions(len(answers), seed), answers, strict=True)
        write_records(config.parent / name, ({"messages": turns(*it, system=SYSTEM)} for it in said))

    write_chats("a.jsonl", 11, [other, other, other, ANSWER] * 10)
    write_chats("b.jsonl", 12, [other, ANSWER] * 2)
    write_chats("c.jsonl", 13, [other, ANSWER, ANSWER, ANSWER] * 12)
    result = run_inline(config, "warm_start=true", "predictor.steps=60")
    ours, champion = result.metrics["model"], result.metrics["champion"]
    assert ours["loss"] < champion["loss"] / 2
    assert ours["exact_match"] <= 0.25 < champion["exact_match"]
    assert (result.promoted, result.champion, result.versus["champion"]) == (False, 1, "worse")
    assert tells(result.verdict[-1], "worse", "exact match")
    assert (
        run_inline(config, "warm_start=true", "predictor.steps=60", "validate.answers=0").versus["champion"] == "better"
    )


def test_a_rival_whose_template_has_no_place_for_calls_is_scored_on_them_all_the_same(tuned, tmp_path):
    config = shutil.copytree(tuned.config.parent, tmp_path / "copy") / tuned.config.name
    calling = {"role": "assistant", "tool_calls": [call("f", a=1)]}
    for seed, name in enumerate("abc", 20):
        write_records(
            tmp_path / f"copy/{name}.jsonl", ({"messages": [*turns(it), calling]} for it in questions(16, seed))
        )
    tiny = "predictor.architecture={num_hidden_layers: 1, hidden_size: 32, intermediate_size: 32}"
    result = run_inline(config, "predictor.init=scratch:tiny", tiny, "predictor.steps=60")
    matched = [result.metrics[name]["tool_calls_matched"] for name in ("model", "champion")]
    assert (matched, result.metrics["model"]["tool_calls_parsed"], result.promoted) == ([1, 0], 1, True)


def test_predict_drops_no_part_of_a_question(tuned):
    model, record = (
        stagetune.load(tuned.config),
        {"question": questions(1, 9)[0], "choices": ["a b"], "reference": "c d"},
    )
    with pytest.raises(InputError, match="the field 'choices' would be left out"):
        model.predict(record)
    assert model.predict(record, greedy=True, ignore=["choices"]) == ANSWER
    with pytest.raises(InputError, match="the field 'text' would be left out"):
        _question({"question": "Why?", "text": "A passage."}, "here", ["text"], ())
    marked = {"question": "Why?", "answer": ["So.", "Thus."], "ground_truth": "So it is.", "text": "Q: Why?"}
    assert _question(marked, "here", ["text"], ()) == Chat(turns("Why?"))


def test_a_prompt_is_shown_with_the_calls_and_results_that_followed_it():
    assert CALLING.unanswered().latest_text() == 'Q\n{"name": "f", "arguments": {"town": "Ely"}}\n{"at": 9}'
    assert Chat(turns("Q", "A", "Why?", system="Hi")).latest_text() == "Why?"
