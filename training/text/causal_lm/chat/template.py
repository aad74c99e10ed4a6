"""A chat as the tokens that a model sees, and which of them are its answers.

Stock templates do not mark the answers. So an answer is whatever the rendering gains between the point where the
model would be asked to speak and the end of its turn.
"""

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stagetune.training.pipeline.errors import InputError
from stagetune.training.text.causal_lm.chat.records import Chat
from stagetune.training.text.causal_lm.tokenizer import Encoder

# For a model that has none. It needs no new tokens, which a frozen embedding could not learn.
_PLAIN = (
    "{% for message in messages %}{{ message['role'] | capitalize + ':\\n' + message['content'] }}"
    "{{ eos_token if message['role'] == 'assistant' else '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)
_TRIAL = Chat([{"role": "user", "content": "Ready?"}, {"role": "assistant", "content": "Quite ready"}])


@dataclass(frozen=True)
class Row:
    tokens: NDArray[np.int64]
    is_answer: NDArray[np.bool_]


class Template:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        tokenizer = encoder.tokenizer
        self._supplied = None if tokenizer.chat_template else "{{ bos_token }}" * len(encoder.opening) + _PLAIN
        special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special} | {encoder.end}
        (closing,) = encoder.encode([self._render(_TRIAL).rpartition(_TRIAL.answer_text())[2]])
        self.end_of_turn: int = next((token for token in closing if token in special), encoder.end)
        self._missing_end: str = "" if self.end_of_turn in closing else tokenizer.eos_token

    @property
    def is_own(self) -> bool:
        return self._supplied is None

    def save(self, folder: Path) -> None:
        """The model's own is among its tokenizer's files."""
        if self._supplied:
            (folder / "chat_template.jinja").write_text(self._supplied, encoding="utf-8")

    def prompt(self, chat: Chat) -> list[int]:
        return self.encoder.encode([self._render(chat, asking=True)])[0]

    def rows(self, chat: Chat) -> list[Row]:
        """Usually one. Where the template rewrites a turn once the chat goes on, that turn gets a row of its own."""
        rows: list[Row] = []
        for position in reversed(chat.answers):
            tokens, start = self._turn(chat, position)
            if not (rows and np.array_equal(rows[-1].tokens[: len(tokens)], tokens)):
                rows.append(Row(np.array(tokens), np.zeros(len(tokens), bool)))
            rows[-1].is_answer[max(start, 1) : len(tokens)] = True
        return rows[::-1]

    def _turn(self, chat: Chat, position: int) -> tuple[list[int], int]:
        """The tokens up to the end of that answer, and where it begins."""
        message = chat.messages[position]
        asked = self._render(chat.before(position), asking=True)
        answered = self._render(chat.before(position + 1)) + self._missing_end
        if not answered.startswith(asked) and (content := message["content"].strip()) and content in answered:
            asked = answered[: answered.rindex(content)]  # some templates move the system message, or open a thought
        before, tokens = self.encoder.encode([asked, answered])
        start = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(before, tokens, strict=False)))
        if message.get("tool_calls") and answered == self._without_calls(chat, position):
            raise self._unfit(chat, "it leaves tool calls out")
        return tokens, start

    def _without_calls(self, chat: Chat, position: int) -> str:
        bare = {key: it for key, it in chat.messages[position].items() if key != "tool_calls"}
        return self._render(Chat([*chat.messages[:position], bare], chat.tools)) + self._missing_end

    def _render(self, chat: Chat, asking: bool = False) -> str:
        try:
            text: str = self.encoder.tokenizer.apply_chat_template(
                chat.messages, chat.tools, chat_template=self._supplied, add_generation_prompt=asking, tokenize=False
            )
        except Exception as error:  # a template is a program, and may fail in any way
            raise self._unfit(chat, " ".join(str(error).split())[:200]) from error
        return text

    @staticmethod
    def _unfit(chat: Chat, reason: str) -> InputError:
        opening = next((it["content"] for it in chat.messages if it["role"] == "user"), "")
        return InputError(
            f"the model's chat template cannot lay this chat out: {reason}",
            place=f"the chat that begins {opening[:60]!r}",
            fix="change its messages to suit the template, or choose another model",
        )
