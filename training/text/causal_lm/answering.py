"""Scores the answers of held-out chats, has the model write its own, and marks each against its reference."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, takewhile, zip_longest
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sacrebleu.metrics import CHRF

from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Job
from stagetune.training.text.causal_lm.chat.chat import END_OF_THOUGHT, REASONING, Chat, said_in
from stagetune.training.text.causal_lm.chat.template import Row, Template, Unfit, shared_length
from stagetune.training.text.causal_lm.config import Sampling
from stagetune.training.text.causal_lm.data.chat_samples import padded
from stagetune.training.text.causal_lm.data.pieces import Piece
from stagetune.training.text.causal_lm.generation import Request, Writer, Written
from stagetune.training.text.causal_lm.loss import NextTokenLoss
from stagetune.training.text.causal_lm.model import LanguageModel, longest_context
from stagetune.training.text.causal_lm.scoring import Answer, Scored
from stagetune.training.text.causal_lm.tokenizer import Encoder
from stagetune.training.text.lengths import batches_by_length, in_order

_NAMES = ("alpha_probe", "omega_trial")
_ARGUMENTS: tuple[dict[str, Any], ...] = ({"first_key": "some text"}, {"other_key": 7})
_DECODER = json.JSONDecoder()
_TURNS_OF_A_CHAT = 4  # more add little evidence, and each is asked from the chat's start
_SPARE_TOKENS = 64  # an answer may take twice as many as its reference, and these
_THINKING = Chat(
    [{"role": "user", "content": "Ready?"}, {"role": "assistant", "content": "Concluding", REASONING: "Pondering"}]
)
_BATCH_TOKENS = 2048  # fixed, since another batch size would change a score's last digits
_SAMPLE_TOKENS = 200


def _probe(name: str, arguments: dict[str, Any], identifier: str) -> Chat:
    call = {"id": identifier, "type": "function", "function": {"name": name, "arguments": arguments}}
    return Chat([{"role": "user", "content": "Ready?"}, {"role": "assistant", "content": "", "tool_calls": [call]}])


PROBES = tuple(map(_probe, _NAMES, _ARGUMENTS, ("a" * 9, "z" * 9)))
"""Two chats whose calls have nothing in common but their format. Mistral's templates want ids of nine characters."""


def _squeezed(text: str) -> str:
    return "".join(text.split())


@dataclass(frozen=True)
class CallFormat:
    """Reads tool calls back from what a model writes. How it should write them is learnt from its template."""

    opening: str
    closing: str

    head: re.Pattern[str] | None
    """Finds a call's name and ends at its arguments, where those are JSON."""

    @classmethod
    def shown_by(cls, first: str, second: str) -> Self:
        """From the answers of the two PROBES."""
        one, other = _squeezed(first), _squeezed(second)
        opening, closing = one[: shared_length(one, other)], one[len(one) - shared_length(one[::-1], other[::-1]) :]
        between, found, _ = one.partition(_NAMES[0])[2].partition(_squeezed(json.dumps(_ARGUMENTS[0])))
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
        rotated = answers[first:] + answers[:first]
        turns.append([Turn(group, chat, position) for position in rotated[:_TURNS_OF_A_CHAT]])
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
        written = in_order(batches, results)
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


class AnswerScorer:
    """Answers are scored whole, whatever `data.context` is, so that every model meets the same ones."""

    def __init__(self, model: LanguageModel, encoder: Encoder, system: str | None, world: World) -> None:
        self._loss = NextTokenLoss(model)
        self._model = model.to(world.device).eval()
        self._template, self._plain = Template(encoder), Template(encoder, plain=True)
        self._writer = Writer(self._model, encoder, Sampling(greedy=True))
        self._system = system
        self._world = world

    def score(self, pieces: Sequence[Piece], job: Job[Any], label: str) -> Scored:
        """An entry for each distinct prompt, since repeats are no further evidence."""
        groups = defaultdict(list)
        for chat in (Chat.from_json(piece.text) for piece in pieces):
            groups[chat.identity].append(chat)
        rows = [
            (owner, window)
            for owner, chats in enumerate(groups.values())
            for chat in chats
            for row in self._laid_out(chat)[1]
            for window in _windows(row, longest_context(self._model) or len(row.tokens))
        ]
        rows.sort(key=lambda it: len(it[1].tokens))
        places = batches_by_length([len(row.tokens) for _, row in rows], _BATCH_TOKENS)
        batches = [[rows[at][1] for at in batch] for batch in places]
        losses = np.concatenate(self._world.map(self._losses, job.fitted(batches), partial(job.progress, label=label)))
        owners = np.repeat([owner for owner, _ in rows], [row.is_answer[1:].sum() for _, row in rows])
        return Scored(
            texts=["\n".join(chat.answer_text() for chat in chats) for chats in groups.values()],
            nats=np.bincount(owners, losses, len(groups)).tolist(),
            tokens=np.bincount(owners, None, len(groups)).tolist(),
        )

    @torch.no_grad()
    def _losses(self, rows: list[Row]) -> list[float]:
        batch = padded(rows)
        tokens, wanted = (torch.from_numpy(it).to(self._world.device) for it in (batch.tokens, batch.is_answer))
        return self._loss.each(self._model, tokens, wanted).tolist()

    def _laid_out(self, chat: Chat) -> tuple[Template, list[Row]]:
        """The champion's template may have no place for part of a chat. It must not be spared that part."""
        try:
            return self._template, self._template.rows(chat)
        except Unfit:
            return self._plain, self._plain.rows(chat)

    def answers(self, pieces: Iterable[Piece], count: int, job: Job[Any]) -> list[Answer]:
        turns = chosen_turns((Chat.from_json(piece.text) for piece in pieces), count)
        templates = {group: self._laid_out(chat)[0] for group, chat in {it.group: it.chat for it in turns}.items()}
        return Examiner(self._writer, self._world).answers([(it, templates[it.group]) for it in turns], job)

    def complete(self, prompts: Sequence[str], job: Job[Any]) -> list[str]:
        template = self._template
        asked = (template.prompt(Chat.asking(it, self._system), checked=False) for it in prompts)
        requests = [Request(it, _SAMPLE_TOKENS, end_of_turn=template.end_of_turn) for it in asked]
        return self._writer.write(requests, job.fitted)


def _windows(row: Row, context: int) -> Iterator[Row]:
    for start in range(0, len(row.tokens) - 1, context):
        window = row[start : start + context + 1]
        if window.is_answer[1:].any():
            yield window
