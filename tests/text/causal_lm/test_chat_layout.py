"""What templates make of chats: all of a chat reaches the tokens, the same every day, in linear time."""

import json
from datetime import datetime

import pytest
from transformers.utils import chat_template_utils

from stagetune.training.base.errors import InputError
from stagetune.training.text.causal_lm.chat import template as layout
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.chat.records import read_chat
from stagetune.training.text.causal_lm.recipe import RECIPE
from stagetune.training.text.causal_lm.tokenizer import END_OF_TEXT
from tests.text.causal_lm.chats import CHATML, call, published_template, questions, turns, write_records
from tests.text.causal_lm.test_chat_data import learnt, template_of
from tests.text.causal_lm.test_chat_reading import CALLING, CASES, case, two_answers
from tests.text.causal_lm.test_data import configured

FERRY = '{"town": "Amberdune"}'


def source_of(name):
    return (CASES / name).read_text() if name.endswith(".jinja") else published_template(name)


def text_of(template, rows, mask=lambda row: slice(None)):
    return "".join(template.encoder.decode(row.tokens[mask(row)].tolist(), special=True) for row in rows)


def answers_of(template, chat):
    return text_of(template, template.rows(chat), lambda row: row.is_answer).replace(END_OF_TEXT, "")


@pytest.mark.parametrize("file", ["tool_args_string.jsonl", "tool_calls_nulls.parquet", "sharegpt_function_call.jsonl"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("qwen2_5", f'<tool_call>\n{{"name": "ferry_times", "arguments": {FERRY}}}\n</tool_call><|im_end|>\n'),
        ("llama3_1", f'{{"name": "ferry_times", "parameters": {FERRY}}}<|eot_id|>'),
        ("tools.jinja", f"CALL ferry_times {FERRY}"),
    ],
    ids=["qwen", "llama", "tools"],
)
def test_calls_are_rendered_as_transformers_documents_them(tmp_path, file, name, expected):
    template, chat = template_of(tmp_path, source_of(name)), case(file)[0]
    assert answers_of(template, chat).startswith(expected)
    documented = [
        chat.messages[0],
        {"role": "assistant", "content": "", "tool_calls": [call("ferry_times", **json.loads(FERRY))]},
    ]
    documented += [{"role": it["role"], "content": it["content"]} for it in chat.messages[2:]]
    tools = json.loads((CASES / "tool_args_string.jsonl").read_text().splitlines()[0])["tools"]
    theirs = template.encoder.tokenizer.apply_chat_template(documented, tools, tokenize=False)
    assert text_of(template, template.rows(chat)[-1:]).removesuffix(END_OF_TEXT) == theirs.removesuffix(END_OF_TEXT)


@pytest.mark.parametrize("arguments", ["'' + c.function.arguments", "c.function.arguments"], ids=["joins", "prints"])
def test_a_template_that_expects_arguments_as_text_gets_json(tmp_path, arguments):
    source = source_of("tools.jinja").replace("c.function.arguments | tojson", arguments)
    assert answers_of(template_of(tmp_path, source), CALLING) == 'CALL f {"town": "Ely"}A'


@pytest.mark.parametrize(
    ("file", "name", "missing", "setting"),
    [
        ("reasoning_content", "tools.jinja", "the reasoning", "reasoning"),
        ("think_tags", "drops_thoughts.jinja", "the reasoning", "reasoning"),
        ("tools_unrendered", "drops_thoughts.jinja", "the tools", "tools"),
        ("legacy_function_call", "llama3_1", "the text beside a tool call", "preamble"),
    ],
)
def test_what_a_template_leaves_out_is_refused_until_it_is_let_go(tmp_path, file, name, missing, setting):
    template = template_of(tmp_path, source_of(name))
    with pytest.raises(InputError, match=rf"(?s)it leaves {missing} out.*data.ignore to \[{setting}\]"):
        template.rows(case(f"{file}.jsonl")[0])
    assert answers_of(template, case(f"{file}.jsonl", ignore=[setting])[0]).startswith(("It leaves", '{"name"'))


@pytest.mark.parametrize(
    ("source", "messages", "missing"),
    [
        (CHATML.replace("messages", "messages if m.role != 'system'"), turns("a", "a", system="a"), "a system message"),
        (CHATML.replace("m.content", "m.content[:40]"), turns("a" * 50, "a"), "part of what the user says"),
        (
            CHATML,
            [*turns("Q"), {"role": "assistant", "content": "A", "refusal": "I will not."}],
            "a message's 'refusal'",
        ),
        (
            source_of("tools.jinja").replace("messages", "messages if m.role != 'tool'"),
            CALLING.messages,
            "a tool's result",
        ),
        (source_of("tools.jinja").replace("{{ c.function.arguments | tojson }}", ""), CALLING.messages, "tool calls"),
    ],
    ids=["system", "cut", "own key", "result", "arguments"],
)
def test_any_other_part_must_reach_the_rendering_too(tmp_path, source, messages, missing):
    with pytest.raises(InputError, match=f"it leaves {missing} out"):
        learnt(template_of(tmp_path, source), {"messages": messages})


def test_a_prompt_to_answer_must_reach_the_rendering_too(tmp_path):
    with pytest.raises(InputError, match="it leaves the tools out"):
        template_of(tmp_path, CHATML).prompt(CALLING.before(1))


@pytest.mark.parametrize("name", ["qwen3", None])
def test_every_turns_reasoning_is_learnt_where_the_template_has_a_place_for_it(tmp_path, name):
    template = template_of(tmp_path, name and source_of(name))
    assert "<think>\nREASON: the winter" in answers_of(template, case("reasoning_content.jsonl")[0])
    assert answers_of(template, case("think_tags.jsonl")[0]).count("REASON") == 2


def test_the_plain_template_shows_tools_and_calls(tmp_path):
    template = template_of(tmp_path, None)
    assert text_of(template, template.rows(CALLING)).startswith(f"Tools:\n{json.dumps(CALLING.tools)}")
    assert answers_of(template, CALLING) == '{"name": "f", "arguments": {"town": "Ely"}}A'


def test_a_chat_has_the_same_tokens_tomorrow(tmp_path, monkeypatch):
    class Tomorrow(datetime):
        now = staticmethod(lambda: datetime(2031, 1, 2))

    template, chat = template_of(tmp_path, source_of("llama3_2")), Chat(turns("Q", "A"))
    monkeypatch.setattr(chat_template_utils, "datetime", Tomorrow)
    theirs = template.encoder.tokenizer.apply_chat_template(chat.messages, tokenize=False)
    assert text_of(template, template.rows(chat)) == theirs.replace("02 Jan 2031", "26 Jul 2024") + END_OF_TEXT
    assert "26 Jul 2024" in template.encoder.decode(template.prompt(chat.before(1)))


@pytest.mark.parametrize("answer", ["e", "d", "|", "<"])
def test_a_one_letter_answer_is_not_sought_in_the_end_token(tmp_path, answer):
    thinking = CHATML.replace("assistant\n' }}{% endif", "assistant\n<think>' }}{% endif")
    assert learnt(template_of(tmp_path, thinking), {"messages": turns("Q", answer)}) == [
        "_" * 20 + f"{answer}<|im_end|>\n"
    ]


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "qwen3", "smollm2", "gemma3"])
def test_a_long_chat_gets_the_rows_that_it_would_turn_by_turn(tmp_path, monkeypatch, name):
    messages = turns(*(f" turn {number} " for number in range(12)), system="Be brief")
    messages[4] |= {"train": False}
    messages += CALLING.messages if name in ("qwen2_5", "llama3_1", "qwen3") else []
    template, chat = template_of(tmp_path, source_of(name)), read_chat({"messages": messages}, "here")

    def laid_out():
        return [(it.tokens.tolist(), it.is_answer.tolist(), it.is_masked.tolist()) for it in template.rows(chat)]

    quick = laid_out()
    monkeypatch.setattr(layout, "_FEW_REPLIES", 100)
    assert quick == laid_out()


def test_the_work_on_a_chat_follows_its_length(tmp_path, monkeypatch):
    template, rendered = template_of(tmp_path, CHATML), []
    render = template.encoder.tokenizer.apply_chat_template

    def counted(messages, *more, **options):
        rendered.append(len(messages))
        assert sum(rendered) < 12 * 2000
        return render(messages, *more, **options)

    monkeypatch.setattr(template.encoder.tokenizer, "apply_chat_template", counted)
    assert answers_of(template, Chat(turns(*"QA" * 1000))) == "A<|im_end|>\n" * 1000
    rendered.clear()
    template.encoder.tokenizer.chat_template = source_of("qwen3")
    with pytest.raises(InputError, match="rewrites earlier turns, so the most is 200 replies, and this has 1,000"):
        template.rows(Chat(turns(*"QA" * 1000)))


def inspected_with(folder, source, **data):
    template_of(folder / "tokenizer", source)
    write_records(folder / "a.jsonl", ({"system": it, **two_answers(loss=False)} for it in questions(1)))
    write_records(folder / "b.jsonl", [{"question": "Why not?", "answer": "So."}])
    data |= {"path": folder / "a.jsonl", "split": {"validation": folder / "b.jsonl", "test": 0}}
    settings = {"tokenizer.init": str(folder / "tokenizer")} if source else {}
    return RECIPE.inspect(configured(data=data, **settings, **{"predictor.init": "scratch:tiny"})).document["learnt"]


def test_inspect_shows_the_exact_text_that_the_loss_is_on(tmp_path):
    assert inspected_with(tmp_path, CHATML) == ["Right<|im_end|>\n"]
    assert inspected_with(tmp_path, None) == [f"Right{END_OF_TEXT}"]
    before = len(f"_system\n{questions(1)[0]}_\n_user\nQ_\n_assistant\nWRONG_\n_user\nAgain?_\n_assistant\n")
    assert inspected_with(tmp_path, CHATML, context=before + 1) == ["Ri"]


@pytest.mark.parametrize("source", [CHATML, source_of("qwen3")], ids=["stable", "rewriting"])
def test_a_marked_answer_is_not_learnt_even_when_the_prompts_are(tmp_path, source):
    (text,) = inspected_with(tmp_path, source, loss="all")
    assert ("parcel" in text, "WRONG" in text, "Right" in text) == (True, False, True)


def test_inspect_needs_no_network(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    found = RECIPE.inspect(configured(**{"data.path": CASES / "saved_to_disk", "predictor.init": "no/such"})).document
    assert found["learnt"][0] == "It leaves at 6:00."
    assert "without the model's template: no/such is not a folder here" in found["warnings"][-1]
