"""Finds what a template leaves out. Every piece of a chat gets a marker, and each marker must show in the rendering.

Looking for the text itself would not do: templates trim and escape it, and a short one occurs by chance.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from stagetune.training.text.causal_lm.chat.chat import END_OF_THOUGHT, REASONING, Chat, Message
from stagetune.training.text.causal_lm.chat.fields import is_metadata
from stagetune.training.text.causal_lm.chat.messages import PREAMBLE

_MARKER = re.compile(r"qz(\d+)zq")
_TAGS = re.compile(r"(</?[a-z_|]+>)")  # templates look for these, so they stay whole
_OURS = ("role", "content", "tool_calls", REASONING, "weight", "masked")


class Piece(NamedTuple):
    description: str

    name: str | None = None
    """What `data.ignore` calls it, if it can be done without."""


_THOUGHT = Piece("the reasoning", "reasoning")
_CALLS = Piece("tool calls")
_TOOLS = Piece("the tools", "tools")
_TEXTS = {"system": Piece("a system message", "system"), "tool": Piece("a tool's result")}


class Marked:
    def __init__(self, chat: Chat, learnt: Collection[int]) -> None:
        """Reasoning counts only in the messages that are learnt: templates drop that of earlier turns on purpose."""
        self._pieces: list[Piece] = []
        tools = [self._function(it, _TOOLS, "description") for it in chat.tools or ()]
        self.chat = Chat([self._message(it, at in learnt) for at, it in enumerate(chat.messages)], tools or None)

    def missing(self, renderings: Iterable[str]) -> Piece | None:
        shown = {int(number) for text in renderings for number in _MARKER.findall(text)}
        return next((piece for number, piece in enumerate(self._pieces) if number not in shown), None)

    def _marker(self, piece: Piece) -> str:
        self._pieces.append(piece)
        return f"qz{len(self._pieces) - 1}zq"

    def _text(self, text: str, piece: Piece) -> str:
        """At both ends of each stretch between tags."""
        stretches = _TAGS.split(text)
        for at in range(0, len(stretches), 2):
            if said := stretches[at].strip():
                marked = said[0] + self._marker(piece) + said[1:] + self._marker(piece)
                stretches[at] = stretches[at].replace(said, marked, 1)
        return "".join(stretches)

    def _value(self, value: object, piece: Piece) -> object:
        if isinstance(value, Mapping):
            return {key: it if is_metadata(key, it) else self._value(it, piece) for key, it in value.items()}
        if isinstance(value, list):
            return [self._value(it, piece) for it in value]
        return self._text(str(value), piece) if value is not None else None

    def _function(self, given: Mapping[str, Any], piece: Piece, inside: str) -> dict[str, Any]:
        function = dict(given["function"])
        function["name"] += self._marker(piece)
        if isinstance(value := function.get(inside), str):
            function[inside] = self._text(value, piece)
        elif isinstance(value, Mapping):
            function[inside] = {key + self._marker(piece): it for key, it in value.items()}
        return {**given, "function": function}

    def _message(self, message: Message, is_learnt: bool) -> Message:
        marked, role, calls = dict(message), message["role"], message.get("tool_calls")
        if calls:
            marked["tool_calls"] = [self._function(it, _CALLS, "arguments") for it in calls]
        if is_learnt and message.get(REASONING):
            marked[REASONING] = self._text(message[REASONING], _THOUGHT)
        thought, end, said = message["content"].rpartition(END_OF_THOUGHT) if role == "assistant" else ("", "", "")
        piece = Piece("the text beside a tool call", PREAMBLE) if calls else Piece(f"part of what the {role} says")
        marked["content"] = (
            (self._text(thought, _THOUGHT) if is_learnt else thought)
            + end
            + self._text(said if end else message["content"], _TEXTS.get(role, piece))
        )
        for name, value in message.items():
            if name not in _OURS and not is_metadata(name, value):
                marked[name] = self._value(value, Piece(f"a message's {name!r}", name))
        return marked
