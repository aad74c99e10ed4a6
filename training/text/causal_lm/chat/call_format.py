"""Reads tool calls back from what a model writes. How it should write them is learnt from its template."""

import json
import re
from dataclasses import dataclass
from typing import Any, Self

from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.chat.template import shared_start

_NAMES = ("alpha_probe", "omega_trial")
_ARGUMENTS: tuple[dict[str, Any], ...] = ({"first_key": "some text"}, {"other_key": 7})
_DECODER = json.JSONDecoder()


def _probe(name: str, arguments: dict[str, Any], identifier: str) -> Chat:
    call = {"id": identifier, "type": "function", "function": {"name": name, "arguments": arguments}}
    return Chat([{"role": "user", "content": "Ready?"}, {"role": "assistant", "content": "", "tool_calls": [call]}])


PROBES = tuple(map(_probe, _NAMES, _ARGUMENTS, ("a" * 9, "z" * 9)))
"""Two chats whose calls have nothing in common but their format. Mistral's templates want ids of nine characters."""


def _squeezed(text: str) -> str:
    return "".join(text.split())


@dataclass(frozen=True)
class CallFormat:
    opening: str
    closing: str

    head: re.Pattern[str] | None
    """Finds a call's name and ends at its arguments, where those are JSON."""

    @classmethod
    def shown_by(cls, first: str, second: str) -> Self:
        """From the answers of the two PROBES."""
        opening = shared_start(_squeezed(first), _squeezed(second))
        closing = shared_start(_squeezed(first)[::-1], _squeezed(second)[::-1])[::-1]
        between, found, _ = _squeezed(first).partition(_NAMES[0])[2].partition(_squeezed(json.dumps(_ARGUMENTS[0])))
        gap = r"\s*".join(map(re.escape, between)).replace(r"\s*".join("a" * 9), r"\S*?")
        head = re.compile(rf"(?<![\w.-])([\w.-]+)\s*{gap}\s*(?=\{{)") if found else None
        return cls(opening, closing, head)

    def calls(self, text: str) -> list[str] | None:
        """Each in a form that is the same for equal calls. None if there is no call, or one is malformed."""
        squeezed = _squeezed(text)
        if self.opening not in squeezed or not squeezed.endswith(self.closing):
            return None
        if self.head is None:
            return [squeezed[squeezed.index(self.opening) :]]
        calls, end = [], 0
        while head := self.head.search(text, end):
            try:
                arguments, end = _DECODER.raw_decode(text, head.end())
            except (ValueError, RecursionError):
                return None
            calls.append(json.dumps([head[1], arguments], sort_keys=True))
        return sorted(calls) or None
