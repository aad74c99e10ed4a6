"""Scores the answers of held-out chats, and has the model write its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Job
from stagetune.training.text.causal_lm.chat.answering import Examiner, chosen_turns
from stagetune.training.text.causal_lm.chat.answers import Answer
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.chat.samples import padded
from stagetune.training.text.causal_lm.chat.template import Row, Template, Unfit
from stagetune.training.text.causal_lm.data.pieces import Piece
from stagetune.training.text.causal_lm.generation import Request, Sampling, Writer
from stagetune.training.text.causal_lm.loss import NextTokenLoss
from stagetune.training.text.causal_lm.model import LanguageModel, longest_context
from stagetune.training.text.causal_lm.scoring import Sample, Scored
from stagetune.training.text.causal_lm.tokenizer import Encoder

_BATCH_TOKENS = 2048  # fixed, since another batch size would change a score's last digits
_SAMPLE_TOKENS = 200


class AnswerScorer:
    """Answers are scored whole, whatever `data.context` is, so that every model meets the same ones."""

    def __init__(self, model: LanguageModel, encoder: Encoder, system: str | None, world: World) -> None:
        self._loss = NextTokenLoss(model)
        self._model = model.to(world.device).eval()
        self._template, self._plain = Template(encoder), Template(encoder, plain=True)
        self._writer = Writer(self._model, encoder, Sampling(greedy=True))
        self._system = system
        self._world = world

    @staticmethod
    def text(piece: Piece) -> str:
        return Chat.from_json(piece.text).answer_text()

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
        batches: list[list[Row]] = []
        for _, row in rows:
            if not batches or (len(batches[-1]) + 1) * len(row.tokens) > _BATCH_TOKENS:
                batches.append([])
            batches[-1].append(row)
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
        """A rival's template may have no place for part of a chat. It must not be spared that part."""
        try:
            return self._template, self._template.rows(chat)
        except Unfit:
            return self._plain, self._plain.rows(chat)

    def answers(self, pieces: Iterable[Piece], count: int, job: Job[Any]) -> list[Answer]:
        turns = chosen_turns((Chat.from_json(piece.text) for piece in pieces), count)
        templates = {group: self._laid_out(chat)[0] for group, chat in {it.group: it.chat for it in turns}.items()}
        return Examiner(self._writer, self._world).answers([(it, templates[it.group]) for it in turns], job)

    def samples(self, prompts: Sequence[str], job: Job[Any]) -> list[Sample]:
        template = self._template
        asked = (template.prompt(Chat.asking(it, self._system), checked=False) for it in prompts)
        requests = [Request(it, _SAMPLE_TOKENS, end_of_turn=template.end_of_turn) for it in asked]
        written = self._writer.write(requests, job.fitted(self._writer.batches(requests)))
        completions = (template.encoder.decode(it.tokens) for it in written)
        return [Sample(prompt=prompt, completion=it) for prompt, it in zip(prompts, completions, strict=True)]


def _windows(row: Row, context: int) -> Iterator[Row]:
    for start in range(0, len(row.tokens) - 1, context):
        window = row[start : start + context + 1]
        if window.is_answer[1:].any():
            yield window
