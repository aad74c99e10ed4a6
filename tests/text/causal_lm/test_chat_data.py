"""Reading chats, splitting them, and which of their tokens are learnt."""

import json

import pyarrow as pa
import pytest
from transformers import PreTrainedTokenizerFast

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import in_memory
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.chat.records import read_chat
from stagetune.training.text.causal_lm.chat.template import Template
from stagetune.training.text.causal_lm.data.documents import DocumentReader
from stagetune.training.text.causal_lm.preparation import train_characters
from stagetune.training.text.causal_lm.tokenizer import END_OF_TEXT, Encoder
from tests.text.causal_lm.chats import CHATML, questions, turns, write_records
from tests.text.causal_lm.test_data import inspected, splits

SHAPES = [
    {"messages": turns("Add\n\n2 2", "4", system="Be brief")},
    {"system": "Be brief", "prompt": "Add\n\n2 2", "completion": "4"},
    {"system_prompt": "Be brief", "question": "Add\n\n2 2", "answer": 4},
    {"system": "Be brief", "instruction": "Add", "input": "2 2", "output": "4"},
    {"system": "Be brief", "instruction": "Add", "question": "2 2", "output": "4"},
    {"system": "Be brief", "instruction": "Add", "question": "2 2", "answer": "4"},
    {"system": "Be brief", "instruction": "Add", "prompt": "Add\n\n2 2", "completion": "4"},
    {"prompt": turns("Add\n\n2 2", system="Be brief"), "completion": [{"role": "assistant", "content": "4"}]},
    {"system": "Be brief", "conversations": [{"from": "human", "value": "Add\n\n2 2"}, {"from": "gpt", "value": "4"}]},
    {"messages": turns([{"type": "text", "text": "Add\n\n2 2"}], "4", system="Be brief")},
]


def read(records, fields=("text",), format="auto"):
    reader = DocumentReader(fields, format=format)
    content = "\n".join(map(json.dumps, records)).encode()
    return [record.text for record in reader.documents([in_memory("a.jsonl", content)])], reader


@pytest.mark.parametrize("record", SHAPES)
def test_every_shape_is_the_same_chat(record):
    assert Chat.from_json(read([record])[0][0]) == Chat(SHAPES[0]["messages"])


def test_rows_of_one_table_may_have_different_shapes():
    records = [SHAPES[0], SHAPES[1], SHAPES[3]]
    rows = pa.array(records).to_pylist()
    assert len(set(read(rows)[0])) == 1


def test_naming_both_halves_as_text_fields_drops_no_answer():
    record = {"prompt": "Why?", "completion": "Because."}
    assert Chat.from_json(read([record], ["prompt", "completion"])[0][0]) == Chat(turns("Why?", "Because."))
    assert Chat.from_json(read([{"q": "Why?", "a": "So."}], ["q", "a"], "chat")[0][0]) == Chat(turns("Why?", "So."))
    texts, reader = read([record], ["prompt", "completion"], "text")
    assert texts == ["Why?"]
    assert "without their 'completion': 1" in next(reader.warnings())


@pytest.mark.parametrize("fields", [("q", "a"), ("answer", "question"), ("input", "a")])
def test_named_halves_keep_their_order_and_what_is_around_them(fields):
    record = {"system": "Be brief", "context": "2 2"} | dict(zip(fields, ("Add", "4"), strict=True))
    assert Chat.from_json(read([record], fields, "chat")[0][0]) == Chat(SHAPES[0]["messages"])


@pytest.mark.parametrize(("value", "text"), [(0, "0"), (False, "false"), (1, "1")])
def test_an_answer_may_be_any_number(value, text):
    assert Chat.from_json(read([{"messages": turns("Spam?", value)}])[0][0]) == Chat(turns("Spam?", text))


@pytest.mark.parametrize("system", [None, "Be brief"])
def test_a_greeting_is_no_answer(system):
    chat = Chat([*turns(system=system), {"role": "assistant", "content": "Welcome!"}, *turns("Why?", "So.")])
    assert (chat.prompt, chat.answer_text()) == ("Why?", "So.")


def test_a_text_field_wins_over_a_chat_unless_the_format_says_so():
    record = {"text": "Q: Why? A: Because.", "instruction": "Why?", "output": "Because."}
    texts, reader = read([record])
    assert texts == [record["text"]]
    assert "set data.format to chat" in next(reader.warnings())
    assert Chat.from_json(read([record], format="chat")[0][0]) == Chat(turns("Why?", "Because."))
    with pytest.raises(InputError, match="the field 'text' would be left out"):
        read([record | {"text": "A passage."}], format="chat")


def test_chats_without_an_answer_are_counted():
    texts, reader = read([{"messages": turns("Hello?")}, {"question": "Hm?", "answer": " "}, SHAPES[0]])
    assert (len(texts), reader.repairs) == (1, {"chats_without_an_answer_skipped": 2})


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"messages": [{"role": "narrator", "content": "a"}]}], "line 1: the role 'narrator' is unknown"),
        ([{"messages": ["a", "b"]}], "'a' is not a message"),
        ([{"messages": [{"role": "user", "said": "a"}]}], "is not a message"),
        ([{"role": "prompter", "text": "a", "parent_id": None}], "one message of a chat"),
        ([{"q": "a", "a": "b"}], r"set data.format to chat and data.text_field to \[PROMPT, ANSWER\]"),
        ([{"messages": turns([{"type": "image"}], "a cat")}], "images and sound are not read"),
        ([{"question": "a", "answer": ["b", "c"]}], "'answer' holds several answers"),
        ([SHAPES[0], {"text": "prose"}], "line 2: this is plain text, after chats"),
    ],
)
def test_what_cannot_be_read_as_a_chat_is_refused(records, message):
    with pytest.raises(InputError, match=message):
        read(records)


def test_a_prompt_is_in_one_split_whatever_its_answers_and_spelling():
    records = [{"prompt": spelt, "completion": spelt[::-1]} for it in questions(40) for spelt in (it, it.upper()[:-1])]
    found = splits("a.json", json.dumps(records), {"validation": 0.2, "test": 0.2})
    prompts = [{Chat.from_json(text).prompt.lower().strip("?") for text in texts} for texts in found.values()]
    assert (len(prompts), sum(map(len, prompts)), sum(map(len, found.values()))) == (3, 40, 80)


def test_chats_that_open_with_the_same_greeting_are_told_apart():
    assert len({Chat(turns("Hi!", "Hello.", question, "There.")).identity for question in questions(9)}) == 9


def test_too_few_records_are_not_cut_but_refused(tmp_path):
    texts = [f"Record {number} has a beginning and an end." for number in range(60)]
    found = splits("a.json", json.dumps(texts), {"validation": 0.05, "test": 0.05})
    assert sorted(text for part in found.values() for text in part) == sorted(texts)
    write_records(tmp_path / "a.jsonl", [{"text": text} for text in found["train"][:3]])
    with pytest.raises(InputError, match=r"too few to hold any out \(3 documents\)"):
        inspected(path=tmp_path / "a.jsonl")


def template_of(folder, source):
    """A token for each character. As in SmolLM2, the token that ends a turn also pads."""
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=train_characters(["abc"], 300), eos_token=END_OF_TEXT, pad_token="<|im_end|>"
    )
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.chat_template = source
    tokenizer.save_pretrained(folder)
    return Template(Encoder(folder))


def masked(tokenizer, tokens, mask):
    """The text, with _ for each token that is not learnt."""
    return "".join(tokenizer.decode([token]) if learnt else "_" for token, learnt in zip(tokens, mask, strict=True))


def learnt(template, record):
    rows = template.rows(read_chat(record, "here"))
    return [masked(template.encoder.tokenizer, row.tokens, row.is_answer) for row in rows]


MASKS = [
    ({"messages": turns("Q", "Yes")}, "_" * 20 + "Yes<|im_end|>\n"),
    ({"messages": turns("Q", "Q", system="Q")}, "_" * 31 + "Q<|im_end|>\n"),
    ({"messages": turns("Q", "A", "R", " B ")}, "_" * 20 + "A<|im_end|>\n" + "_" * 20 + " B <|im_end|>\n"),
    ({"prompt": turns("Q", "A", "R"), "completion": turns("", "B")[1:]}, "_" * 43 + "B<|im_end|>\n"),
]
"""What TRL 1.20's SFTTrainer learns from these records. The test after the next checks that."""


@pytest.mark.parametrize(("record", "expected"), MASKS)
def test_the_answers_and_their_ends_are_learnt(tmp_path, record, expected):
    assert learnt(template_of(tmp_path, CHATML), record) == [expected]


@pytest.mark.parametrize(("record", "expected"), MASKS)
def test_trl_has_the_same_masks(tmp_path, published, record, expected):
    import datasets
    import trl

    said = "{{ m.content + '<|im_end|>\n' }}"
    marked = CHATML.replace(
        "\n' + m.content + '<|im_end|>\n' }}",
        "\n' }}{% if m.role == 'assistant' %}{% generation %}"
        + said
        + "{% endgeneration %}{% else %}"
        + said
        + "{% endif %}",
    )
    tokenizer = template_of(tmp_path, marked).encoder.tokenizer
    settings = trl.SFTConfig(str(tmp_path), assistant_only_loss="messages" in record, use_cpu=True, report_to="none")
    trainer = trl.SFTTrainer(
        str(published), settings, train_dataset=datasets.Dataset.from_list([record]), processing_class=tokenizer
    )
    batch = trainer.data_collator([trainer.train_dataset[0]])
    assert masked(tokenizer, batch["input_ids"][0], batch["labels"][0] != -100) == expected


def test_a_turn_that_the_template_rewrites_later_gets_a_row_of_its_own(tmp_path):
    forgetful = CHATML.replace("m.content", "(m.content if loop.last else m.content.split('|')[-1])")
    rows = learnt(template_of(tmp_path, forgetful), {"messages": turns("Q", "hm|A", "R", "so|B")})
    assert rows == ["_" * 20 + "hm|A<|im_end|>\n", "_" * 43 + "so|B<|im_end|>\n"]


def test_a_template_that_moves_the_system_message_keeps_it_and_teaches_only_the_answer(tmp_path):
    moving = (
        "{% for m in messages[1:] %}{{ messages[0].content if loop.last and m.role == 'user' }}"
        "{{ m.content }};{% endfor %}"
    )
    assert learnt(template_of(tmp_path, moving), {"messages": turns("Q", "A", system="S")}) == [f"___A;{END_OF_TEXT}"]


def test_a_model_without_a_template_gets_a_plain_one(tmp_path):
    template = template_of(tmp_path, None)
    assert learnt(template, {"messages": turns("Q", "A")}) == ["_" * 20 + f"A{END_OF_TEXT}"]
    assert template.encoder.decode(template.prompt(Chat.asking("Q"))) == "User:\nQ\n\nAssistant:\n"


def test_what_a_template_refuses_or_drops_is_an_error(tmp_path):
    strict = "{{ raise_exception('no system role') if messages[0].role == 'system' }}" + CHATML
    with pytest.raises(InputError, match=r"begins 'Q'.*no system role"):
        learnt(template_of(tmp_path, strict), {"messages": turns("Q", "A", system="S")})
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}
    with pytest.raises(InputError, match="leaves tool calls out"):
        learnt(template_of(tmp_path, CHATML), {"messages": [*turns("Q"), call]})
