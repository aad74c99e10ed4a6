"""A chat in the one form that the rest of the recipe knows, which is that of transformers' chat templates."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from stagetune.training.text.fingerprints import Marks, plain, record_marks

Message = dict[str, Any]

REASONING = "reasoning_content"
END_OF_THOUGHT = "</think>"
_TELLING_PROMPT = 16  # letters; many different chats open with the same "Hello"


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    """Each has a role and its content.

    An assistant's message with `weight: 0` is only context. With `masked` too, not even `data.loss: all` learns it.
    """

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
    def replies(self) -> list[int]:
        """The positions of the assistant's messages: not an empty one, nor a greeting before the user has spoken."""
        spoken = (at for at, it in enumerate(self.messages) if it["role"] == "assistant" and said_in(it).strip())
        opening = next((at for at, it in enumerate(self.messages) if it["role"] == "user"), 0)
        return [at for at in spoken if at > opening]

    @property
    def answers(self) -> list[int]:
        """The replies to learn."""
        return [at for at in self.replies if self.messages[at].get("weight") != 0]

    @property
    def system(self) -> str | None:
        return self.messages[0]["content"] if self.messages[0]["role"] == "system" else None

    @property
    def prompt(self) -> str:
        """What the user says before the first answer, or up to a later one if that is only a word or two."""
        said, letters, answers = list[str](), 0, set(self.answers)
        for at, message in enumerate(self.messages[: max(answers, default=0)]):
            if at in answers and letters >= _TELLING_PROMPT:
                break
            if message["role"] == "user":
                said.append(message["content"])
                letters += len(plain(message["content"]))
        return "\n".join(said) or self.system or ""

    @property
    def identity(self) -> str:
        """Chats that share it go to the same split."""
        return plain(self.prompt).decode()

    def latest_text(self) -> str:
        """To show what is being answered: the user's last message, and any calls and results since."""
        start = max((at for at, it in enumerate(self.messages) if it["role"] == "user"), default=0)
        return "\n".join(map(said_in, self.messages[start:]))

    def answer_text(self) -> str:
        return "\n".join(said_in(self.messages[at]) for at in self.answers)

    def before(self, position: int) -> "Chat":
        return Chat(self.messages[:position], self.tools)

    def unanswered(self) -> "Chat":
        """Without its last message, if that is the assistant's."""
        return self.before(-1) if len(self.messages) > 1 and self.messages[-1]["role"] == "assistant" else self

    def transcript(self) -> str:
        tools = [f"Tools:\n{json.dumps(self.tools, ensure_ascii=False)}"] if self.tools else []
        return "\n\n".join([*tools, *(f"{it['role'].capitalize()}:\n{said_in(it)}" for it in self.messages)])

    def marks(self) -> Marks:
        return record_marks(self.prompt, self.answer_text())


def said_in(message: Message) -> str:
    """Its reasoning, its text and its calls."""
    thought = f"<think>\n{message[REASONING]}\n{END_OF_THOUGHT}\n\n" if message.get(REASONING) else ""
    calls = (it.get("function", it) if isinstance(it, Mapping) else it for it in message.get("tool_calls") or ())
    return thought + "\n".join(
        filter(None, [message["content"], *(json.dumps(it, ensure_ascii=False) for it in calls)])
    )
