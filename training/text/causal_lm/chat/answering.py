"""Has a model answer held-out prompts in full, and marks each answer against its reference."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice, takewhile, zip_longest
from typing import Any, NamedTuple

from sacrebleu.metrics import CHRF

from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Job
from stagetune.training.text.causal_lm.chat.answers import Answer
from stagetune.training.text.causal_lm.chat.call_format import PROBES, CallFormat
from stagetune.training.text.causal_lm.chat.chat import END_OF_THOUGHT, REASONING, Chat, said_in
from stagetune.training.text.causal_lm.chat.template import Template, Unfit
from stagetune.training.text.causal_lm.generation import Request, Writer, Written

_TURNS_OF_A_CHAT = 4  # more add little evidence, and each is asked from the chat's start
_SPARE_TOKENS = 64  # an answer may take twice as many as its reference, and these
_THINKING = Chat(
    [{"role": "user", "content": "Ready?"}, {"role": "assistant", "content": "Concluding", REASONING: "Pondering"}]
)


class Turn(NamedTuple):
    group: int
    chat: Chat
    position: int


def chosen_turns(chats: Iterable[Chat], count: int) -> list[Turn]:
    """One of each distinct prompt, evenly spaced, before a second of any. Early and late turns take it in turns."""
    distinct = list({chat.identity: chat for chat in chats}.values())
    kept = min(count, len(distinct))
    turns = []
    for group in range(kept):
        chat = distinct[group * len(distinct) // kept]
        first = group % len(answers := chat.answers)
        turns.append(
            [Turn(group, chat, position) for position in (answers[first:] + answers[:first])[:_TURNS_OF_A_CHAT]]
        )
    return list(islice((turn for layer in zip_longest(*turns) for turn in layer if turn), count))


class Examiner:
    """The reference goes through the model's own template and tokenizer, so that both texts have the same form."""

    def __init__(self, writer: Writer, world: World) -> None:
        self._writer, self._world = writer, world
        self._call_format = cache(self._learn_call_format)
        self._end_of_thought = cache(self._learn_end_of_thought)
        self._chrf = CHRF()

    def answers(self, turns: Sequence[tuple[Turn, Template]], job: Job[Any]) -> list[Answer]:
        references = [self.reference(template, turn.chat, turn.position) for turn, template in turns]
        requests = [
            Request(
                template.prompt(turn.chat.before(turn.position), checked=False),
                2 * len(reference) + _SPARE_TOKENS,
                end_of_turn=template.end_of_turn,
            )
            for (turn, template), reference in zip(turns, references, strict=True)
        ]
        batches = job.fitted(self._writer.batches(requests))
        results = self._world.map(
            lambda batch: [list(it) for it in self._writer.write_batch([requests[at] for at in batch])],
            batches,
            partial(job.progress, label="answering"),
        )
        written = {
            at: it for batch, own in zip(batches, results, strict=True) for at, it in zip(batch, own, strict=True)
        }
        return [self.marked(*turns[at], references[at], Written._make(written[at])) for at in range(len(turns))]

    def reference(self, template: Template, chat: Chat, position: int) -> list[int]:
        stops = self._writer.stops(template.end_of_turn)
        return list(takewhile(lambda token: token not in stops, template.answer(chat, position)))

    def marked(self, turn: Turn, template: Template, reference: list[int], written: Written) -> Answer:
        expected, given = self._conclusion(template, reference), self._conclusion(template, written.tokens)
        scores = {
            "exact_match": float(given.split() == expected.split()),
            "chrf": self._chrf.sentence_score(given, [expected]).score,
            "stopped": float(written.stopped),
        }
        message = turn.chat.messages[turn.position]
        if message.get("tool_calls"):
            form = self._call_format(template)
            if form and (wanted := form.calls(expected)):
                calls = form.calls(given)
                scores |= {"tool_calls_parsed": float(calls is not None), "tool_calls_matched": float(calls == wanted)}
            else:  # only the very text is known to be a call
                scores |= dict.fromkeys(("tool_calls_parsed", "tool_calls_matched"), scores["exact_match"])
        return Answer(
            group=turn.group,
            prompt=turn.chat.before(turn.position).latest_text(),
            reference=said_in(message),
            completion=template.encoder.decode(written.tokens),
            scores=scores,
        )

    def _learn_call_format(self, template: Template) -> CallFormat | None:
        with suppress(Unfit):
            return CallFormat.shown_by(*(self._conclusion(template, self.reference(template, it, 1)) for it in PROBES))
        return None

    def _learn_end_of_thought(self, template: Template) -> str:
        """What the template puts between reasoning and answer."""
        with suppress(Unfit):
            text = template.encoder.decode(template.answer(_THINKING, 1), special=True)
            if between := re.search(r"Pondering(.+)Concluding", text, re.DOTALL):
                return between[1].strip() or END_OF_THOUGHT
        return END_OF_THOUGHT

    def _conclusion(self, template: Template, tokens: list[int]) -> str:
        """What follows the reasoning, since there are many ways to reach an answer."""
        return template.encoder.decode(tokens, special=True).rpartition(self._end_of_thought(template))[2].strip()
