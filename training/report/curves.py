"""Loss curves, from the metrics that each training stage keeps in its artifact."""

import json
from collections.abc import Mapping
from pathlib import Path

from stagetune.training.pipeline.panel import ACCENT, MUTED, SECOND, Panel, figure, png
from stagetune.training.store.layout import LOG_FOLDER

METRICS_FILE = f"{LOG_FOLDER}/metrics.jsonl"


def loss_curves(stage: str, folder: Path, notes: Mapping[str, object]) -> Panel | None:
    rows = [json.loads(line) for line in (folder / METRICS_FILE).read_text(encoding="utf-8").splitlines()]
    steps = [row for row in rows if row["kind"] == "step"]
    monitor = str(notes["monitor"])
    checks = [(row["step"], row["metrics"][monitor]) for row in rows if row["kind"] == "validation"]
    if not steps:
        return None
    with figure(height=2.4) as left, figure(height=2.4) as right:
        training = left.subplots()
        training.plot([row["step"] for row in steps], [row["metrics"]["loss"] for row in steps], color=MUTED, lw=0.9)
        training.set(title="Training loss", xlabel="step")
        validation = right.subplots()
        validation.plot(*zip(*checks, strict=True), color=ACCENT, marker="o", markersize=3)
        best = [check for check in checks if check[0] == notes["best_step"]]
        validation.plot(*zip(*best, strict=True), "o", color=SECOND, label=f"kept: step {notes['best_step']}")
        validation.set(title=f"Validation {monitor.replace('_', ' ')}", xlabel="step")
        validation.legend()
        pictures = [png(left), png(right)]
    return Panel(f"Loss curves: {stage.removeprefix('finetune-')}", str(notes["summary"]), png=pictures)
