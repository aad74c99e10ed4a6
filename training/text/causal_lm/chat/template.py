"""A chat as the tokens that a model sees, and which of them are its answers.

Stock templates do not mark the answers. So an answer is whatever the rendering gains between the point where the
model would be asked to speak and the end of its turn.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.text.causal_lm.chat.chat import REASONING, Chat, Message
from stagetune.training.text.causal_lm.chat.coverage import Marked, Piece
from stagetune.training.text.causal_lm.chat.fields import letting_go
from stagetune.training.text.causal_lm.tokenizer import Encoder

MOST_REWRITTEN = 200
"""Replies in a chat whose template rewrites earlier turns. Each is laid out from the start, which is quadratic."""

# For a model that has none. It needs no new tokens, which a frozen embedding could not learn.
_PLAIN = (
    "{% if tools %}{{ 'Tools:\\n' + tools | tojson + '\\n\\n' }}{% endif %}"
    "{% for message in messages %}{{ message['role'] | capitalize + ':\\n' }}"
    "{% if message['reasoning_content'] %}{{ '<think>\\n' + message['reasoning_content'] + '\\n</think>\\n\\n' }}"
    "{% endif %}{{ message['content'] }}{% for call in message['tool_calls'] or [] %}"
    "{{ '\\n' if message['content'] or not loop.first }}{{ call['function'] | tojson }}{% endfor %}"
    "{{ eos_token if message['role'] == 'assistant' else '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)
_TRIAL = Chat([{"role": "user", "content": "Ready?"}, {"role": "assistant", "content": "Quite ready"}])
_UNLIKE_ANY_ANSWER = {"role": "assistant", "content": "\ue000"}
_FEW_REPLIES = 4

# The same chat must give the same tokens tomorrow. transformers passes no function to a template, hence a macro.
_DAY = datetime(2024, 7, 26)  # what Llama's templates say when they have no clock
_STOPPED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace('%{code}', '{_DAY:%{code}}')" for code in "aAbBdHIjmMpSyYFT")
    + " | replace('%-d', '26') | replace('%e', '26') | replace('%-m', '7') }}{% endmacro +%}"
)


class Unfit(InputError):
    """The template refuses a chat, or leaves part of it out."""


@dataclass(frozen=True)
class Row:
    tokens: NDArray[np.int64]
    is_answer: NDArray[np.bool_]

    is_masked: NDArray[np.bool_]
    """Inside an answer that is marked as not to be learnt."""

    @classmethod
    def of(cls, tokens: Sequence[int]) -> "Row":
        return cls(np.array(tokens), np.zeros(len(tokens), bool), np.zeros(len(tokens), bool))

    def __getitem__(self, part: slice) -> "Row":
        return Row(self.tokens[part], self.is_answer[part], self.is_masked[part])

    def mark(self, message: Message, start: int, end: int) -> None:
        self.is_answer[max(start, 1) : end] = message.get("weight") != 0
        self.is_masked[max(start, 1) : end] = bool(message.get("masked"))


class Template:
    def __init__(self, encoder: Encoder, plain: bool = False) -> None:
        """`plain` sets the model's own aside."""
        self.encoder = encoder
        tokenizer = encoder.tokenizer
        is_own = tokenizer.chat_template and not plain
        self._supplied = None if is_own else "{{ bos_token }}" * len(encoder.opening) + _PLAIN
        self._arguments_as_text = False
        self._arguments_as_text = self._wants_arguments_as_text()
        special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special} | {encoder.end}
        (closing,) = encoder.encode([self._render(_TRIAL).rpartition(_TRIAL.answer_text())[2]])
        self.end_of_turn: int = next((token for token in closing if token in special), encoder.end)
        self._missing_end: str = "" if self.end_of_turn in closing else tokenizer.eos_token

    def _wants_arguments_as_text(self) -> bool:
        """A few templates go against transformers' format: they fail on an object, or print it as Python does."""

        def shown(arguments: object) -> str:
            call = {"id": "a" * 9, "type": "function", "function": {"name": "f", "arguments": arguments}}
            with suppress(Unfit):
                return self._render(Chat([_TRIAL.messages[0], {**_UNLIKE_ANY_ANSWER, "tool_calls": [call]}]))
            return ""

        text = json.dumps(arguments := {"key": "value"})
        return text in shown(text) and (not shown(arguments) or repr(arguments) in shown(arguments))

    @property
    def is_own(self) -> bool:
        return self._supplied is None

    def save(self, folder: Path) -> None:
        """The model's own is among its tokenizer's files."""
        if self._supplied:
            (folder / "chat_template.jinja").write_text(self._supplied, encoding="utf-8")

    def prompt(self, chat: Chat, checked: bool = True) -> list[int]:
        """`checked` is needless for part of a chat that `rows` has taken."""
        text = self._render(chat, asking=True)
        if checked:
            marked = Marked(chat, learnt=())
            _refuse(chat, marked.missing([self._render(marked.chat, asking=True)]))
        return self.encoder.encode([text])[0]

    def answer(self, chat: Chat, position: int) -> list[int]:
        """The tokens of that message, to the end of its turn."""
        tokens, start = self._turn(chat, position)
        return tokens[start:]

    def rows(self, chat: Chat) -> list[Row]:
        """Usually one. Where the template rewrites a turn once the chat goes on, that turn gets a row of its own."""
        answers = chat.answers
        chat = chat.before(answers[-1] + 1)
        replies = chat.replies
        row = self._in_one_row(chat, replies) if len(replies) > _FEW_REPLIES else None
        rows = {answers[-1]: row} if row else self._turn_by_turn(chat, replies)
        marked = Marked(chat, set(answers))
        _refuse(chat, marked.missing(self._texts(marked.chat, position)[1] for position in rows))
        return list(rows.values())

    def _in_one_row(self, chat: Chat, replies: list[int]) -> Row | None:
        """In linear time: what a turn adds is worked out after the previous reply alone, and checked in the whole."""
        whole, _ = self._turn(chat, replies[-1])
        row, (tokens, start) = Row.of(whole), self._turn(chat, replies[0])
        if whole[: len(tokens)] != tokens:
            return None
        row.mark(chat.messages[replies[0]], start, end := len(tokens))
        for previous, position in pairwise(replies):
            excerpt = Chat([_TRIAL.messages[0], *chat.messages[previous : position + 1]])
            try:
                (before,) = self.encoder.encode([self._answered(excerpt, 1)])
                tokens, start = self._turn(excerpt, len(excerpt.messages) - 1)
            except Unfit:
                return None
            shift = end - len(before)
            if start < len(before) or before + whole[end : shift + len(tokens)] != tokens:
                return None
            row.mark(chat.messages[position], shift + start, end := shift + len(tokens))
        return row if end == len(whole) else None

    def _turn_by_turn(self, chat: Chat, replies: list[int]) -> dict[int, Row]:
        """By the position of the last answer in each."""
        if len(replies) > MOST_REWRITTEN:
            reason = (
                f"it rewrites earlier turns, so the most is {MOST_REWRITTEN} replies, and this has {len(replies):,}"
            )
            raise _unfit(chat, reason, "split it into shorter chats, or choose another model")
        rows: dict[int, Row] = {}
        row = None
        for position in reversed(replies):
            message = chat.messages[position]
            if message.get("weight") != 0:
                tokens, start = self._turn(chat, position)
                if row is None or not np.array_equal(row.tokens[: len(tokens)], tokens):
                    row = rows[position] = Row.of(tokens)
                row.mark(message, start, len(tokens))
            elif message.get("masked"):
                tokens, start = self._turn(chat, position)
                for later in rows.values():  # where it is rewritten its end is unknown, so only answers follow
                    shared = shared_length(later.tokens.tolist(), tokens)
                    span = slice(min(start, shared), shared if shared == len(tokens) else None)
                    later.is_masked[span] = ~later.is_answer[span]
        return dict(reversed(rows.items()))

    def _turn(self, chat: Chat, position: int) -> tuple[list[int], int]:
        """The tokens up to the end of that answer, and where it begins."""
        before, tokens = self.encoder.encode(list(self._texts(chat, position)))
        return tokens, shared_length(before, tokens)

    def _texts(self, chat: Chat, position: int) -> tuple[str, str]:
        """What comes before that answer, and the same with the answer."""
        asked, answered = self._render(chat.before(position), asking=True), self._answered(chat, position)
        if answered.startswith(asked):
            return asked, answered
        another = self._render(Chat([*chat.messages[:position], _UNLIKE_ANY_ANSWER], chat.tools))
        opening = answered[: shared_length(answered, another)]
        if (system := (chat.system or "").strip()) and asked.count(system) > opening.count(system):
            # The template shows the system message only while the model is being asked, so it is learnt that way.
            spacing = len(asked) - len(asked.rstrip())
            return asked, asked + answered[min(len(opening), len(opening.rstrip()) + spacing) :]
        return opening, answered  # as when the generation prompt opens a thought that the answer does not have

    def _answered(self, chat: Chat, position: int) -> str:
        return self._render(chat.before(position + 1)) + self._missing_end

    def _render(self, chat: Chat, asking: bool = False) -> str:
        tokenizer = self.encoder.tokenizer
        try:
            source = tokenizer.get_chat_template(self._supplied, chat.tools)
            text: str = tokenizer.apply_chat_template(
                list(map(self._adapted, chat.messages)),
                chat.tools,
                chat_template=_STOPPED_CLOCK * ("strftime_now" in source) + source,
                add_generation_prompt=asking,
                tokenize=False,
            )
        except Exception as error:  # a template is a program, and may fail in any way
            fix = "change its messages to suit the template, or choose another model"
            raise _unfit(chat, " ".join(str(error).split())[:200], fix) from error
        return text

    def _adapted(self, message: Message) -> Message:
        if thought := message.get(REASONING):  # templates know it by three names
            message = message | {"thinking": thought, "reasoning": thought}
        if self._arguments_as_text and (calls := message.get("tool_calls")):
            message = message | {"tool_calls": list(map(_with_arguments_as_text, calls))}
        return message


def _with_arguments_as_text(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    return call | {"function": function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}}


def shared_length(one: Iterable[object], other: Iterable[object]) -> int:
    """How many tokens or characters both begin with."""
    return sum(takewhile(bool, map(eq, one, other)))


def _refuse(chat: Chat, missing: Piece | None) -> None:
    if missing:
        otherwise = f"; or, {letting_go(missing.name)}" if missing.name else ""
        raise _unfit(chat, f"it leaves {missing.description} out", f"choose a model whose template shows it{otherwise}")


def _unfit(chat: Chat, reason: str, fix: str) -> Unfit:
    opening = next((it["content"] for it in chat.messages if it["role"] == "user"), "")
    cause = f"the model's chat template cannot lay this chat out: {reason}"
    return Unfit(cause, place=f"the chat that begins {opening[:60]!r}", fix=fix)
