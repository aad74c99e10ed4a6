"""A trained model, ready to translate: what `stagetune.load` returns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import overload

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.recipe import only_texts
from stagetune.training.text.lengths import batches_by_length
from stagetune.training.text.translation.config import BEAM, LENGTH_PENALTY
from stagetune.training.text.translation.folder import check_model_folder
from stagetune.training.text.translation.model import Seq2Seq, State
from stagetune.training.text.translation.text import script_of, split_sentences, tidy
from stagetune.training.text.translation.tokenizer import BOS, EOS, PAD, UNK, Tokenizers, encode

BATCH_TOKENS = 4096  # source tokens, times the beam
_SENTENCE_ENDS = tuple(".!?。")


class Translator:
    def __init__(self, folder: Path, device: torch.device) -> None:
        card = check_model_folder(folder)
        self.languages: tuple[str, str] = tuple(card["languages"])
        self.max_length: int = card["max_length"]
        self._by_sentence: bool = card.get("single_sentences", False)
        self.tokenizers = Tokenizers.load(folder)
        self.model = Seq2Seq.load(folder, self.tokenizers.sizes).to(device).eval()
        self.device = device
        self.cut_lines = 0
        """How many texts so far were translated in pieces."""

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, texts: str, *, beam: int = ..., length_penalty: float = ..., max_new_tokens: int | None = ...
    ) -> str: ...

    @overload
    def predict(
        self, texts: Iterable[str], *, beam: int = ..., length_penalty: float = ..., max_new_tokens: int | None = ...
    ) -> list[str]: ...

    def predict(
        self,
        texts: str | Iterable[str],
        *,
        beam: int = BEAM,
        length_penalty: float = LENGTH_PENALTY,
        max_new_tokens: int | None = None,
    ) -> str | list[str]:
        """A translation for one text, or a list of them for several. A blank text stays blank."""
        if beam < 1 or not 0 <= length_penalty <= 10 or (max_new_tokens is not None and max_new_tokens < 1):
            fix = "beam and max_new_tokens start at 1, and length_penalty runs from 0 to 10"
            raise InputError("a decoding option is out of range", fix=fix)
        lines = map(tidy, only_texts([texts] if isinstance(texts, str) else texts))
        parts = [split_sentences(line) if self._by_sentence else [line] for line in lines]
        encoded = iter(encode(self.tokenizers.source, list(chain.from_iterable(parts))))
        pieces = [[piece for _ in line for piece in self._pieces(next(encoded))] for line in parts]
        self.cut_lines += sum(len(line) > 1 for line in pieces)
        distinct = list(dict.fromkeys(piece for line in pieces for piece in line))
        found: dict[tuple[int, ...], str] = {}
        for group in batches_by_length(list(map(len, distinct)), BATCH_TOKENS // beam):
            sources = [distinct[index] for index in group]
            limits = torch.tensor([max_new_tokens or 3 * len(source) + 10 for source in sources], device=self.device)
            outputs = beam_search(self.model, self.padded(sources), limits, beam, length_penalty)
            found |= dict(zip(sources, map(self.tokenizers.text, outputs), strict=True))
        translations = [_joined([found[piece] for piece in line]) for line in pieces]
        return translations[0] if isinstance(texts, str) else translations

    def padded(self, rows: Iterable[Sequence[int]]) -> Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=PAD).to(self.device)

    def _pieces(self, ids: list[int]) -> Iterator[tuple[int, ...]]:
        """A text longer than any that the model trained on is cut at its sentence ends, or failing that its spaces."""
        start, stop, room = 0, len(ids) - 1, self.max_length - 1
        while start < stop:
            end = stop if stop <= room else start + self._cut(ids[start : min(start + room + 1, stop)], room)
            yield (*ids[start:end], EOS)
            start = end

    def _cut(self, ids: list[int], room: int) -> int:
        tokens = [self.tokenizers.source.decode([token]) for token in ids]
        spaces = [index for index, token in enumerate(tokens) if index and token.startswith(" ")]
        for index, token in enumerate(tokens[:room], 1):
            if token.endswith(_SENTENCE_ENDS) and (index in spaces or not "".join(tokens[index - 1 :][:2]).isascii()):
                return index
        return len(ids) if len(ids) <= room else max(spaces, default=room)


def _joined(pieces: list[str]) -> str:
    return tidy(" ".join(pieces)) if len(pieces) < 2 or script_of(pieces) == "spaced" else "".join(pieces)


@torch.no_grad()
def beam_search(model: Seq2Seq, source: Tensor, limits: Tensor, beam: int, length_penalty: float) -> list[list[int]]:
    """The best translation of each row, of at most `limits` tokens and without its EOS. A beam of 1 is greedy.

    Finished hypotheses are ranked by log-probability over ((5 + length) / 6) ** length_penalty, as in GNMT.
    Every limit and decision is a sentence's own, so its batch cannot change its translation.
    """
    count, device = len(source), source.device
    memory = model.encode(source)
    results: list[list[int]] = [[] for _ in range(count)]
    sentences = torch.arange(count, device=device)  # those still being searched
    best = torch.full((count,), -math.inf, device=device)
    scores = torch.full((count, beam), -math.inf, device=device)
    scores[:, 0] = 0
    tokens = torch.full((count * beam, 1), BOS, device=device)
    states: list[State] | None = None

    for length in range(1, int(limits.max()) + 2):
        features, states = model.decode(tokens[:, -1:], memory, states)
        following = model.logits(features).log_softmax(-1).view(len(sentences), beam, -1)
        following[..., [PAD, BOS, UNK] if length > 1 else [PAD, BOS, UNK, EOS]] = -math.inf
        vocabulary = following.shape[-1]
        if (full := limits < length).any():
            following[full] = following[full].masked_fill(torch.arange(vocabulary, device=device) != EOS, -math.inf)
        scores, choices = (scores[..., None] + following).flatten(1).topk(beam)
        parents = choices // vocabulary + beam * torch.arange(len(sentences), device=device)[:, None]
        choices = choices % vocabulary

        ended = choices == EOS
        finished, slots = (scores.masked_fill(~ended, -math.inf) / ((5 + length) / 6) ** length_penalty).max(1)
        for row in (finished > best).nonzero()[:, 0].tolist():
            results[int(sentences[row])] = tokens[parents[row, slots[row]], 1:].tolist()
        best = torch.maximum(best, finished)

        # Scores only fall, so an open hypothesis can do no better than to keep its score up to the limit.
        scores = scores.masked_fill(ended, -math.inf)
        hopeful = scores.max(1).values / ((6 + limits) / 6) ** length_penalty > best
        if not hopeful.any():
            break
        rows = parents[hopeful].flatten()
        tokens = torch.cat([tokens[rows], choices[hopeful].view(-1, 1)], 1)
        states = [(hidden[:, rows], cell[:, rows]) for hidden, cell in states]
        sentences, scores, best, limits = sentences[hopeful], scores[hopeful], best[hopeful], limits[hopeful]
        memory = memory[hopeful]
    return results
