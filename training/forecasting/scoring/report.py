"""Kronos's part of the report, and the warnings that need several stages or today's date."""

from datetime import datetime, timedelta

from stagetune.training.forecasting.calibration import BANDS
from stagetune.training.forecasting.config import KronosConfig
from stagetune.training.forecasting.plot import draw_fans
from stagetune.training.forecasting.scoring.evaluation import Record
from stagetune.training.forecasting.windows.index import Layout, spell
from stagetune.training.pipeline.recipe import Findings, Finished
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_INITIAL
from stagetune.training.report.panel import ACCENT, INK, MUTED, SECOND, Panel, Table, figure, png

PUBLISHED_CUTOFF = datetime(2024, 7, 1)
_GRACE = timedelta(days=2)  # bars are in an unknown time zone, and arrive late


def findings(run: Finished[KronosConfig]) -> Findings:
    from stagetune.training.forecasting.bars.summary import repairs_panel  # slow to import, and rarely needed

    layout, record = Layout.read(run.folder("build-buckets")), Record.read(run.folder(VALIDATE))
    trained, used = record.lineage.trained_until, record.lineage.used_until
    periods = list(layout.periods.values())
    symbols = f"{layout.symbols:,} symbol{'s' if layout.symbols > 1 else ''}"
    facts = {
        "Last bar trained on": spell(trained) if trained else "none here",
        "Last bar calibrated on": spell(used) if used else "none",
        f"{record.split.capitalize()} period": str(layout.periods[record.split]),
        "Data": f"{symbols}, {sum(period.bars for period in periods):,} bars",
        "Data period": f"{spell(periods[0].first)} to {spell(periods[-1].last)}",
    }
    samples = Panel(
        "Forecasts against what happened",
        f"Evenly spaced through the {record.split} period, not chosen for how they turned out.",
        png=draw_fans(record.fans),
    )
    panels = [samples, _calibration(run, record), _splits(layout), repairs_panel(run.notes["cache-data"])]
    return Findings(facts, panels)


def warnings(run: Finished[KronosConfig]) -> list[str]:
    layout, record = Layout.read(run.folder("build-buckets")), Record.read(run.folder(VALIDATE))
    scored = layout.periods[record.split]
    found = []
    if record.split == "validation":
        found.append(
            "There is no test split. The scores come from the validation split, which also chose the model and fitted "
            "its bands, so they flatter it. Set data.split.test."
        )
    elif (used := record.lineage.used_until) and used >= scored.first:
        found.append(
            f"An ancestor of this model used bars up to {spell(used)}, which reaches into the test period. "
            "The table flatters it; the verdicts leave those forecasts out."
        )
    if record.lineage.pretrained and scored.first < PUBLISHED_CUTOFF:
        found.append(
            f"The {record.split} period starts on {scored.first.date()}, before the published Kronos weights' cutoff "
            "of about June 2024. A model that descends from them may have seen these bars, which would flatter it."
        )
    if VALIDATE_INITIAL in run.notes and record.split == "test":
        before, after = (Scores.read(run.folder(s)).metrics["reconstruction"] for s in (VALIDATE_INITIAL, VALIDATE))
        if after > before:
            found.append(
                f"Fine-tuning made the tokenizer's reconstruction worse on test bars: {before:.4g} -> {after:.4g}. "
                "Lower tokenizer.learning_rate, or keep the tokenizer with tokenizer.steps=0."
            )
    newest = max(period.last for period in layout.periods.values())
    if run.config.schedule and datetime.now() - newest > timedelta(seconds=layout.longest_pause) + _GRACE:
        found.append(
            f"The data is stale: its newest bar is from {spell(newest)}, longer ago than any pause in its last year. "
            "Check whatever updates data.path."
        )
    return found


def _calibration(run: Finished[KronosConfig], record: Record) -> Panel:
    scores, fitted = Scores.read(run.folder(VALIDATE)), run.notes["calibrate"]
    splits = {"validation (fitted here)": fitted["coverage"]} | (
        {"test": scores.metrics} if record.split == "test" else {}
    )
    rows = [
        [f"{band}% band", split, f"{values[f'coverage_{band}_raw']:.1%}", f"{values[f'coverage_{band}']:.1%}"]
        for band in BANDS
        for split, values in splits.items()
    ]
    steps = range(1, len(record.by_step["crps"]) + 1)
    with figure(height=2.8) as drawing:
        held, error = drawing.subplots(1, 2)
        held.axhline(0.9, color=INK, linewidth=0.8, linestyle="--")
        held.plot(steps, record.by_step["coverage_90"], ".-", color=ACCENT, label="calibrated")
        held.plot(steps, record.by_step["coverage_90_raw"], ".-", color=SECOND, label="before calibration")
        held.set(title=f"Outcomes inside the 90% band ({record.split})", ylim=(0, 1.02))
        held.yaxis.set_major_formatter("{x:.0%}")
        error.plot(steps, record.by_step["crps"], ".-", color=ACCENT, label="this model")
        error.plot(steps, record.baseline_by_step["crps"], ".-", color=MUTED, label="random walk")
        error.set(title=f"CRPS of returns, lower is better ({record.split})", ylim=(0, None))
        for axes in (held, error):
            axes.set_xlabel("bars ahead")
            axes.locator_params(axis="x", integer=True)
            axes.legend(loc="lower right")
        picture = png(drawing)
    text = f"The share of outcomes that each band held, fitted on {fitted['origins']:,} validation forecasts."
    return Panel("Calibration", text, Table(["Band", "Split", "Before", "After"], rows), picture)


def _splits(layout: Layout) -> Panel:
    header = ["Split", "Period", "Bars", *(f"Windows, lookback {lookback}" for lookback in layout.lookbacks)]
    rows = [
        [name, str(period), f"{period.bars:,}", *(f"{period.windows[lookback]:,}" for lookback in layout.lookbacks)]
        for name, period in layout.periods.items()
    ]
    text = f"Split by time, at the same dates for every symbol. Forecasts reach {layout.horizon} bars ahead."
    return Panel("Splits", text, Table(header, rows))
