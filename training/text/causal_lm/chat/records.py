"""The common ways to write a chat down, all read as one list of messages."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from stagetune.training.pipeline.errors import InputError
from stagetune.training.text.fingerprints import Marks, plain, record_marks

Message = dict[str, Any]

TURNS = ("messages", "conversations", "conversation")
PAIRS = (
    ("instruction", "output"),
    ("instruction", "response"),
    ("prompt", "completion"),
    ("prompt", "response"),
    ("question", "answer"),
    ("question", "response"),
    ("input", "output"),
)
SHAPES = "messages, conversations (ShareGPT), prompt and completion, question and answer, or instruction and output"

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model"), "assistant"),
    "tool": "tool",
}
_AROUND_A_PAIR = ("system", "system_prompt", "history", "input", "context", "tools")
_TELLING_PROMPT = 16  # letters; many different chats open with the same "Hello"


class _Fault(Exception):
    """What is wrong with a record, and the fix."""


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    """Each has a role and its content. An assistant's message with `weight: 0` is only context."""

    tools: list[Any] | None = None

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))

    @classmethod
    def asking(cls, prompt: str, system: str | None = None) -> "Chat":
        return cls([{"role": "user", "content": prompt}]).under(system)

    def under(self, system: str | None) -> "Chat":
        """With this system message, unless it has its own."""
        if system is None or self.system is not None:
            return self
        return Chat([{"role": "system", "content": system}, *self.messages], self.tools)

    def to_json(self) -> str:
        return json.dumps(vars(self), ensure_ascii=False, default=str)

    @property
    def answers(self) -> list[int]:
        """The positions of the messages to learn: not an empty one, nor a greeting before the user has spoken."""
        spoken = (at for at, it in enumerate(self.messages) if it["role"] == "assistant" and said_in(it).strip())
        opening = next((at for at, it in enumerate(self.messages) if it["role"] == "user"), 0)
        return [at for at in spoken if at > opening and self.messages[at].get("weight") != 0]

    @property
    def system(self) -> str | None:
        return self.messages[0]["content"] if self.messages[0]["role"] == "system" else None

    @property
    def prompt(self) -> str:
        """What the user says before the first answer, or up to a later one if that is only a word or two."""
        said = ""
        for answer in self.answers:
            said = "\n".join(it["content"] for it in self.messages[:answer] if it["role"] == "user")
            if len(plain(said)) >= _TELLING_PROMPT:
                break
        return said or self.system or ""

    @property
    def identity(self) -> str:
        """Chats that share it go to the same split."""
        return plain(self.prompt).decode()

    def answer_text(self) -> str:
        return "\n".join(said_in(self.messages[at]) for at in self.answers)

    def before(self, position: int) -> "Chat":
        return Chat(self.messages[:position], self.tools)

    def unanswered(self) -> "Chat":
        """Without its last message, if that is the assistant's."""
        return self.before(-1) if len(self.messages) > 1 and self.messages[-1]["role"] == "assistant" else self

    def transcript(self) -> str:
        return "\n\n".join(f"{it['role'].capitalize()}:\n{said_in(it)}" for it in self.messages)

    def marks(self) -> Marks:
        return record_marks(self.prompt, self.answer_text())


def said_in(message: Message) -> str:
    calls = json.dumps(message["tool_calls"], ensure_ascii=False) if message.get("tool_calls") else ""
    return f"{message['content']}{calls}"


def chat_keys(record: object) -> tuple[str, ...]:
    """The keys that make this record a chat, if any do."""
    if not isinstance(record, Mapping):
        return ()
    if key := next((key for key in TURNS if isinstance(record.get(key), list)), None):
        return (key,)
    pairs = [pair for pair in PAIRS if record.keys() >= set(pair)]  # in Parquet, a row has the others' keys too
    return max(pairs, key=lambda pair: sum(record[key] is not None for key in pair), default=())


def as_pair(record: Mapping[str, Any], asked: str, answered: str | None = None) -> dict[str, Any]:
    """A record whose prompt and answer have names of the user's own."""
    around = {key: record[key] for key in _AROUND_A_PAIR if key in record and key not in (asked, answered)}
    return around | {"prompt": record[asked], "completion": record[answered] if answered else None}


def read_chat(record: object, place: str) -> Chat:
    """Also one with no answer yet, as `predict` gets."""
    try:
        if not isinstance(record, Mapping):
            raise _Fault("the record is not a chat", f"give each record {SHAPES}")
        chat = Chat(_messages(record), _tools(record.get("tools")))
        if not chat.messages:
            raise _Fault("the chat has no messages", "remove the record")
        return chat
    except _Fault as fault:
        raise InputError(fault.args[0], place=place, fix=fault.args[1]) from None


def _messages(record: Mapping[str, Any]) -> list[Message]:
    keys = chat_keys(record) or next(((asked, "") for asked, _ in PAIRS if record.get(asked) is not None), ())
    if not keys:
        found = ", ".join(map(repr, list(record)[:30])) or "none"
        raise _Fault(f"the record is not a chat; the fields found are {found}", f"give each record {SHAPES}")
    if len(keys) == 1:
        messages = list(map(_message, record[keys[0]]))
    else:
        messages = _asked(record, keys[0]) + _answered(record.get(keys[1]))
    system = record.get("system") or record.get("system_prompt")
    if system and not any(it["role"] == "system" for it in messages):
        messages.insert(0, {"role": "system", "content": _text(system)})
    return messages


def _asked(record: Mapping[str, Any], key: str) -> list[Message]:
    if isinstance(record[key], list):  # what the assistant says inside a prompt is not an answer
        return [it | {"weight": 0} if it["role"] == "assistant" else it for it in map(_message, record[key])]
    earlier = record.get("history") or []
    if not isinstance(earlier, list) or not all(isinstance(it, list) and len(it) == 2 for it in earlier):
        raise _Fault(f"history is {earlier!r:.60}", "make it a list of [question, answer]")
    said = [*(_text(text) for pair in earlier for text in pair), _whole_question(record, key)]
    return [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(said)]


def _whole_question(record: Mapping[str, Any], key: str) -> str:
    parts = {name: _text(record.get(name)) for name in (key, "input", "context")}
    for name in ("instruction", "question"):  # a prompt may have been made from them
        if isinstance(text := record.get(name), str) and text.strip() not in parts[key]:
            parts[name] = text
    ordered = (parts.get(name, "") for name in ("instruction", "prompt", "question", "input", "context"))
    return "\n\n".join(filter(str.strip, ordered))


def _answered(answer: object) -> list[Message]:
    if isinstance(answer, list):
        return list(map(_message, answer))
    return [] if answer is None else [{"role": "assistant", "content": _text(answer)}]


def _message(given: object) -> Message:
    """Keys that only a template knows, such as tool_calls, are kept."""
    fields = {key: it for key, it in given.items() if it is not None} if isinstance(given, Mapping) else {}
    if not (fields.keys() & {"role", "from"} and isinstance(given, Mapping)) or not (
        given.keys() & {"content", "value", "tool_calls"}
    ):
        raise _Fault(f"{given!r:.60} is not a message", "give each a role and content, or from and value")
    role = str(fields.pop("role", None) or fields.pop("from")).lower()
    if role not in _ROLES:
        raise _Fault(f"the role {role!r:.40} is unknown", f"use one of {', '.join(_ROLES)}")
    content = _text(fields.pop("content", None)) or _text(fields.pop("value", None))
    return {"role": _ROLES[role], "content": content, **fields}


def _text(value: object) -> str:
    if isinstance(value, list) and all(isinstance(it, Mapping) and it.get("type") == "text" for it in value):
        return "".join(_text(it.get("text")) for it in value)
    if isinstance(value, str | None):
        return value or ""
    if isinstance(value, int | float):
        return json.dumps(value)
    raise _Fault(f"{value!r:.60} is not text", "store what is said as one string; images and sound are not read")


def _tools(value: object) -> list[Any] | None:
    try:
        tools = json.loads(value) if isinstance(value, str) and value else value
    except ValueError:
        tools = value
    if tools and not isinstance(tools, list):
        raise _Fault(f"tools is {value!r:.60}", "make it a list of JSON schemas")
    return tools if isinstance(tools, list) and tools else None
