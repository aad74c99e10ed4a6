"""What is measured of the answers that a model writes in full, and the test of whether they are worse."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import BaseModel

from stagetune.training.pipeline.scores import VERDICT_CONFIDENCE, Comparison
from stagetune.training.pipeline.significance import PairedTest, Statistics, Totals
from stagetune.training.text.causal_lm.config import ANSWER_METRICS

_FEWEST_PROMPTS = 10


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
