"""Held-out results by passage and by answer, and the metrics and the paired tests made from them.

Passages are cut from the text and not from tokens, so two models with different tokenizers have the same ones.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stagetune.training.pipeline.scores import VERDICT_CONFIDENCE, Comparison
from stagetune.training.pipeline.significance import PairedTest, Statistics, Totals
from stagetune.training.text.causal_lm.config import ANSWER_METRICS

_FEWEST_PROMPTS = 10
_FILE = "passages.json"
_LARGEST_LOSS = 700  # beyond it the perplexity overflows
_ORDER = 3


class Answer(BaseModel):
    group: int
    """The turns of one chat are no independent evidence, so the test draws them together."""

    prompt: str
    reference: str
    completion: str

    scores: dict[str, float]
    """By the names in ANSWER_METRICS. Those of tool calls are there only where the reference makes one."""


def answer_metrics(answers: Sequence[Answer]) -> dict[str, float]:
    return {name: _mean(rows.sum(0)) for name in ANSWER_METRICS if len(rows := _statistics(answers, name))}


def _statistics(answers: Sequence[Answer], name: str) -> Statistics:
    """For each prompt, the sum of its answers' scores and their number."""
    rows = np.zeros((max((it.group + 1 for it in answers), default=0), 2))
    for answer in answers:
        rows[answer.group] += (answer.scores[name], 1) if name in answer.scores else 0
    return rows[rows[:, 1] > 0]


def _mean(totals: Totals) -> float:
    return float(totals[0] / totals[1])


def with_objections(comparison: Comparison, ours: Sequence[Answer], theirs: Sequence[Answer]) -> Comparison:
    """The measures share the chance of a false alarm, so that more of them bar no more good models."""
    names, objections, details = list(answer_metrics(ours)), [], [comparison.detail]
    for name in names:
        metric, statistics = ANSWER_METRICS[name], partial(_statistics, name=name)
        test = PairedTest(metric.label, _mean, "prompts", _FEWEST_PROMPTS, format=metric.format)
        found = test.compare(statistics(ours), statistics(theirs))
        if found.probability is not None and found.probability <= (1 - VERDICT_CONFIDENCE) / len(names):
            objections.append(metric.label[0].lower() + metric.label[1:])
            details.append(found.detail)
    return comparison.model_copy(update={"objections": objections, "detail": " ".join(details)})


class SourceResult(BaseModel):
    """The lists have an entry for each passage."""

    share: float
    """How much the source counts in the overall metrics."""

    size: list[int]
    """In UTF-8 bytes."""

    tokens: list[int]
    nats: list[float]
    baseline_nats: list[float]

    def metrics(self) -> dict[str, float]:
        return _metrics(sum(self.nats) / sum(self.size), sum(self.nats) / max(1, sum(self.tokens)))


class Sample(BaseModel):
    prompt: str
    completion: str
    reference: str | None = None


class Scored(NamedTuple):
    """An entry for each passage, or for each prompt of chats."""

    texts: list[str]
    nats: list[float]
    tokens: list[int]


class Results(BaseModel):
    sources: dict[str, SourceResult]
    samples: list[Sample] = []
    chats: bool = False
    answers: list[Answer] = []

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _FILE).read_bytes())

    def column(self, name: str) -> Totals:
        """Every passage's value, scaled so that the column's sum is the mix's value for one byte."""
        counted = [source for source in self.sources.values() if source.share]
        return np.concatenate([np.array(getattr(each, name)) * each.share / sum(each.size) for each in counted])

    def metrics(self) -> dict[str, float]:
        nats = float(self.column("nats").sum())
        return _metrics(nats, nats / float(self.column("tokens").sum())) | answer_metrics(self.answers)

    def baseline(self) -> dict[str, float]:
        return {"bits_per_byte": float(self.column("baseline_nats").sum()) / math.log(2)}


def _metrics(nats_per_byte: float, loss: float) -> dict[str, float]:
    perplexity = {"perplexity": math.exp(loss)} if loss < _LARGEST_LOSS else {}
    return {"bits_per_byte": nats_per_byte / math.log(2), "loss": loss, **perplexity}


def _bits(totals: Totals) -> float:
    return float(totals[0]) / math.log(2)


_PASSAGES = PairedTest("Bits per byte", _bits, "passages", 10, format=".3f", higher_is_better=False, in_blocks=True)
_ANSWERS = replace(_PASSAGES, label="Loss on the answers, in bits per byte,", unit="prompts", in_blocks=False)


def compare_columns(first: Totals, second: Totals, chats: bool = False) -> Comparison:
    return (_ANSWERS if chats else _PASSAGES).compare(first[:, None], second[:, None])


def compare(challenger: Path, incumbent: Path) -> Comparison:
    ours, theirs = Results.read(challenger), Results.read(incumbent)
    comparison = compare_columns(ours.column("nats"), theirs.column("nats"), ours.chats)
    return with_objections(comparison, ours.answers, theirs.answers)


def _grams(text: bytes, order: int) -> NDArray[np.int64]:
    """Each byte and the order - 1 before it, as one number."""
    padded = np.frombuffer(b"\n" * (order - 1) + text, np.uint8).astype(np.int64)
    return np.asarray(sum(padded[shift : shift + len(text)] << 8 * (order - 1 - shift) for shift in range(order)))


def _look_up(keys: NDArray[np.int64], values: NDArray[np.int64], wanted: NDArray[np.int64]) -> NDArray[np.int64]:
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0)


def trigram_nats(training: bytes, passages: Sequence[bytes]) -> NDArray[np.float64]:
    """The baseline: each passage's loss under byte trigram counts with Witten-Bell smoothing."""
    text = b"".join(passages)
    probability = np.full(len(text), 1 / 256)
    for order in range(1, _ORDER + 1):
        grams, counts = np.unique(_grams(training, order), return_counts=True)
        contexts, firsts, kinds = np.unique(grams >> 8, return_index=True, return_counts=True)
        asked = _grams(text, order)
        seen = _look_up(contexts, np.add.reduceat(counts, firsts), asked >> 8)
        novelty = _look_up(contexts, kinds, asked >> 8).clip(min=1)
        probability = (_look_up(grams, counts, asked) + novelty * probability) / (seen + novelty)
    owners = np.repeat(np.arange(len(passages)), [len(passage) for passage in passages])
    return np.asarray(np.bincount(owners, -np.log(probability), len(passages)), np.float64)
