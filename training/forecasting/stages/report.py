"""The forecasting recipe's part of the report, and the warnings that need several stages."""

from collections.abc import Iterator
from contextlib import suppress

import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.families import FAMILIES
from stagetune.training.forecasting.model.quantiles import BANDS, QUANTILES
from stagetune.training.forecasting.reading.price_files import is_price_file
from stagetune.training.forecasting.reading.rules.quality import harmless_findings
from stagetune.training.forecasting.scoring.evaluation import Evaluation, read_forecasts
from stagetune.training.forecasting.scoring.fans import KEY, draw_fans
from stagetune.training.forecasting.scoring.gains import gains_panel
from stagetune.training.forecasting.scoring.panels import skill_panels
from stagetune.training.forecasting.scoring.ranking import Ranking
from stagetune.training.forecasting.scoring.scorecard import Scorecard, scorecards
from stagetune.training.forecasting.stages.portfolio import portfolio_panels
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.parts import Dates, Findings, Finished
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_CHAMPION, VALIDATE_INITIAL
from stagetune.training.sources.listing import list_files

_CONTENDERS = {
    VALIDATE: "An ancestor of this model",
    VALIDATE_INITIAL: "The starting model",
    VALIDATE_CHAMPION: "The champion",
}


def findings(run: Finished[ForecastConfig]) -> Findings:
    from stagetune.training.forecasting.reading.summary import repairs_panel  # slow to import, and rarely needed

    index, evaluation = WindowIndex.read(run.folder("build-buckets")), Evaluation.read(run.folder(VALIDATE))
    trained, used = evaluation.lineage.trained_until, evaluation.lineage.used_until
    periods, tested = list(index.periods.values()), index.periods[evaluation.split]
    dates = Dates(trained_until=trained, tested=(tested.first, tested.last))
    symbols = f"{index.symbols:,} symbol{'s' if index.symbols > 1 else ''}"
    facts = {
        "Last bar trained on": format_time(trained) if trained else "none here",
        "Last bar calibrated on": format_time(used) if used else "none",
        f"{evaluation.split.capitalize()} period": str(tested),
        "Data": f"{symbols}, {sum(period.bars for period in periods):,} bars",
        "Data period": f"{format_time(periods[0].first)} to {format_time(periods[-1].last)}",
    }
    if cutoff := evaluation.lineage.cutoff:
        facts["Pretrained on bars up to"] = str(cutoff)
    data = [_splits(index), repairs_panel(run.notes["cache-data"])]
    if not evaluation.fans:
        return Findings(facts, data, dates)
    samples = Panel(
        "Forecasts against what happened",
        f"Evenly spaced through the {evaluation.split} period, not chosen for how they turned out. {KEY}",
        png=draw_fans(evaluation.fans),
    )
    table = read_forecasts(run.folder(VALIDATE))
    skill = [panel for card in scorecards(table) for panel in skill_panels(card)]
    studies = Scores.read(run.folder(VALIDATE)).studies
    covariates = [gains_panel(studies["covariates"], evaluation.split)] if "covariates" in studies else []
    signal = [Ranking.model_validate(studies["ranking"].result).panel()] if "ranking" in studies else []
    return Findings(
        facts,
        [
            samples,
            _weights(run),
            *covariates,
            *signal,
            *_sampled(run, table),
            *skill,
            *portfolio_panels(run.folder(VALIDATE)),
            *data,
        ],
        dates,
    )


def warnings(run: Finished[ForecastConfig]) -> list[str]:
    index, evaluation = WindowIndex.read(run.folder("build-buckets")), Evaluation.read(run.folder(VALIDATE))
    found = []
    if evaluation.split == "validation":
        found.append(
            "There is no test split. The scores come from the validation split, which also chose the model and fitted "
            "its bands, so they flatter it. Set data.split.test."
        )
    found += _partial_columns(run)
    found += _passed_over(run)
    found += _idle_backbone(run, evaluation)
    scores = Scores.read(run.folder(VALIDATE))
    initial = Scores.read(run.folder(VALIDATE_INITIAL)) if VALIDATE_INITIAL in run.notes else None
    found += FAMILIES[run.config.predictor.family].warnings(scores, initial)
    if (cutoff := evaluation.lineage.cutoff) and cutoff >= index.periods["validation"].first.date():
        found.append(
            f"The pretrained weights may have seen bars up to {cutoff}, their cutoff, so the backbone is neither "
            "calibrated nor scored before then. To judge it, add newer bars, or start from scratch under another "
            "`name`. For weights that stop earlier, set predictor.cutoff."
        )
    return found


def harmless(run: Finished[ForecastConfig]) -> dict[str, str]:
    return harmless_findings(run.notes["cache-data"]) | {line: line for line in _passed_over(run)}


def _passed_over(run: Finished[ForecastConfig]) -> Iterator[str]:
    """Such files are in no stage's key, so only a fresh look can name them."""
    with suppress(InputError):
        listed = [file for file in list_files(run.config.data.path) if not run.store.owns(file.url)]
        others = [file.name for file in listed if not is_price_file(file)]
        if names := [name for name in others if not name.endswith((".yaml", ".yml"))]:
            yield f"Passed over as not price files: {', '.join(names[:5])}{', ...' * (len(names) > 5)}."


def _partial_columns(run: Finished[ForecastConfig]) -> Iterator[str]:
    for stage, who in _CONTENDERS.items():
        if stage in run.notes and (evaluation := Evaluation.read(run.folder(stage))).left_out:
            assert evaluation.used_until
            kept = evaluation.origins - evaluation.left_out
            column = f"has only the {kept:,} later forecasts, of {evaluation.origins:,}" if kept else "is empty"
            yield (
                f"{who} used bars up to {format_time(evaluation.used_until)}, which reaches into the "
                f"{evaluation.split} period. Its column {column}; a verdict compares only forecasts that both have."
            )


def _idle_backbone(run: Finished[ForecastConfig], evaluation: Evaluation) -> Iterator[str]:
    if run.config.parts and not evaluation.uses_backbone:
        seconds = sum(run.notes[f"finetune-{part}"].get("seconds", 0) for part in run.config.parts)
        cost = f"{seconds / 60:,.0f} minutes" if seconds >= 120 else f"{seconds} seconds"
        yield (
            f"The backbone earned no weight, so it has no part in the forecast and is not refitted. Its training steps "
            f"took {cost}. To do without it, set predictor.init to none."
        )


def _weights(run: Finished[ForecastConfig]) -> Panel:
    fitted = run.notes["calibrate"]
    if not fitted["weights"]:
        return Panel("Weights", "The network is served alone, since calibrate.blend is false.")
    networks = ("head", "backbone") if run.config.parts else ("head",)
    names = [(network, part) for network in networks for part in ("centre", "spread")]
    rows = [
        [target, *(f"{own[network][part]:.0%}" for network, part in names)] for target, own in fitted["weights"].items()
    ]
    is_fewer = 0 < fitted["backbone_origins"] < fitted["origins"]
    unseen = f", on the {fitted['backbone_origins']:,} that are new to it" if is_fewer else ""
    backbone = f", and the backbone against both{unseen}" if run.config.parts else ""
    text = (
        f"What each network earned on {fitted['origins']:,} validation forecasts: the head against the statistical "
        f"model{backbone}. Without evidence, a weight is zero."
    )
    return Panel(
        "Weights",
        text,
        Table(["Target", *(f"{network.capitalize()}, {part}" for network, part in names)], rows),
        meanings={},
    )


def _sampled(run: Finished[ForecastConfig], table: pd.DataFrame) -> Iterator[Panel]:
    """How the backbone's own closes did, which have no part in the forecast."""
    if "sampled_q50" in table:
        own = table.dropna(subset="sampled_q50")
        card = Scorecard(own.assign(**{f"other_q{level:02}": own[f"sampled_q{level:02}"] for level in QUANTILES}))
        raw, versus = Scores.read(run.folder(VALIDATE)).metrics, card.compare("other", "volatility")
        rows = [
            [f"{band}% band", f"{raw[f'coverage_{band}_raw']:.1%}", f"{card.metrics['other'][f'coverage_{band}']:.1%}"]
            for band in BANDS
        ]
        text = f"Against the volatility model: {versus.detail} The table has the share of outcomes that each band held."
        yield Panel("The backbone's own sampled closes", text, Table(["Band", "Raw", "Calibrated"], rows), meanings={})


def _splits(index: WindowIndex) -> Panel:
    header = ["Split", "Period", "Bars", *(f"Windows, lookback {lookback}" for lookback in index.lookbacks)]
    rows = [
        [name, str(period), f"{period.bars:,}", *(f"{period.windows[lookback]:,}" for lookback in index.lookbacks)]
        for name, period in index.periods.items()
    ]
    text = f"Split by time, at the same dates for every symbol. Forecasts reach {index.horizon} bars ahead."
    return Panel("Splits", text, Table(header, rows))
