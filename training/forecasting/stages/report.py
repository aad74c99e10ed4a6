"""The forecasting recipe's part of the report."""

from collections.abc import Iterator

import pandas as pd

from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.model.quantiles import BANDS, QUANTILES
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
from stagetune.training.pipeline.stage import VALIDATE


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
