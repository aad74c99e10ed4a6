"""The recipe's part of the report."""

import math
from collections.abc import Mapping

from stagetune.training.pipeline.recipe import Findings, Finished
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_CHAMPION, VALIDATE_INITIAL
from stagetune.training.report.panel import Panel, Table
from stagetune.training.text.causal_lm.config import CausalLMConfig
from stagetune.training.text.causal_lm.scoring import Results, SourceResult

_CONTENDERS = {VALIDATE: "This model", VALIDATE_INITIAL: "Starting model", VALIDATE_CHAMPION: "Champion"}


def findings(run: Finished[CausalLMConfig]) -> Findings:
    results = {label: Results.read(run.folder(stage)) for stage, label in _CONTENDERS.items() if stage in run.notes}
    ours, training = results[_CONTENDERS[VALIDATE]], run.notes["finetune-predictor"]
    facts = {
        "Context": f"{run.config.data.context:,} tokens",
        "Vocabulary": f"{run.notes['finetune-tokenizer']['vocabulary']:,} tokens",
        "Held-out text scored": f"{sum(sum(source.size) for source in ours.sources.values()):,} bytes",
    }
    mix = [
        [name, f"{training['tokens_by_source'][name]:,}", f"{training['shares'][name]:.1%}", f"{passes:.3g}"]
        for name, passes in training["passes"].items()
    ]
    panels = [
        _by_source(results, ours),
        Panel(
            "Training mix",
            "Passes are those of the whole run; the best checkpoint may have come earlier.",
            Table(["Source", "Tokens", "Share of training", "Passes"], mix),
        ),
    ]
    if ours.samples:
        rows = [
            [samples[0].prompt, *(sample.completion for sample in samples)]
            for samples in zip(*(each.samples for each in results.values()), strict=True)
        ]
        text = "How each model goes on from the same prompt, sampled with the same seed."
        panels.append(Panel("Samples", text, Table(["Prompt", *results], rows)))
    return Findings(facts, panels)


def _by_source(results: Mapping[str, Results], ours: Results) -> Panel:
    rows = []
    for name, source in ours.sources.items():
        rows += [[name, label, *_figures(each.sources[name])] for label, each in results.items()]
        baseline = sum(source.baseline_nats) / sum(source.size) / math.log(2)
        rows.append([name, "Byte trigram counts", f"{baseline:.3f}", "", ""])
    return Panel(
        "Held-out text by source",
        "Lower is better. Between models with different tokenizers, compare only bits per byte.",
        Table(["Source", "Model", "Bits per byte", "Loss", "Perplexity"], rows),
    )


def _figures(source: SourceResult) -> list[str]:
    metrics = source.metrics()
    return [f"{metrics['bits_per_byte']:.3f}", f"{metrics['loss']:.3f}", f"{metrics.get('perplexity', math.inf):,.2f}"]
