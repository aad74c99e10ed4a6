"""One message, however it was written: its role, its parts, and whether it is to be learnt."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stagetune.training.text.causal_lm.chat.chat import END_OF_THOUGHT, REASONING, Message
from stagetune.training.text.causal_lm.chat.fields import (
    Fault,
    is_blank,
    is_metadata,
    is_switch,
    letting_go,
    parsed,
    refuse_media_and_marks,
    take_marks,
)
from stagetune.training.text.causal_lm.chat.tools import read_calls, without_nulls

THOUGHTS = (REASONING, "reasoning", "thinking", "thought")
SYSTEM = ("system", "system_prompt", "system_message", "system_instruction", "systemInstruction", "instructions")
TOOLS = ("tools", "functions", "toolConfig")
PREAMBLE = "preamble"
"""What `data.ignore` calls the text beside a tool call."""

_GROUPS = {
    name: key for key, names in {"reasoning": THOUGHTS, "system": SYSTEM, "tools": TOOLS}.items() for name in names
}
_CALL, _THOUGHT = "call", "thought"  # roles of messages that become part of the assistant's
_RESULTS = ("toolresult", "toolresponse", "functionresult", "functionresponse", "functioncalloutput")
_CALLS = ("toolcall", "toolcalls", "tooluse", "functioncall")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "chatbot", "bot", "model", "ai"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", *_RESULTS), "tool"),
    **dict.fromkeys(_CALLS, _CALL),
}
_CONTENT = ("content", "value", "parts")
_EXCHANGES = (("input", "output"), ("human", "assistant"), ("user", "assistant"))
_TEXT = ("text", "value", "content")
_RESULT = ("content", "output", "response", "result")
_RESULT_IDS = ("tool_call_id", "tool_use_id", "toolUseId", "call_id", "id")
_CALL_FIELDS = ("tool_calls", "function_call", "function_calls", "tool_call")


def _kind(name: object) -> str:
    """function_call, function-call and functionCall are one word."""
    return re.sub("[^a-z]", "", str(name).lower())


def is_message(given: object) -> bool:
    return isinstance(given, Mapping) and any(given.get(key) is not None for key in ("role", "from"))


def is_spoken(record: Mapping[str, Any]) -> bool:
    """Whether its role is that of a side in a chat, and not, say, a job."""
    return _ROLES.get(_kind(record.get("role"))) in ("user", "assistant")


def only_context(message: Message) -> Message:
    return message | {"weight": 0} if message["role"] == "assistant" else message


@dataclass
class MessageReader:
    ignore: Collection[str]

    padded: bool
    """Whether the record has been in a table, which gives each object the others' keys as null."""

    left_out: Counter[str]
    """Counts the fields that are passed over."""

    def fields(self, given: Mapping[str, Any], kept: Collection[str] = ()) -> dict[str, Any]:
        """Those that have a value and are not to be ignored. A record's column may share a name with one `kept`."""
        fields = _filled(given)
        for name in [name for name in fields if name not in kept and self._ignores(name)]:
            self.left_out[name] += not is_blank(fields.pop(name))
        return fields

    def _ignores(self, name: str) -> bool:
        return name in self.ignore or _GROUPS.get(name, name) in self.ignore

    def messages(self, given: object) -> list[Message]:
        listed = parsed(given)
        if isinstance(listed, Mapping):  # one message, or a list for each key, as datasets stores a Sequence
            columns = list(listed.values())
            is_table = all(isinstance(it, list) and len(it) == len(columns[0]) for it in columns)
            listed = (
                [dict(zip(listed, row, strict=True)) for row in zip(*columns, strict=True)] if is_table else [listed]
            )
        if not isinstance(listed, list):
            raise Fault(f"the messages are a string that is not JSON: {given!r:.60}", "store them as a JSON list")
        self.padded |= any(isinstance(it, Mapping) and _has_no_calls(it) for it in listed)
        messages: list[Message] = []
        for message in _with_thoughts(it for item in listed for one in _singly(item) for it in self._read(one)):
            if message["role"] != _CALL:
                messages.append(message)
            elif messages and messages[-1]["role"] == "assistant" and _same_marks(messages[-1], message):
                messages[-1]["tool_calls"] = [*messages[-1].get("tool_calls", ()), *message["tool_calls"]]
            else:
                messages.append(message | {"role": "assistant"})
        return [self.trimmed(it) for it in messages if not (it["role"] == "system" and "system" in self.ignore)]

    def trimmed(self, message: Message) -> Message:
        """Without what `data.ignore` names in its text."""
        if message["role"] == "assistant":
            if "reasoning" in self.ignore and END_OF_THOUGHT in message["content"]:
                message["content"] = message["content"].rpartition(END_OF_THOUGHT)[2].lstrip()
                self.left_out["reasoning"] += 1
            if PREAMBLE in self.ignore and message.get("tool_calls") and message["content"]:
                message["content"] = ""
                self.left_out[PREAMBLE] += 1
        return message

    def _read(self, given: object) -> list[Message]:
        """The results among a message's parts become messages of their own."""
        known = (*_CONTENT, *_CALL_FIELDS, *THOUGHTS, "refusal")
        if not isinstance(given, Mapping) or not is_message(given) or given.keys().isdisjoint(known):
            raise Fault(f"{given!r:.60} is not a message", "give each a role and content, or from and value")
        fields = self.fields(given, _CONTENT)
        name = given.get("role") or given["from"]
        if (role := _ROLES.get(_kind(name), _kind(name))) not in (*_ROLES.values(), _THOUGHT):
            raise Fault(f"the role {name!r:.40} is unknown", "use system, user, assistant or tool")
        for key in ("role", "from"):
            fields.pop(key, None)
        withheld = take_marks(fields)
        contents = [fields.pop(key) for key in _CONTENT if key in fields]
        content = next((it for it in contents if it != ""), None)
        if any(it not in ("", content) for it in contents):
            raise Fault("a message has two texts", f"keep only one of {', '.join(_CONTENT)}")
        if content is None:
            content = fields.pop("refusal", "")
        if role == "assistant" and fields.get("channel") == "analysis" and fields.keys().isdisjoint(_CALL_FIELDS):
            role = _THOUGHT

        message: Message = {"role": role, "content": ""}
        results: list[Message] = []
        if role == _CALL:
            if isinstance(content, str) and content.lstrip().startswith("<think>"):
                thought, _, content = content.lstrip().removeprefix("<think>").partition(END_OF_THOUGHT)
                fields |= self.fields({REASONING: thought.strip()})
            message["tool_calls"] = read_calls(content, self.padded)
        elif role == "tool" and not self._has_results(content):
            message["content"] = self._result_text(content)
        else:
            results = self._add_parts(message, content)
        if role == _THOUGHT:
            self._pass_over(fields, "the reasoning")
            fields = self.fields({REASONING: message.pop(REASONING, "") + message["content"]})
        self._add_fields(message, fields)
        if withheld and role in ("assistant", _CALL, _THOUGHT):
            message |= {"weight": 0, "masked": True}
        return [*results, message] if message["content"] or message.get("tool_calls") or not results else results

    def _add_fields(self, message: Message, fields: dict[str, Any]) -> None:
        """Keys that only a template may know are kept, and the layout checks that it does."""
        for name, value in fields.items():
            if is_blank(value):
                continue
            if name in _CALL_FIELDS:
                earlier = message.get("tool_calls", [])
                made = [it["function"] for it in earlier]
                calls = [it for it in read_calls(value, self.padded) if it["function"] not in made]
                message["tool_calls"] = earlier + calls
            elif name in THOUGHTS and is_switch(value):
                self.left_out[name] += 1
            elif name in THOUGHTS:
                if (thought := self.text(value)) not in message.get(REASONING, ""):
                    message[REASONING] = message.get(REASONING, "") + thought
            else:
                refuse_media_and_marks(name, value)
                message[name] = value
                self.left_out[name] += is_metadata(name, value) and message["role"] != "tool"

    def text(self, value: object) -> str:
        message: Message = {"content": ""}
        if self._add_parts(message, value) or len(message) > 1:
            raise Fault(f"{value!r:.60} is not text", "store it as one string, or as a message with a role")
        text: str = message["content"]
        return text

    def _add_parts(self, message: Message, content: object) -> list[Message]:
        """Returns the tool results among them."""
        results = []
        for given in content if isinstance(content, list) else [content]:
            if isinstance(given, str | None):
                message["content"] += given or ""
                continue
            if isinstance(given, int | float) and not isinstance(content, list):
                message["content"] += json.dumps(given)
                continue
            if not isinstance(given, Mapping) or (given is content and "type" not in given):
                raise Fault(f"{content!r:.60} is not text", "store what is said as one string")
            kind, part = self._part(given)
            if kind in _CALLS:
                message.setdefault("tool_calls", []).extend(
                    read_calls(part["value"] if list(part) == ["value"] else part, self.padded)
                )
            elif kind in _RESULTS:
                results.append(self._result(part))
            elif kind in map(_kind, THOUGHTS):
                message[REASONING] = message.get(REASONING, "") + self._thought_in(part, given)
            elif kind.endswith(("text", "refusal")):
                message["content"] += self._text_of(part, given, (*_TEXT, str(given.get("type"))))
            elif not given.get("type") and "text" in part:
                raise Fault(f"{given!r:.60} is more than text", "store what is said as one string")
            elif kind:
                name = given.get("type") or next(iter(_filled(given)))
                cause = f"the part {given!r:.60} is not text, a tool call or a result; images and sound are not read"
                raise Fault(cause, f"store what is said as one string; or, {letting_go(name)}")
        return results

    def _part(self, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """Its kind, which is its type or else its key, and its fields. No kind, if it is empty or to be ignored."""
        if isinstance(is_thought := given.get("thought"), bool):  # a flag on a text part
            given = {**given, "thought": None, "type": "thought" if is_thought else "text"}
        part = _filled(given)
        for key in [key for key in part if _kind(key).endswith("signature")]:  # beside any kind of part
            self.left_out[key] += not is_blank(part.pop(key))
        name = str(part.pop("type", "") or next((key for key in part if key != "text" or len(part) == 1), ""))
        name = next((it for it in THOUGHTS if _kind(it) == _kind(name)), name)
        if self._ignores(name) and (name in THOUGHTS or "text" not in (name, *part)):
            self.left_out[name] += 1
            return "", {}
        inner = next((it for key, it in part.items() if _kind(key) == _kind(name) and isinstance(it, Mapping)), None)
        return _kind(name), _filled(inner) if inner is not None and len(part) == 1 else part

    def _thought_in(self, part: dict[str, Any], given: Mapping[str, Any]) -> str:
        if isinstance(inner := part.get("reasoningText"), Mapping) and len(part) == 1:
            part = _filled(inner)
        if isinstance(summary := part.get("summary"), list) and is_blank(part.get("content")):
            part["content"] = "\n\n".join(self.text([it]) for it in summary)
            del part["summary"]
        return self._text_of(part, given, (*THOUGHTS, *_TEXT))

    def _text_of(self, part: dict[str, Any], given: Mapping[str, Any], keys: tuple[str, ...]) -> str:
        text = next((self.text(part.pop(key)) for key in keys if key in part), "")
        if take_marks(part):
            raise Fault(f"the part {given!r:.60} is marked, but an answer is learnt whole or not", "mark the message")
        self._pass_over(part, "a part")
        return text

    def _pass_over(self, fields: Mapping[str, Any], owner: str) -> None:
        for name, value in self.fields(fields).items():
            if not is_blank(value):
                refuse_media_and_marks(name, value)
                if not is_metadata(name, value):
                    raise Fault(f"{owner} has {name!r}, which is not read: {value!r:.60}", letting_go(name))
                self.left_out[name] += 1

    def _has_results(self, content: object) -> bool:
        parts = [it for it in content if isinstance(it, Mapping)] if isinstance(content, list) else []
        return any(_kind(name) in _RESULTS for it in parts for name in (it.get("type"), *_filled(it)))

    def _result(self, part: dict[str, Any]) -> Message:
        result = {"role": "tool", "content": next((self._result_text(part.pop(k)) for k in _RESULT if k in part), "")}
        result |= next(({"tool_call_id": part.pop(key)} for key in _RESULT_IDS if key in part), {})
        result |= {"name": part.pop("name")} if "name" in part else {}
        self._pass_over(part, "a tool's result")
        return result

    def _result_text(self, value: object) -> str:
        """A tool may return any JSON."""
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], Mapping):
            value = value[0]["json"] if list(_filled(value[0])) == ["json"] else value
        if isinstance(value, Mapping) or (isinstance(value, list) and not (value and all(map(_is_part, value)))):
            return json.dumps(without_nulls(value) if self.padded else value, ensure_ascii=False, default=str)
        return self.text(value)


def _singly(item: object) -> list[object]:
    """An item of a chat as messages with roles. It may be an exchange of two, or say what it is by its type."""
    given = parsed(item)
    if not isinstance(given, Mapping):
        return [given]
    fields = _filled(given)
    if "text" in fields and fields.keys().isdisjoint(_CONTENT):
        given = fields = {"content": fields.pop("text"), **fields}
    if is_message(given):
        return [given]
    if (kind := _kind(fields.get("type"))) in (*_CALLS, *_RESULTS, "reasoning"):
        return [{"role": _CALL if kind in _CALLS else "tool" if kind in _RESULTS else _THOUGHT, "content": [given]}]
    if key := next((key for key in ("author", "speaker", "type") if _kind(fields.get(key)) in _ROLES), None):
        return [{"role": fields.pop(key), **fields}]
    if pair := next((pair for pair in _EXCHANGES if fields.keys() >= set(pair)), None):
        system = [{"role": "system", "content": text}] if (text := fields.pop("system", None)) else []
        asked, answered = ({"content": fields.pop(key)} for key in pair)
        return [*system, {"role": "user", **asked}, {**fields, "role": "assistant", **answered}]
    return [given]


def _with_thoughts(messages: Iterable[Message]) -> Iterator[Message]:
    """Reasoning in a message of its own goes to the answer that follows it."""
    thoughts: list[Message] = []
    for message in messages:
        if message["role"] == _THOUGHT:
            thoughts += [message] if message.get(REASONING) else []
            continue
        if thought := "\n\n".join(filter(None, (it.get(REASONING) for it in [*thoughts, message]))):
            if any(it.get("masked") != message.get("masked") for it in thoughts):
                raise Fault("reasoning and its answer are marked differently", "mark both or neither")
            if thoughts and message["role"] not in ("assistant", _CALL):
                break
            message[REASONING] = thought
        thoughts = []
        yield message
    if thoughts:
        raise Fault("a message holds reasoning that no answer follows", letting_go("reasoning"))


def _filled(given: Mapping[str, Any]) -> dict[str, Any]:
    """Without nulls, and the NaN that pandas has for them."""
    return {str(name): it for name, it in given.items() if it is not None and it == it}


def _is_part(value: object) -> bool:
    if not isinstance(value, Mapping):
        return False
    kinds = ("text", "image", "audio", "imageurl")
    return _kind(value.get("type")).endswith(kinds) or list(_filled(value)) == ["text"]


def _has_no_calls(message: Mapping[str, Any]) -> bool:
    """Only a table gives a user's message `tool_calls: null`."""
    return message.get("role") == "user" and message.get("tool_calls", ()) is None


def _same_marks(one: Message, other: Message) -> bool:
    """A call in a message of its own joins the one before, if nothing is lost by that."""
    is_bare = other.keys() <= {"role", "content", "tool_calls", "weight", "masked"}
    return is_bare and one.get("masked") == other.get("masked")
