"""Nothing that a record holds is dropped in silence. The files in cases/ are made up, after public bug reports."""

import io
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import in_memory
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.chat.records import MOST_MESSAGES
from stagetune.training.text.causal_lm.data.documents import DocumentReader
from tests.text.causal_lm.chats import call, questions, tool, turns, write_records
from tests.text.causal_lm.test_data import inspected

CASES = Path(__file__).with_name("cases")
PAIR = {"question": "Why?", "answer": "So."}
SO = {"role": "assistant", "content": "So."}
CALLING = Chat(
    [
        *turns("Q"),
        {"role": "assistant", "content": "", "tool_calls": [call("f", town="Ely")]},
        {"role": "tool", "content": '{"at": 9}'},
        {"role": "assistant", "content": "A"},
    ],
    [tool("f", town="string")],
)


def chats_in(name, content, **settings):
    reader = DocumentReader(settings.pop("fields", ["text"]), **settings)
    return [Chat.from_json(it.text) for it in reader.documents([in_memory(name, content)])], reader


def case(name, **settings):
    return chats_in(name, (CASES / name).read_bytes(), **settings)[0]


def read(*records, **settings):
    return chats_in("a.jsonl", "\n".join(map(json.dumps, records)).encode(), **settings)[0]


def two_answers(**mark):
    messages = turns("Q", "WRONG", "Again?", "Right")
    return {"messages": [messages[0], messages[1] | mark, *messages[2:]]}


@pytest.mark.parametrize(
    ("name", "learnt"),
    [
        *((name, "It leaves at 6:00.") for name in ("loss_false", "train_false", "loss_weight_0")),
        *((f"parts_{name}", "It leaves at 6:00.") for name in ("value", "output_text", "bedrock")),
        ("messages_as_string", "It leaves at 6:00."),
        ("dpo_sharegpt_multiturn", "It leaves at 6:00."),
        ("kto_label_false", "It leaves at 7:10."),
        ("messages_plus_answer", "Which day?\nIt leaves at 6:00."),
        ("legacy_function_call", 'Let me look.\n{"name": "ferry_times", "arguments": {"town": "Amberdune"}}'),
        ("legacy_function_role", '{"name": "ferry_times", "arguments": {}}\nIt leaves at 6:00.'),
        ("sharegpt_function_call", '{"name": "ferry_times", "arguments": {"town": "Amberdune"}}\nIt leaves at 6:00.'),
    ],
)
def test_a_reported_file_is_read_as_its_author_meant(name, learnt):
    chats = case(f"{name}.jsonl")
    assert (chats[0].answer_text(), len(chats)) == (learnt, 1 if "kto" in name else 2)
    assert chats[0].system == ("Be brief." if "bedrock" in name else None)
    if "function" in name:
        assert [it["function"]["name"] for it in chats[0].tools] == ["ferry_times"]
        assert [it["content"] for it in chats[0].messages if it["role"] == "tool"] == ["9:00"] * ("Let" not in learnt)


@pytest.mark.parametrize(("name", "message"), [("choices", "the field 'choices'"), ("images", "images and sound")])
def test_a_reported_field_is_refused_with_the_setting_that_lets_it_go(name, message):
    with pytest.raises(InputError, match=rf"(?s)line 1: .*{message}.*data.ignore to \[{name}\]"):
        case(f"{name}_column.jsonl")
    assert len(case(f"{name}_column.jsonl", ignore=[name])) == 2


def test_a_saved_data_set_is_read_without_its_paperwork():
    found = inspected(path=CASES / "saved_to_disk")
    assert sum(it["documents"] for it in found["sources"]["text"].values() if isinstance(it, dict)) == 60
    assert len(found["learnt"]) == 20


def test_arrow_files_are_read_and_damage_is_named():
    table, sink = pa.Table.from_pylist([PAIR]), io.BytesIO()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write(table)
    assert chats_in("a.arrow", sink.getvalue())[0] == [Chat(turns("Why?", "So."))]
    with pytest.raises(InputError, match="the Arrow file is damaged"):
        chats_in("a.arrow", sink.getvalue()[:-40])


@pytest.mark.parametrize(
    "extra",
    [
        {"options": ["red", "blue"]},
        {"A": "Paris"},
        {"passage": "Ferries sail daily."},
        {"材料": "渡轮每天开。"},
        {"explanation": "Since it is."},
        {"final_answer": 42},
        {"answer_idx": 2},
        {"documents": [{"title": "t", "text": "Ferries sail."}]},
        {"whatever": "Two words"},
        {"audio": {"path": "a"}},
        {"scan": "page.png"},
        {"image_url": "pier"},
        {"label": 0},
        {"weight": 0.5},
        {"mask": "User"},
        {"is_correct": False},
        {"isCorrect": 0},
        {"verified": False},
        {"feedback": "thumbs_down"},
        {"meta": {"train": False}},
        {"task": "Translate the question into French."},
        {"file_name": "pier.jpg"},
        {"source": "A long article. " * 9},
        {"tool_info": {"name": "f", "description": "Looks it up."}},
    ],
    ids=lambda extra: next(iter(extra)),
)
@pytest.mark.parametrize("record", [PAIR, {"messages": turns("Why?", "So.")}], ids=["pair", "messages"])
def test_any_field_that_may_matter_is_refused_until_it_is_let_go(record, extra):
    (name,) = extra
    with pytest.raises(InputError, match=rf"data.ignore to \[{name}\]"):
        read(record | extra)
    assert read(record | extra, ignore=[name]) == [Chat(turns("Why?", "So."))]


@pytest.mark.parametrize(
    "extra", [{"system": "Be rude"}, {"response": "No."}, {"context": "It rains."}, {"history": [["a b", "c d"]]}]
)
def test_a_known_field_is_refused_where_it_has_no_place(extra):
    with pytest.raises(InputError, match=f"the field '{next(iter(extra))}' would be left out"):
        read({"messages": turns("Why?", "So.", system="Be brief")} | extra)


def test_metadata_and_repeats_pass_and_are_listed(tmp_path):
    extra = {"id": 7, "source": "the help desk", "createdAt": "1 May", "team": "piers", "meta": {"note": "a b"}}
    extra |= {"prompt_id": "a1", "input_tokens": 9, "tags": ["a b"], "solution": "So.", "images": [], "label": "faq"}
    extra |= {"score_chosen": 8.5, "tool_choice": "auto", "system_fingerprint": "fp1", "is_correct": True}
    extra |= {"reasoning": "off", "thinking": {"type": "enabled", "budget_tokens": 9}, "reasoning_effort": "low"}
    extra |= {"n": 1, "filename": "times.pdf", "reviewed_by": "Ann Lee", "correctness": 0}
    write_records(tmp_path / "a.jsonl", ({"messages": turns(it, "So."), "prompt": it} | extra for it in questions(60)))
    found = inspected(path=tmp_path / "a.jsonl")
    assert found["learnt"] == ["So."] * 20
    assert found["left_out"] == dict.fromkeys([*extra.keys() - {"images"}, "prompt"], 60)


def test_letting_a_field_go_takes_its_other_names_and_nothing_else():
    record = {"messages": turns([{"text": "Why?"}], "So."), "system_prompt": "Be brief", "functions": [tool("f")]}
    record |= {"content": "A page.", "text": "All of it."}
    assert read(record, ignore=["system", "tools", "content", "text"], format="chat") == [Chat(turns("Why?", "So."))]


def test_named_halves_leave_no_field_behind():
    with pytest.raises(InputError, match="'choices'"):
        read({"q": "Why?", "a": "So.", "choices": ["So.", "Not so."]}, fields=["q", "a"], format="chat")


@pytest.mark.parametrize(
    "mark",
    [
        {"masked": True},
        {"label": False},
        {"weight": 0},
        {"train": "False"},
        {"lossMask": 0},
        {"training": False},
        {"kto_tag": False},
    ],
    ids=str,
)
def test_a_marked_answer_is_only_context(mark):
    assert read(two_answers(**mark))[0].answer_text() == "Right"
    assert read(PAIR | mark) == []
    opposite = {name: name != "masked" for name in mark}
    assert read(two_answers(**opposite)) == [Chat(two_answers()["messages"])]


@pytest.mark.parametrize("mark", [{"loss_weight": 0.3}, {"skip": True}, {"train_detail": [{"begin_offset": 3}]}])
def test_a_mark_that_cannot_be_honoured_is_refused(mark):
    with pytest.raises(InputError, match=next(iter(mark))):
        read(two_answers(**mark))


def test_what_is_not_learnt_is_counted():
    record = two_answers(loss=False)
    record["messages"] += turns("Thanks")
    repairs = chats_in("a.json", json.dumps(record).encode())[1].repairs
    assert repairs == {"answers_marked_not_to_be_learnt": 1, "messages_after_the_last_answer_skipped": 1}


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Why?", "chosen": "So.", "rejected": "No idea."},
        {"prompt": turns("Why?"), "chosen": turns("", "So.")[1:], "rejected": turns("", "No idea.")[1:]},
        {"prompt": "Why?", "chosen": turns("Why?", "So."), "rejected": turns("Why?", "No idea.")},
        {"chosen": turns("Why?", "So."), "rejected": turns("Why?", "No idea.")},
        {"messages": turns("Why?", "So."), "chosen": turns("Why?", "So."), "rejected": turns("Why?", "No idea.")},
        {"messages": turns("Why?"), "completion": [{"type": "text", "text": "So."}]},
        {"messages": list(map(json.dumps, turns("Why?", "So.")))},
        {"conversations": {"from": ["human", "gpt"], "value": ["Why?", "So."]}},
        {"contents": [{"role": "user", "parts": [{"text": "Why?"}]}, {"role": "model", "parts": ["So", "."]}]},
        {"messages": turns([{"type": "text", "content": "Why?"}], [{"type": "text", "text": {"value": "So."}}])},
        {"query": "Why?", "response": "So.", "rejected_response": "No idea."},
        {"input": {"messages": turns("Why?")}, "preferred_output": turns("", "So.")[1:], "non_preferred_output": "No"},
        {"conversation": [{"system": "", "input": "Why?", "output": "So."}]},
        {"conversation": [{"human": "Why?", "assistant": "So."}]},
        {"messages": [{"role": "prompter", "text": "Why?"}, {"role": "Chatbot", "text": "So."}]},
        {"messages": [{"type": "human", "content": "Why?"}, {"author": "bot", "content": "So."}]},
        {"messages": [*turns("Why?"), {"role": "assistant", "content": None, "refusal": "So."}]},
    ],
)
def test_more_shapes_are_the_same_chat(record):
    assert read(record) == [Chat(turns("Why?", "So."))]


@pytest.mark.parametrize(
    "record",
    [
        PAIR | {"reasoning": "Hm."},
        {"messages": [*turns("Why?"), {"role": "assistant", "content": "So.", "thinking": "Hm."}]},
        {"messages": turns("Why?", [{"type": "thinking", "thinking": "Hm.", "signature": "x"}, {"text": "So."}])},
        {"messages": turns("Why?", [{"text": "Hm.", "thought": True}, {"text": "So."}])},
        {"messages": turns("Why?", [{"reasoningContent": {"reasoningText": {"text": "Hm."}}}, {"text": "So."}])},
        {"messages": [*turns("Why?"), {"role": "assistant", "channel": "analysis", "content": "Hm."}, SO]},
        {"input": "Why?", "output": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}, SO]},
    ],
)
def test_reasoning_is_kept_wherever_it_is_written(record):
    assert read(record)[0].messages[1] == {"role": "assistant", "content": "So.", "reasoning_content": "Hm."}
    assert read(record, ignore=["reasoning"]) == [Chat(turns("Why?", "So."))]


def _schema(key):
    return {"name": "f", key: tool("f", town="string")["function"]["parameters"]}


@pytest.mark.parametrize(
    ("asked", "result", "tools"),
    [
        (
            {"role": "assistant", "content": None, "tool_calls": json.dumps([{"name": "f", "args": {"town": "Ely"}}])},
            {"role": "ipython", "content": {"at": 9}},
            json.dumps([_schema("parameters")]),
        ),
        (
            {"role": "assistant", "content": [{"type": "tool_use", "name": "f", "input": {"town": "Ely"}}]},
            {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": '{"at": 9}'}]}]},
            [_schema("input_schema")],
        ),
        (
            {
                "role": "model",
                "parts": [{"functionCall": {"name": "f", "args": {"town": "Ely"}}, "thoughtSignature": "x"}],
            },
            {"role": "user", "parts": [{"functionResponse": {"response": {"at": 9}}}]},
            [{"functionDeclarations": [_schema("parameters")]}],
        ),
        (
            {"role": "assistant", "content": [{"toolUse": {"name": "f", "input": {"town": "Ely"}}}]},
            {"role": "user", "content": [{"toolResult": {"content": [{"json": {"at": 9}}], "status": "success"}}]},
            {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": _schema("json")["json"]}}}]},
        ),
        (
            {"type": "function_call", "name": "f", "arguments": json.dumps('{"town": "Ely"}')},
            {"type": "function_call_output", "output": '{"at": 9}'},
            [{"type": "function", **_schema("parameters")}],
        ),
        (
            {"role": "tool_call", "content": '{"name": "f", "arguments": {"town": "Ely", "pier": null}}'},
            {"role": "tool_response", "content": '{"at": 9}'},
            [json.dumps(tool("f", town="string"))],
        ),
    ],
)
def test_every_way_to_write_a_call_is_the_same_chat(asked, result, tools):
    first, _, _, last = CALLING.messages
    assert read({"messages": [first, asked, result, last], "tools": tools}) == [CALLING]


def test_a_table_adds_nothing_to_a_call_and_a_null_that_was_meant_stays():
    calls = [call("f", town="Ely", seats=2), call("f", town="Rye"), call("g", seats=0.5)]
    tools = [tool("f", town="string", seats="integer"), tool("g", seats="number")]
    records = [
        {"prompt": "Q", "completion": [{"role": "assistant", "tool_calls": [it]}], "tools": tools} for it in calls
    ]
    pq.write_table(pa.Table.from_pylist(records), sink := io.BytesIO())
    chats = chats_in("a.parquet", sink.getvalue())[0]
    assert [it.answer_text() for it in chats] == [json.dumps(it["function"]) for it in calls]
    assert chats[0].tools == tools
    rows = pa.array([{"messages": [*turns("Q"), *it["completion"]]} for it in records]).to_pylist()
    assert read(*rows)[1].answer_text() == json.dumps(calls[1]["function"])  # a table, written back as JSON
    meant = {"messages": [*turns("Q"), {"role": "assistant", "tool_calls": [call("f", town=None)]}], "tools": tools}
    assert '{"town": null}' in read(meant)[0].answer_text()


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": str(turns("Q", "A"))}, "the messages are a string that is not JSON"),
        ({"input": "Q", "output": [{"text": "Ely", "label": "town"}]}, "is more than text"),
        ({"question": "Q", "answer": {"text": ["a", "b"]}}, "is not text"),
        ({"messages": turns([{"type": "text", "text": "Q", "image": "a"}], "A")}, "images and sound are not read"),
        ({"messages": [*turns("Q", "A"), {"role": "thought", "content": "Hm."}]}, "reasoning that no answer follows"),
        ({"messages": "Hello"}, "'messages' is a string"),
        ({"messages": turns("Q", [{"type": "text", "words": "A b"}])}, "a part has 'words'"),
        ({"messages": turns([{"image": {"format": "png"}}], "A")}, "images and sound are not read"),
        (
            {"messages": [*turns("Q"), {"role": "gpt", "function_call": {"name": "f", "arguments": "{a"}}]},
            "JSON object",
        ),
        ({"messages": turns(*"QA" * (MOST_MESSAGES // 2 + 1))}, "10,002 messages, and the most is 10,000"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_refusal_names_the_true_cause(record, message):
    with pytest.raises(InputError, match=message):
        read(record)
