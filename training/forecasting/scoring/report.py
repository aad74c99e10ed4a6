"""The forecasting recipe's part of the report, and the warnings that need several stages or today's date."""

from datetime import datetime, timedelta

from stagetune.training.forecasting.calibration import BANDS
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.families import family_of
from stagetune.training.forecasting.plot import draw_fans
from stagetune.training.forecasting.scoring.evaluation import Evaluation
from stagetune.training.forecasting.windows.index import WindowIndex, format_time
from stagetune.training.pipeline.recipe import Findings, Finished
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_INITIAL
from stagetune.training.report.panel import ACCENT, INK, MUTED, SECOND, Panel, Table, figure, png

_GRACE = timedelta(days=2)  # bars are in an unknown time zone, and arrive late


def findings(run: Finished[ForecastConfig]) -> Findings:
    from stagetune.training.forecasting.bars.summary import repairs_panel  # slow to import, and rarely needed

    index, evaluation = WindowIndex.read(run.folder("build-buckets")), Evaluation.read(run.folder(VALIDATE))
    trained, used = evaluation.lineage.trained_until, evaluation.lineage.used_until
    periods = list(index.periods.values())
    symbols = f"{index.symbols:,} symbol{'s' if index.symbols > 1 else ''}"
    facts = {
        "Last bar trained on": format_time(trained) if trained else "none here",
        "Last bar calibrated on": format_time(used) if used else "none",
        f"{evaluation.split.capitalize()} period": str(index.periods[evaluation.split]),
        "Data": f"{symbols}, {sum(period.bars for period in periods):,} bars",
        "Data period": f"{format_time(periods[0].first)} to {format_time(periods[-1].last)}",
    }
    samples = Panel(
        "Forecasts against what happened",
        f"Evenly spaced through the {evaluation.split} period, not chosen for how they turned out.",
        png=draw_fans(evaluation.fans),
    )
    panels = [samples, _calibration(run, evaluation), _splits(index), repairs_panel(run.notes["cache-data"])]
    return Findings(facts, panels)


def warnings(run: Finished[ForecastConfig]) -> list[str]:
    index, evaluation = WindowIndex.read(run.folder("build-buckets")), Evaluation.read(run.folder(VALIDATE))
    scored = index.periods[evaluation.split]
    found = []
    if evaluation.split == "validation":
        found.append(
            "There is no test split. The scores come from the validation split, which also chose the model and fitted "
            "its bands, so they flatter it. Set data.split.test."
        )
    elif (used := evaluation.lineage.used_until) and used >= scored.first:
        found.append(
            f"An ancestor of this model used bars up to {format_time(used)}, which reaches into the test period. "
            "The table flatters it; the verdicts leave those forecasts out."
        )
    scores = Scores.read(run.folder(VALIDATE))
    initial = Scores.read(run.folder(VALIDATE_INITIAL)) if VALIDATE_INITIAL in run.notes else None
    found += family_of(run.config.predictor.init).warnings(evaluation.lineage, scored.first, scores, initial)
    newest = max(period.last for period in index.periods.values())
    if run.config.schedule and datetime.now() - newest > timedelta(seconds=index.longest_pause) + _GRACE:
        found.append(
            f"The data is stale: its newest bar is from {format_time(newest)}, longer ago than any pause in its "
            "last year. Check whatever updates data.path."
        )
    return found


def _calibration(run: Finished[ForecastConfig], evaluation: Evaluation) -> Panel:
    scores, fitted = Scores.read(run.folder(VALIDATE)), run.notes["calibrate"]
    splits = {"validation (fitted here)": fitted["coverage"]} | (
        {"test": scores.metrics} if evaluation.split == "test" else {}
    )
    rows = [
        [f"{band}% band", split, f"{values[f'coverage_{band}_raw']:.1%}", f"{values[f'coverage_{band}']:.1%}"]
        for band in BANDS
        for split, values in splits.items()
    ]
    steps = range(1, len(evaluation.by_step["crps"]) + 1)
    with figure(height=2.8) as drawing:
        held, error = drawing.subplots(1, 2)
        held.axhline(0.9, color=INK, linewidth=0.8, linestyle="--")
        held.plot(steps, evaluation.by_step["coverage_90"], ".-", color=ACCENT, label="calibrated")
        held.plot(steps, evaluation.by_step["coverage_90_raw"], ".-", color=SECOND, label="before calibration")
        held.set(title=f"Outcomes inside the 90% band ({evaluation.split})", ylim=(0, 1.02))
        held.yaxis.set_major_formatter("{x:.0%}")
        error.plot(steps, evaluation.by_step["crps"], ".-", color=ACCENT, label="this model")
        error.plot(steps, evaluation.baseline_by_step["crps"], ".-", color=MUTED, label="random walk")
        error.set(title=f"CRPS of returns, lower is better ({evaluation.split})", ylim=(0, None))
        for axes in (held, error):
            axes.set_xlabel("bars ahead")
            axes.locator_params(axis="x", integer=True)
            axes.legend(loc="lower right")
        picture = png(drawing)
    text = f"The share of outcomes that each band held, fitted on {fitted['origins']:,} validation forecasts."
    return Panel("Calibration", text, Table(["Band", "Split", "Before", "After"], rows), picture)


def _splits(index: WindowIndex) -> Panel:
    header = ["Split", "Period", "Bars", *(f"Windows, lookback {lookback}" for lookback in index.lookbacks)]
    rows = [
        [name, str(period), f"{period.bars:,}", *(f"{period.windows[lookback]:,}" for lookback in index.lookbacks)]
        for name, period in index.periods.items()
    ]
    text = f"Split by time, at the same dates for every symbol. Forecasts reach {index.horizon} bars ahead."
    return Panel("Splits", text, Table(header, rows))
