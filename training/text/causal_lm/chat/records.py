"""The common ways to write a chat down, all read as one list of messages."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.text.causal_lm.chat.chat import REASONING, Chat, Message
from stagetune.training.text.causal_lm.chat.fields import (
    Fault,
    is_blank,
    is_metadata,
    is_repeated_in,
    is_switch,
    leaves,
    letting_go,
    parsed,
    refuse_media_and_marks,
    take_marks,
)
from stagetune.training.text.causal_lm.chat.messages import (
    SYSTEM,
    THOUGHTS,
    TOOLS,
    MessageReader,
    is_message,
    only_context,
)
from stagetune.training.text.causal_lm.chat.tools import fit_calls, read_tools

MOST_MESSAGES = 10_000

TURNS = ("messages", "conversations", "conversation", "contents")
PAIRS = (
    ("instruction", "output"),
    ("instruction", "response"),
    ("prompt", "completion"),
    ("prompt", "response"),
    ("question", "answer"),
    ("question", "response"),
    ("query", "response"),
    ("input", "output"),
    ("input", "preferred_output"),
    ("prompt", "chosen"),
    ("question", "chosen"),
    ("instruction", "chosen"),
)
_PREFERRED = ("chosen", "preferred_output")
_REJECTED = ("rejected", "rejected_response", "rejected_messages", "non_preferred_output")
ANSWERS = (*_PREFERRED, "completion", "response", "output", "answer")
SHAPES = "messages, conversations (ShareGPT), prompt and completion, question and answer, or instruction and output"

_QUESTION = ("instruction", "prompt", "question", "query", "input", "context")  # in the order in which they are joined
_SERIALISED = re.compile(r"""\s*\[\s*\{\s*["']""")


def chat_keys(record: object) -> tuple[str, ...]:
    """The keys that make this record a chat, if any do."""
    if not isinstance(record, Mapping):
        return ()
    if key := next((key for key in TURNS if _holds_turns(record.get(key))), None):
        return (key,)
    pairs = [pair for pair in PAIRS if record.keys() >= set(pair)]  # in Parquet, a row has the others' keys too
    best = max(pairs, key=lambda pair: sum(record[key] is not None for key in pair), default=())
    return best or ("chosen",) * isinstance(record.get("chosen"), list)


def _holds_turns(value: object) -> bool:
    return isinstance(value, list) or is_message(value) or (isinstance(value, str) and bool(_SERIALISED.match(value)))


def is_laid_out(record: Mapping[str, Any], name: str) -> bool:
    """Whether that field is the record's chat over again as one text, as in Alpaca, and not a passage to go with it."""
    keys = chat_keys(record) or [asked for asked, _ in PAIRS if asked in record]
    text = record.get(name)
    return name not in keys and isinstance(text, str) and is_repeated_in(text, [parsed(record[key]) for key in keys])


def as_pair(record: Mapping[str, Any], asked: str, answered: str | None = None) -> dict[str, Any]:
    """A record whose prompt and answer have names of the user's own."""
    clashing = ("prompt", "completion", *TURNS)
    around = {
        f"own {key}" if key in clashing else key: it for key, it in record.items() if key not in (asked, answered)
    }
    return around | {"prompt": record[asked], "completion": record[answered] if answered else None}


def read_chat(
    record: object, place: str, ignore: Collection[str] = (), padded: bool = False, left_out: Counter[str] | None = None
) -> Chat:
    """Also one with no answer yet, as `predict` gets. The other arguments are those of a `MessageReader`."""
    try:
        if not isinstance(record, Mapping):
            raise Fault("the record is not a chat", f"give each record {SHAPES}")
        return _Record(record, MessageReader(ignore, padded, Counter() if left_out is None else left_out)).chat()
    except Fault as fault:
        raise InputError(fault.args[0], place=place, fix=fault.args[1]) from None
    except RecursionError:
        raise InputError("the record is nested too deeply", place=place, fix="remove it") from None


class _Record:
    """Each step takes the fields that it reads, and whatever remains at the end must be accounted for."""

    def __init__(self, record: Mapping[str, Any], reader: MessageReader) -> None:
        self._reader = reader
        self._fields = reader.fields(record := _unnested(record))
        for name in THOUGHTS:
            if is_switch(self._fields.get(name)):
                reader.left_out[name] += 1
                del self._fields[name]
        self._keys = chat_keys({key: self._fields.get(key) for key in record if key not in reader.ignore})

    def chat(self) -> Chat:
        withheld = take_marks(self._fields)
        messages = self._messages()
        if not messages:
            raise Fault("the chat has no messages", "remove the record")
        if len(messages) > MOST_MESSAGES:
            cause = f"the chat has {len(messages):,} messages, and the most is {MOST_MESSAGES:,}"
            raise Fault(cause, "split it into shorter chats")
        if not any(it["role"] == "system" for it in messages) and (system := self._take(SYSTEM)):
            has_parts = isinstance(system, Mapping) and "parts" in system
            messages.insert(
                0, {"role": "system", "content": self._reader.text(system["parts"] if has_parts else system)}
            )
        if messages[-1]["role"] == "assistant" and REASONING not in messages[-1]:
            self._add_reasoning(messages[-1])
        tools = []
        if name := self._first(TOOLS):
            tools = read_tools(self._fields.pop(name), name, self._reader.padded)
        fit_calls([call for it in messages for call in it.get("tool_calls", ())], tools)
        self._account_for_the_rest(messages, tools)
        if withheld:
            messages = [it | {"weight": 0, "masked": True} if it["role"] == "assistant" else it for it in messages]
        return Chat(messages, tools or None)

    def _first(self, names: Collection[str]) -> str | None:
        return next((name for name in names if not is_blank(self._fields.get(name))), None)

    def _take(self, names: Collection[str]) -> Any:
        return self._fields.pop(name) if (name := self._first(names)) else None

    def _messages(self) -> list[Message]:
        keys = self._keys or next(((asked, "") for asked, _ in PAIRS if asked in self._fields), ())
        if not keys:
            found = ", ".join(map(repr, list(self._fields)[:30])) or "none"
            fix = f"set data.text_field to [PROMPT, ANSWER], or give each record {SHAPES}"
            raise Fault(f"the record is not a chat; the fields found are {found}", fix)
        if keys == ("chosen",):
            return self._answered([], "chosen")
        if len(keys) == 2:
            return self._answered(self._asked(keys[0]), keys[1])
        messages = self._reader.messages(self._fields.pop(keys[0]))
        name = self._first(ANSWERS)
        return self._answered(messages, name) if name and messages and messages[-1]["role"] != "assistant" else messages

    def _asked(self, key: str) -> list[Message]:
        if _are_messages(self._fields.get(key)):  # what the assistant says inside a prompt is not an answer
            return list(map(only_context, self._reader.messages(self._fields.pop(key))))
        earlier = parsed(self._take(["history"])) or []
        if _are_messages(earlier):
            return [*self._reader.messages(earlier), {"role": "user", "content": self._whole_question(key)}]
        if not isinstance(earlier, list) or not all(isinstance(it, list) and len(it) == 2 for it in earlier):
            raise Fault(f"history is {earlier!r:.60}", "make it a list of [question, answer]")
        said = [*(self._reader.text(text) for pair in earlier for text in pair), self._whole_question(key)]
        roles = ("user", "assistant")
        return [self._reader.trimmed({"role": roles[at % 2], "content": text}) for at, text in enumerate(said)]

    def _whole_question(self, key: str) -> str:
        parts = {name: self._text(name) for name in dict.fromkeys((key, "input", "context"))}
        for name in ("instruction", "question"):  # a prompt may have been made from them
            if isinstance(text := self._fields.get(name), str) and text.strip() not in parts[key]:
                parts[name] = self._fields.pop(name)
        return "\n\n".join(filter(str.strip, (parts.get(name, "") for name in _QUESTION)))

    def _text(self, name: str) -> str:
        value = self._fields.pop(name, None)
        if isinstance(value, list) and all(isinstance(it, str) for it in value):
            return "\n\n".join(value)
        return self._reader.text(value)

    def _answered(self, asked: list[Message], key: str) -> list[Message]:
        if (given := self._fields.pop(key, None)) is None:
            return asked
        if isinstance(given, list) and len(given) > 1 and any(isinstance(it, str) for it in given):
            raise Fault(f"{key!r} holds several answers: {given!r:.60}", "keep the one that is to be learnt")
        answer = self._reader.messages(given if _are_messages(given) else [{"role": "assistant", "content": given}])
        if key not in _PREFERRED:
            return asked + answer
        if answer and answer[0]["role"] != "assistant":  # the whole chat, which then repeats the prompt
            if not is_repeated_in("\n".join(leaves(answer)), [it["content"] for it in asked]):
                raise Fault("chosen is a whole chat, and not one that the prompt begins", letting_go("prompt"))
            asked, answer = answer[:-1], answer[-1:]
        return [*map(only_context, asked), *answer]

    def _add_reasoning(self, answer: Message) -> None:
        name = self._first(THOUGHTS)
        if name and isinstance(text := self._fields[name], str) and not is_repeated_in(answer["content"], text):
            answer[REASONING] = self._fields.pop(name)

    def _account_for_the_rest(self, messages: list[Message], tools: list[Any]) -> None:
        said = None
        for name, value in self._fields.items():
            if is_blank(value):
                continue
            refuse_media_and_marks(name, value)
            if name not in _REJECTED and not is_metadata(name, value):
                said = said or "\n".join(leaves([messages, tools]))
                if not is_repeated_in(said, value):
                    cause = f"the field {name!r} would be left out of the chat: {value!r:.60}"
                    raise Fault(cause, f"put what it holds into the prompt or the answer; or, {letting_go(name)}")
            self._reader.left_out[name] += 1


def _unnested(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """`input` may be a whole request, with messages and tools of its own."""
    request = record.get("input")
    if isinstance(request, Mapping) and "messages" in request and record.keys().isdisjoint(request):
        return {**record, **request, "input": None}
    return record


def _are_messages(value: object) -> bool:
    """Text that merely looks like messages stays text: a model may be taught to write them."""
    items = value if isinstance(value, list) else [value]
    return any(is_message(it) or (isinstance(it, Mapping) and it.get("type") == "function_call") for it in items)
