"""The served model only moves forward, on bars of its own kind. Every `plan` asks, so only small files are read."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import Any

from stagetune.training.base.moments import is_before
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.forecasting.reading.settings import Covariates
from stagetune.training.forecasting.stages.sources import covariate_sources, covariates_stage, source_of
from stagetune.training.pipeline.card import CARD_FILE
from stagetune.training.pipeline.parts import Finished, Served, Succession
from stagetune.training.pipeline.stage import CACHE_DATA, Stage
from stagetune.training.pipeline.wording import format_moment
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source
from stagetune.training.store.artifacts import Manifest

_STOPPED = timedelta(days=7)  # a symbol that is behind by less may only be waiting for its file
_AHEAD = timedelta(days=100)  # of today: a bar may be stamped with the end of its quarter


class BarSuccession(Succession[ForecastConfig]):
    topic = "symbol"

    def topics(self, read: Callable[[str], bytes]) -> set[str]:
        return set(json.loads(read("symbols.json"))["symbols"])

    def can_continue(self, config: ForecastConfig, earlier: Mapping[str, Any]) -> bool:
        return bool(config.predictor.family == earlier["predictor"]["family"])

    def reading_of(
        self, config: ForecastConfig, earlier: Mapping[str, Any], read: Callable[[str], bytes]
    ) -> ForecastConfig | None:
        """A model keeps the adjustment that it was trained with."""
        if (adjusts := bool(earlier["data"]["adjust"])) == bool(config.data.adjust):
            return None
        if not adjusts and not json.loads(read("symbols.json")).get("adjusted"):
            return None
        return config.model_copy(update={"data": config.data.model_copy(update={"adjust": adjusts and "auto"})})

    def covariates_of(
        self, config: ForecastConfig, earlier: Mapping[str, Any], data: Mapping[str, Source], resolver: Resolver
    ) -> Stage | None:
        """Only from this run's files, as it would be served. One that is now past is not known to it either."""
        theirs, ours = Covariates.model_validate(earlier["data"].get("covariates") or {}), config.data.extra
        if set(theirs.past) <= set(ours.past) and set(theirs.known) <= set(ours.known):
            return None
        theirs.known = [name for name in theirs.known if name not in ours.past]
        theirs.at_close = {name: it for name, it in theirs.at_close.items() if name not in ours.past} | ours.at_close
        sources = covariate_sources(config, data["data"], resolver)
        sources["covariates"] = source_of(*sources.get("covariates", data["data"]).files or ())
        sources["champion"] = source_of()  # sets its key apart from that of a run which chooses among these columns
        own = config.model_copy(update={"data": config.data.model_copy(update={"covariates": theirs})})
        return replace(covariates_stage("read_for_champion", sources), config=own)

    def objection(self, run: Finished[ForecastConfig], served: Served) -> str | None:
        return _objection(run, served)


def _objection(run: Finished[ForecastConfig], served: Served) -> str | None:
    def read(manifest: Manifest, name: str = CARD_FILE) -> Any:
        return json.loads(run.store.storage.read(f"{manifest.folder}/{name}"))

    model = run.manifests[run.stages.model]
    try:
        ours, held_out, serving = (read(manifest) for manifest in (model, served.held_out, served.model))
        lineage, current = (Lineage.model_validate(card["lineage"]) for card in (ours, serving))
        if not (their_ends := _last_bars(served.model)):  # stored without them: each symbol need only be there
            symbols = read(served.data, "symbols.json")["symbols"] if served.data else []
            their_ends = dict.fromkeys(symbols, datetime.min)
    except (ValueError, KeyError, FileNotFoundError):  # damaged, which whatever opens it will find and mend
        return None
    our_ends = _last_bars(model)

    if _is_another_size(ours.get("bar_sizes"), held_out.get("bar_sizes"), size := run.notes[CACHE_DATA]["bar_size"]):
        return f"these are bars of {size}, and the served model is for another size"
    # The last bars are on their symbols' own clocks, and so cannot be set against a moment in UTC.
    used = current.used_until if current.used_until and not current.used_until.tzinfo else datetime.min
    newest, reached = max(our_ends.values()), max([used, *their_ends.values()])
    if newest < reached:
        end, their_end = format_moment(newest), format_moment(reached)
        return f"these bars end at {end}, and those of the served model reached {their_end}"
    if newest > datetime.now() + _AHEAD > reached:  # no run could ever follow a model that had learnt from it
        symbol = max(our_ends, key=our_ends.__getitem__)
        return f"{symbol} has a bar that is dated in the future, {format_moment(newest)}"
    latest = max(their_ends.values(), default=reached)
    trading = {symbol: end for symbol, end in their_ends.items() if latest - end <= _STOPPED}
    kept = sum(symbol in our_ends and our_ends[symbol] >= end for symbol, end in trading.items())
    # Half may go as time passes, such as one of two that is delisted. Naming a part of the data is another matter.
    is_same_place = PurePath(run.config.data.path).name == PurePath(served.config["data"]["path"]).name  # if moved, too
    is_drift = newest > reached and (is_same_place or len(our_ends) >= len(trading))
    if trading and 2 * kept + is_drift <= len(trading):
        return f"this data is up to date for only {kept:,} of the served model's {len(trading):,} symbols"
    learnt, known = lineage.trained_until, current.trained_until
    if not run.stages.refit and learnt and known and is_before(learnt, known):
        return (
            f"without promote.refit this run's model learns from bars up to {format_moment(learnt)}, "
            f"and the served one has reached {format_moment(known)}"
        )
    return None


def _last_bars(model: Manifest) -> dict[str, datetime]:
    return {symbol: datetime.fromisoformat(end) for symbol, end in model.notes.get("last_bars", {}).items()}


def _is_another_size(ours: list[int] | None, theirs: list[int] | None, usual: str) -> bool:
    """A card has each symbol's size. A thin or stray symbol may add one, so the size of most bars decides."""
    if not ours or not theirs or ours == theirs:
        return False
    from stagetune.training.forecasting.data.spacing import describe  # brings numpy

    return usual not in map(describe, theirs)
