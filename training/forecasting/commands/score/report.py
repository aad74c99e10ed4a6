"""The results of `score` in words: its page, and its warnings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stagetune.training.forecasting.commands.score.result import HeadToHead, Result
from stagetune.training.forecasting.commands.score.survey import Census, Survey
from stagetune.training.forecasting.commands.score.totals import Totals
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, Target
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.forecasting.scoring.metrics import METRICS
from stagetune.training.forecasting.scoring.outcomes import statistical_name
from stagetune.training.forecasting.scoring.panels import (
    BREACH_LABELS,
    baseline_label,
    draw_groups,
    group_table,
    skill_panels,
    titled,
)
from stagetune.training.forecasting.scoring.ranking import RankIC
from stagetune.training.pipeline.panel import NO_VALUE, Panel, Table
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.wording import INTERVAL, Callout, callout, in_brief, phrase
from stagetune.training.report.layout import Page
from stagetune.training.report.standings import score_table

_LEFT_OUT = {
    "delisted": "of a symbol whose bars stopped first, which may flatter the rest",
    "seen": "from before the last bar that the model was pretrained, trained or calibrated on",
    "unmatched": "with a symbol or an origin that is not among the config's bars",
    "other_size": "for bars of another size than the config's",
    "bad_print": "with a bad print at the origin or at a step; `stagetune inspect` names those bars",
    "corrected": "from a close that has since been corrected",
    "across_jump": "across a jump that may be a split or a real move; say which with data.jumps",
    "unscorable": "without a return: a close nearby is at or below zero, or never moved",
}
_MEANINGS = {metric.label: metric.meaning for metric in METRICS.values()}
_NOTHING_SHARED = Comparison(probability=None, detail="No forecast that all the tables have can be scored yet.")
_SIGNALS = {
    "better": "ranks the symbols better than chance",
    "worse": "ranks the symbols worse than chance",
    "unclear": "cannot be told apart from chance",
}
_TOO_GOOD = 0.2  # it takes a correlation of 0.6 with the returns


def score_page(name: str, result: Result, subject: str = "The record", featured: Sequence[Panel] = ()) -> Page:
    """`featured` panels follow the comparisons. They replace the table of groups, and a terminal's details."""
    counts = result.census.statuses
    facts = {
        status.replace("_", " ").capitalize(): f"{count:,}"
        for status, count in counts.items()
        if count or status in ("scored", "pending")
    }
    page = Page(f"{name}: how the forecasts did", "", warnings=list(_warnings(result.census)), facts=facts)
    if not result.cards:
        waiting = f"{counts['pending']:,} still waiting for bars." if counts["pending"] else ""
        nothing = Callout("unclear", f"No forecast can be scored{' yet' * bool(waiting)}.", waiting)
        return replace(page, callouts=[nothing], panels=featured)

    first, last = map(format_time, result.cards[0].origins[[0, -1]])
    callouts = record_callouts(result, subject)
    overview = [targets_panel(result.cards)] if len(result.cards) > 1 else []
    panels = [*overview, *(_comparison(card, first) for card in result.cards), *featured]
    panels += [panel for card in result.cards for panel in _details(result, card, is_brief=bool(featured))]
    return replace(page, callouts=callouts, facts=facts | {"Origins": f"{first} to {last}"}, panels=panels)


def record_callouts(result: Result, subject: str) -> list[Callout]:
    close, *sizes = result.cards
    callouts = [callout(versus, subject, baseline_label(close.target, other)) for other, versus in close.versus.items()]
    callouts += [_size_callout(card, subject) for card in sizes]
    return callouts + ([_signal_callout(subject, *result.ranking)] if result.ranking else [])


def document_of(result: Result, page: Page) -> dict[str, Any]:
    """The numbers, with what the page says of them."""
    verdict = [str(each) for each in page.callouts]
    if len(verdict) == 1 and not result.cards:  # the counts say the rest
        verdict = [page.callouts[0].headline]
    return result.document() | {"verdict": verdict, "tables": [], "warnings": list(page.warnings)}


def with_head_to_head(page: Page, compared: HeadToHead) -> Page:
    first = compared.first
    callouts = [
        callout(versus, _whose(name, target), _whose(first, target))
        for target, others in compared.versus.items()
        for name, versus in others.items()
    ] or [callout(_NOTHING_SHARED, name, first) for name in compared.others]
    panels = []
    for target, cards in compared.cards.items():
        scores = [card.metrics["model"] for card in cards.values()]
        rows = [
            [metric.label, *(f"{own[key]:{metric.format}}" if key in own else NO_VALUE for own in scores)]
            for key, metric in METRICS.items()
            if key in scores[0]
        ]
        about = f"On the {cards[first].forecasts:,} forecasts that all of them have."
        about += f" The rest of the page is about {first}." if target is CLOSE_TARGET else ""
        table, meanings = Table(["Metric", *cards], rows), _MEANINGS if target is CLOSE_TARGET else {}
        panels.append(Panel(titled(target, "The tables"), about, table, meanings=meanings, gist=True))
    return replace(page, callouts=[*callouts, *page.callouts], panels=[*panels, *page.panels])


def _whose(subject: str, target: Target) -> str:
    return subject if target is CLOSE_TARGET else f"{subject}'s {target.name}"


def file_warnings(surveys: Mapping[str, Survey], overruled: Mapping[str, int]) -> Iterator[str]:
    """Beyond those that the first table's page has."""
    for name in list(surveys)[1:]:
        yield from (f"{name}: {warning}" for warning in _warnings(surveys[name].census))
    for name, count in overruled.items():
        if count:
            yield (
                f"{name} gives {counted(count, 'forecast')} again with other values, and the first counts. "
                "To compare models, name a file or a folder for each."
            )
    for name, own in surveys.items():
        if (skill := own.median_skill) > _TOO_GOOD:
            yield (
                f"The median of {name} has {skill:.0%} less error than the last close, which is too good to be true of "
                "market prices. Check that it uses no bar after its origin."
            )


def _warnings(census: Census) -> Iterator[str]:
    for status, why in _LEFT_OUT.items():
        if count := census.counts[status]:
            yield f"Left out {counted(count, 'forecast')} {why}."
    if census.first_assumed:
        (symbol, origin), more = census.first_assumed, census.counts["assumed"] - 1
        yield (
            f"The last close of {symbol} on {format_time(origin)}{f' and of {more:,} more' * (more > 0)} is far from "
            "today's bar. That is taken for a split or dividends since; if the bar was wrong then, remove the forecast."
        )
    if count := census.counts["wrong_volume"]:
        yield f"Left out the volume of {counted(count, 'forecast')} from a bar whose volume has since been corrected."
    if count := census.counts["provisional"]:
        yield (
            f"The scores include {counted(count, 'forecast')} from an earlier release's `predict --record`, which also "
            "took --raw and other options."
        )


def _size_callout(card: Totals, subject: str) -> Callout:
    """Both verdicts in one sentence, with the evidence for the harder one."""
    verdicts = [f"{phrase(versus)} {baseline_label(card.target, other)}" for other, versus in card.versus.items()]
    *_, (hardest, versus) = card.versus.items()
    detail = f"Against {baseline_label(card.target, hardest)}: {versus.detail}" if verdicts[1:] else versus.detail
    return Callout(versus.verdict, f"{_whose(subject, card.target)} {', and '.join(verdicts)}.", detail)


def _signal_callout(subject: str, step: int, ranking: RankIC) -> Callout:
    verdict = Comparison(probability=ranking.probability, detail="").verdict
    detail = (
        f"Its rank IC with the return from the next open to the close of step {step} is {ranking}, over "
        f"{counted(ranking.dates, 'date')}. That is before costs: `stagetune backtest` trades it."
    )
    finding = "could not be tested" if ranking.probability is None else _SIGNALS[verdict]
    return Callout(verdict, f"{subject}'s signal {finding}.", detail)


def targets_panel(cards: Sequence[Totals]) -> Panel:
    rows = []
    for card in cards:
        skills = [card.versus.get(name) for name in ("baseline", statistical_name(card.target))]
        held = card.metrics["model"].get("coverage_90")
        cells = [*(f"{it.skill:+.1%} ({in_brief(it)})" if it else NO_VALUE for it in skills)]
        rows.append([card.target.name, f"{card.forecasts:,}", *cells, NO_VALUE if held is None else f"{held:.1%}"])
    header = ["Target", "Forecasts", "Skill over the baseline", "Over the statistical model", "90% band holds"]
    about = "Skill is the share of the other's loss that the forecasts save."
    return Panel("All targets", about, Table(header, rows), meanings={}, gist=True)


def _headings(card: Totals) -> dict[str, str]:
    statistical = card.target.statistical_label.removeprefix("the ").capitalize()
    return dict(zip(("model", *card.skills), ("This model", "Baseline", statistical), strict=False))


def _comparison(card: Totals, first_origin: str) -> Panel:
    fitted = f"{card.target.statistical_label.capitalize()} is fitted on bars up to {first_origin}."
    about = f"All three forecast the same bars. {fitted}" if len(card.skills) > 1 else ""
    table = score_table(METRICS, _headings(card), card.metrics)
    is_close = card.target is CLOSE_TARGET
    return Panel(titled(card.target, "Comparison"), about, table, meanings=_MEANINGS if is_close else {}, gist=is_close)


def _details(result: Result, card: Totals, is_brief: bool) -> Iterator[Panel]:
    if (breaches := _breaches(card)).rows:
        about = "The share of outcomes beyond each line: 1% or 5% is right."
        is_gist = card.target is CLOSE_TARGET and not is_brief
        yield Panel(titled(card.target, "Breaches"), about, breaches, meanings={}, gist=is_gist)
    if result.by and not is_brief:
        table = group_table(card, result.groups[card])
        yield Panel(titled(card.target, f"Each {result.by}"), table=table, meanings={}, gist=True)
    if len(months := result.groups[card] if result.by == "month" else card.by("month")) > 1:
        yield Panel(titled(card.target, "By month"), png=draw_groups(card, months, "month of the origin"))
    yield from skill_panels(card)


def _breaches(card: Totals) -> Table:
    headings, rows = _headings(card), []
    for name, label in BREACH_LABELS.items():
        if name in card.rows["model"]:
            ours, *others = (f"{card.metrics[contender][name]:.1%}" for contender in headings)
            ends = card.interval_of(name)
            rows.append([label, ours, f"{ends[0]:.1%} to {ends[1]:.1%}" if ends else "too few dates", *others])
    ours, *others = headings.values()
    return Table(["Outcomes", ours, INTERVAL, *others], rows)
