"""The recipe's part of the report."""

import math
from collections.abc import Mapping
from typing import Any

from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.parts import Findings, Finished
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_CHAMPION, VALIDATE_INITIAL
from stagetune.training.text.causal_lm.config import CausalLMConfig
from stagetune.training.text.causal_lm.scoring import Results, SourceResult

_LONGEST_CELL = 600
_CONTENDERS = {VALIDATE: "This model", VALIDATE_INITIAL: "Starting model", VALIDATE_CHAMPION: "Champion"}


def findings(run: Finished[CausalLMConfig]) -> Findings:
    results = {label: Results.read(run.folder(stage)) for stage, label in _CONTENDERS.items() if stage in run.notes}
    ours, tokenizer = results[_CONTENDERS[VALIDATE]], run.notes["finetune-tokenizer"]
    scored = f"{sum(sum(source.size) for source in ours.sources.values()):,} bytes"
    facts = {"Context": f"{run.config.data.context:,} tokens", "Vocabulary": f"{tokenizer['vocabulary']:,} tokens"}
    samples = [_samples(results, ours)] if ours.samples else []
    if not ours.chats:
        panels = [_by_source(results, ours), _text_mix(run.notes["finetune-predictor"]), *samples]
        return Findings({**facts, "Held-out text scored": scored}, panels)
    buckets = run.notes["build-buckets"]
    facts |= {
        "Held-out answers scored": scored,
        "Answered in full": f"{len(ours.answers):,} prompts",
        "Chat template": tokenizer["template"],
        "Training answers cut short": f"{buckets['cut_answers']:,}",
    }
    mix = [[name, f"{it['chats']:,}", f"{it['an_epoch']:,}"] for name, it in buckets["sources"].items()]
    training = Panel("Training mix", table=Table(["Source", "Chats", "In an epoch"], mix))
    return Findings(facts, [*samples, _by_source(results, ours), training])


def _text_mix(training: Mapping[str, Any]) -> Panel:
    mix = [
        [name, f"{training['tokens_by_source'][name]:,}", f"{training['shares'][name]:.1%}", f"{passes:.3g}"]
        for name, passes in training["passes"].items()
    ]
    text = "Passes are those of the whole run; the best checkpoint may have come earlier."
    return Panel("Training mix", text, Table(["Source", "Tokens", "Share of training", "Passes"], mix))


def _samples(results: Mapping[str, Results], ours: Results) -> Panel:
    columns = {"Prompt": [sample.prompt for sample in ours.samples]}
    if ours.samples[0].reference is not None:
        columns["Reference"] = [sample.reference or "" for sample in ours.samples]
    columns |= {label: [sample.completion for sample in each.samples] for label, each in results.items()}
    rows = [[_shortened(cell) for cell in row] for row in zip(*columns.values(), strict=True)]
    text = "How each model goes on from the same prompt, sampled with the same seed."
    if ours.chats:
        text = "How each model answers, always taking the likeliest token."
    return Panel("Samples", text, Table(list(columns), rows))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]} …"


def _by_source(results: Mapping[str, Results], ours: Results) -> Panel:
    rows = []
    for name, source in ours.sources.items():
        rows += [[name, label, *_figures(each.sources[name])] for label, each in results.items()]
        baseline = sum(source.baseline_nats) / sum(source.size) / math.log(2)
        rows.append([name, "Byte trigram counts", f"{baseline:.3f}", "", ""])
    return Panel(
        f"Held-out {'answers' if ours.chats else 'text'} by source",
        "Lower is better. Between models with different tokenizers, compare only bits per byte.",
        Table(["Source", "Model", "Bits per byte", "Loss", "Perplexity"], rows),
    )


def _figures(source: SourceResult) -> list[str]:
    metrics = source.metrics()
    return [f"{metrics['bits_per_byte']:.3f}", f"{metrics['loss']:.3f}", f"{metrics.get('perplexity', math.inf):,.2f}"]
