"""The served model only moves forward, on bars of its own kind. Every `plan` asks, so only small files are read."""

import json
from datetime import datetime
from typing import Any

from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.lineage import Lineage
from stagetune.training.pipeline.card import CARD_FILE
from stagetune.training.pipeline.recipe import Finished, Served
from stagetune.training.pipeline.stage import CACHE_DATA
from stagetune.training.store.artifacts import Manifest


def objection(run: Finished[ForecastConfig], served: Served) -> str | None:
    def read(manifest: Manifest, name: str = CARD_FILE) -> Any:
        return json.loads(run.plan.store.storage.read(f"{manifest.folder}/{name}"))

    model = run.manifests[run.stages.model]
    try:
        ours, held_out, serving = (read(manifest) for manifest in (model, served.held_out, served.model))
        lineage, first, current = (Lineage.model_validate(card["lineage"]) for card in (ours, held_out, serving))
        if not (their_ends := _last_bars(served.model)):  # stored without them: each symbol need only be there
            symbols = read(served.data, "symbols.json")["symbols"] if served.data else []
            their_ends = dict.fromkeys(symbols, datetime.min)
    except (ValueError, KeyError, FileNotFoundError):  # damaged, which whatever opens it will find and mend
        return None
    our_ends = _last_bars(model)

    if _is_another_size(ours.get("bar_sizes"), held_out.get("bar_sizes"), size := run.notes[CACHE_DATA]["bar_size"]):
        return f"these are bars of {size}, and the served model is for another size"
    newest, reached = max(our_ends.values()), max([current.used_until or datetime.min, *their_ends.values()])
    if newest < reached:
        return f"these bars end at {_shown(newest)}, and those of the served model reached {_shown(reached)}"
    since = first.trained_until or datetime.min  # a symbol that had stopped by then may be dropped
    trading = {symbol: end for symbol, end in their_ends.items() if end >= since or end == datetime.min}
    kept = sum(symbol in our_ends and our_ends[symbol] >= end for symbol, end in trading.items())
    if trading and 2 * kept <= len(trading):
        return f"this data is up to date for only {kept:,} of the served model's {len(trading):,} symbols"
    learnt, known = lineage.trained_until, current.trained_until
    if not run.stages.refit and learnt and known and learnt < known:
        return (
            f"without promote.refit this run's model learns from bars up to {_shown(learnt)}, "
            f"and the served one has reached {_shown(known)}"
        )
    return None


def _last_bars(model: Manifest) -> dict[str, datetime]:
    return {symbol: datetime.fromisoformat(end) for symbol, end in model.notes.get("last_bars", {}).items()}


def _is_another_size(ours: list[int] | None, theirs: list[int] | None, usual: str) -> bool:
    """A card has each symbol's size. A thin or stray symbol may add one, so the size of most bars decides."""
    if not ours or not theirs or ours == theirs:
        return False
    from stagetune.training.forecasting.bars.spacing import describe  # brings numpy

    return usual not in map(describe, theirs)


def _shown(moment: datetime) -> str:
    return moment.isoformat(" ").removesuffix(" 00:00:00")
