"""Scores the answers of held-out chats, and has the model answer a few."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from stagetune.training.engine.world import World
from stagetune.training.text.causal_lm.chat.records import Chat, said_in
from stagetune.training.text.causal_lm.chat.samples import padded
from stagetune.training.text.causal_lm.chat.template import Row, Template
from stagetune.training.text.causal_lm.data.pieces import Piece
from stagetune.training.text.causal_lm.generation import Sampling, answer
from stagetune.training.text.causal_lm.loss import NextTokenLoss
from stagetune.training.text.causal_lm.model import LanguageModel, longest_context
from stagetune.training.text.causal_lm.scoring import Sample, Scored
from stagetune.training.text.causal_lm.tokenizer import Encoder

_BATCH_TOKENS = 2048  # fixed, since another batch size would change a score's last digits
_SAMPLING = Sampling(max_new_tokens=64, greedy=True)


class AnswerScorer:
    """Answers are scored whole, whatever `data.context` is, so that every model meets the same ones."""

    unknown_tokens = 0

    def __init__(self, model: LanguageModel, encoder: Encoder, system: str | None, world: World) -> None:
        self._loss = NextTokenLoss(model)
        self._model = model.to(world.device).eval()
        self._template = Template(encoder)
        self._system = system
        self._world = world

    @staticmethod
    def text(piece: Piece) -> str:
        return Chat.from_json(piece.text).answer_text()

    def score(self, pieces: Sequence[Piece], progress: Callable[[int, int], None]) -> Scored:
        """An entry for each distinct prompt, since repeats are no further evidence."""
        groups = defaultdict(list)
        for chat in (Chat.from_json(piece.text) for piece in pieces):
            groups[chat.identity].append(chat)
        rows = [
            (owner, window)
            for owner, chats in enumerate(groups.values())
            for chat in chats
            for row in self._template.rows(chat)
            for window in _windows(row, longest_context(self._model) or len(row.tokens))
        ]
        rows.sort(key=lambda it: len(it[1].tokens))
        batches: list[list[Row]] = []
        for _, row in rows:
            if not batches or (len(batches[-1]) + 1) * len(row.tokens) > _BATCH_TOKENS:
                batches.append([])
            batches[-1].append(row)
            self.unknown_tokens += self._template.encoder.count_unknown(row.tokens[row.is_answer])
        losses = np.concatenate(self._world.map(self._losses, batches, progress))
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

    def sample_of(self, piece: Piece) -> Sample:
        chat = Chat.from_json(piece.text)
        asked = chat.before(chat.answers[0])
        return self._answered(asked, said_in(chat.messages[chat.answers[0]]))

    def sample(self, prompt: str) -> Sample:
        return self._answered(Chat.asking(prompt, self._system), None)

    def _answered(self, chat: Chat, reference: str | None) -> Sample:
        completion = answer(self._model, self._template, chat, _SAMPLING)
        return Sample(prompt=chat.messages[-1]["content"], completion=completion, reference=reference)


def _windows(row: Row, context: int) -> Iterator[Row]:
    for start in range(0, len(row.tokens) - 1, context):
        window = Row(row.tokens[start : start + context + 1], row.is_answer[start : start + context + 1])
        if window.is_answer[1:].any():
            yield window
