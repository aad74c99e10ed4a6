"""What the pages say of a config's forecasts, as of one request."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import pandas as pd

from stagetune.deployments.pages.overview import Overview
from stagetune.deployments.pages.symbols import (
    Listing,
    SymbolPage,
    as_csv,
    as_json,
    searched,
    states,
    symbol_path,
    symbol_table,
)
from stagetune.training.forecasting.commands.freshness import age_warnings
from stagetune.training.forecasting.commands.live.latest import Latest
from stagetune.training.forecasting.commands.score.report import record_callouts, score_page
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.pipeline.card import CARD_FILE
from stagetune.training.pipeline.panel import NO_VALUE, Table
from stagetune.training.pipeline.wording import Callout, in_brief
from stagetune.training.report.layout import Page
from stagetune.training.store.records import DamagedError

BUSY = "The bars are being read and the record scored. Until that is done, these are just the last forecasts recorded."
_MOST_VERSIONS = 12


class Live:
    def __init__(self, overview: Overview, latest: Latest) -> None:
        self.overview, self.latest = overview, latest
        self.busy = BUSY if BUSY in latest.problems else None
        self.newest_bar = format_time(latest.bars.newest.end) if latest.bars else None

    @cached_property
    def symbols(self) -> pd.DataFrame:
        return symbol_table(self.overview, self.latest)

    @cached_property
    def states(self) -> Counter[str]:
        return states(self.symbols)

    def listing(self, query: Mapping[str, str]) -> Listing:
        return Listing.of(self.symbols, query)

    def path_of(self, symbol: str) -> str:
        return symbol_path(self.overview.name, symbol)

    def symbol_page(self, symbol: str) -> SymbolPage | None:
        own = self.symbols[self.symbols["symbol"] == symbol]
        return SymbolPage.of(self.latest, own.iloc[0].dropna().to_dict()) if len(own) else None

    def forecast_file(self, kind: str, symbol: str | None) -> tuple[bytes, Counter[str]]:
        """With the states of the symbols in it."""
        table = self.latest.table if symbol is None else self.latest.rows_of(symbol)
        own = self.symbols[self.symbols["symbol"].isin(table["symbol"])]
        return (as_json if kind == "json" else as_csv)(table), states(own)

    def symbols_file(self, words: str) -> bytes:
        return as_csv(searched(self.symbols, words))

    def record_file(self, symbol: str) -> bytes | None:
        if not self.latest.track or symbol not in set(self.symbols.dropna(subset="origin")["symbol"]):
            return None
        return as_csv(self.latest.track.of_symbol(symbol)[1])

    @cached_property
    def concerns(self) -> list[str]:
        """Of the feed, the live model's age and the record, as of now."""
        config, found = self.latest.config, [problem for problem in self.latest.problems if problem != BUSY]
        if config.schedule or config.forecast or self.overview.tick or len(self.latest.stored):
            found += filter(None, [self.latest.stale])
        if self.latest.bars and config.promote.max_age and (version := self.overview.state.served):
            refitted = self.overview.state.refitted.get(version.number)
            artifacts = self.overview.store.artifacts
            with suppress(DamagedError, KeyError):  # a run tells of a damaged model
                served = artifacts.find(refitted.model if refitted and refitted.model else version.model)
                lineage = Lineage.model_validate(json.loads(artifacts.peek(served, CARD_FILE))["lineage"])
                found += age_warnings(lineage, self.latest.bars.newest.end, config.promote.max_age)
        return found

    def callouts(self, version: int) -> list[Callout]:
        """None until a forecast of that version has been scored."""
        result = self.latest.result(version)
        return record_callouts(result, f"Version {version}") if result and result.cards else []

    @property
    def census(self) -> str:
        result = self.latest.result()
        counts = result.census.statuses if result else {}
        parts = (f"{count:,} {status.replace('_', ' ')}" for status, count in counts.items() if count)
        return f"In all: {', '.join(parts)}."

    def record_page(self, version: int | None) -> Page | None:
        if not self.latest.track or (version and version not in self.latest.track.versions):
            return None
        result = self.latest.result(version)
        assert result is not None
        page = score_page(self.overview.name, result, f"Version {version}" if version else "The record")
        whose = f"version {version}" if version else "all versions"
        facts = {label: it for label, it in page.facts.items() if not version or label != "Pending"}  # not counted
        return replace(page, subtitle=f"The recorded forecasts of {whose}, against today's bars", facts=facts)

    def record_table(self) -> tuple[list[int | None], Table]:
        """A row for the live version, for the newest others, and for all together; and which version each row is."""
        whole = self.latest.result()
        assert self.latest.track and whole
        live = [self.overview.state.served.number] if self.overview.state.served else []
        versions: list[int | None] = [*dict.fromkeys([*live, *self.latest.track.versions[::-1][:_MOST_VERSIONS]])]
        versions += [None] if len(self.latest.track.versions) > 1 else []
        rows = []
        for version in versions:
            cards = {
                card.target: card if version is None else card.where(card.table["version"] == version)
                for card in whole.cards
                if version is None or (card.table["version"] == version).any()
            }
            skills = [cards[card.target].versus["baseline"] if card.target in cards else None for card in whole.cards]
            close = next(iter(cards.values()), None)
            held = close.metrics["model"].get("coverage_90") if close else None
            rows.append(
                [
                    f"Version {version} ({self.overview.standing_of(version)})" if version else "All versions",
                    f"{close.forecasts if close else 0:,}",
                    *(
                        f"{it.skill:+.1%} ({in_brief(it)})" if it and it.skill is not None else NO_VALUE
                        for it in skills
                    ),
                    NO_VALUE if held is None else f"{held:.1%}",
                ]
            )
        skill = [f"Skill: {card.target.name}" for card in whole.cards]
        return versions, Table(["Made by", "Scored", *skill, "Closes in the 90% band"], rows)
