"""Brings the records that earlier releases stored into today's shape, as plain JSON, while they are loaded.

Nothing on disk is rewritten. What needs a model's own files or the bars is mended where those are opened:
`forecasting/folder.py`, `forecasting/commands/ledger/loading.py` and `registry/fingerprints.py`.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

Fields = dict[str, Any]

_RECIPES = {"kronos": "forecast"}
_FIELDS = {
    "awaits_refit": "awaits_copy",
    "cache_key": "ingredients",
    "executions": "layouts",
    "new_champion": "crowned",
    "signed_score": "badness",
    "signed_scores": "badness",
}
_KRONOS_CUTOFF, _BOLT_CUTOFF, _CHRONOS_2_CUTOFF = date(2024, 6, 30), date(2024, 11, 26), date(2025, 10, 20)

STORED_NAMES = ConfigDict(
    alias_generator=lambda name: _FIELDS.get(name, name), validate_by_name=True, serialize_by_alias=True
)
"""For a record with a renamed field. It is written under its old name too, since an earlier release may share the
store, and would take a record that it cannot read for damage."""


def recipe_name(name: str) -> str:
    return _RECIPES.get(name, name)


def card(fields: Fields) -> Fields:
    """A model folder's stagetune.json."""
    return fields | {"recipe": recipe_name(fields["recipe"])}


def run_record(fields: Fields) -> Fields:
    """Without an outline, the stages that it finished are all that is known of it."""
    return fields | {"outline": fields.get("outline") or [name for name in fields["stages"] if name != "report"]}


class Events:
    """Upgrades one name's registry, oldest event first."""

    def __init__(self, scores_at: Callable[[Fields], Fields]) -> None:
        """`scores_at` gives the scores of a validate stage by its reference, or none if they are gone."""
        self._scores_at = scores_at
        self._tested_on_seen: set[int] = set()

    def upgrade(self, event: Fields) -> Fields:
        if not (stored := event.get("registered")) or "dates" in stored:
            return event
        found = version(stored)
        if not found.get("split"):  # it has no verdict
            scored_by = found["stages"].get("validate-initial" if found["is_initial"] else "validate")
            scores = self._scores_at(scored_by) if scored_by else {}
            found |= {key: scores.get(key) for key in ("split", "versus_baseline")}
        if found["is_initial"]:  # it has no facts, but was scored beside the model that failed to beat it
            found["tested_on_seen"] = event["judged"]["challenger"] in self._tested_on_seen
        elif found["tested_on_seen"]:
            self._tested_on_seen.add(found["number"])
        return event | {"registered": found}


def version(fields: Fields) -> Fields:
    """A version's record, in the registry or in an export's card."""
    if "dates" in fields:
        return fields
    recipe, config, facts = recipe_name(fields["recipe"]), fields["config"], fields["facts"]
    if recipe != "forecast":
        return fields | {"dates": None, "tested_on_seen": False}
    data = config["data"] | {"adjust": config["data"].get("adjust") or False}
    predictor = {"family": "kronos" if config["tokenizer"] else "chronos"} | config["predictor"]
    return fields | {
        "recipe": recipe,
        "config": config | {"recipe": recipe, "data": data, "predictor": predictor},
        "dates": _dates(facts),
        "tested_on_seen": _was_tested_on_seen(config, facts),
    }


def _dates(facts: dict[str, str]) -> Fields | None:
    """They were kept only as the report shows them."""
    if not (period := facts.get("Test period") or facts.get("Validation period")):
        return None
    trained = facts["Last bar trained on"]
    return {"trained_until": trained if trained[:1].isdigit() else None, "tested": period.split(" to ")}


def _was_tested_on_seen(config: Fields, facts: dict[str, str]) -> bool:
    """The test starts where the calibration ends. A config with `data.jumps` is from when cutoffs were heeded."""
    if "jumps" in config["data"] or not (cutoff := cutoff_of(config)):
        return False
    return facts.get("Last bar calibrated on", "none")[:10] <= cutoff.isoformat()


def cutoff_of(config: Fields) -> date | None:
    """Of the published weights that a version descends from. Its files may be gone, so its config must tell."""
    for part in ("predictor", "tokenizer"):
        settings = config.get(part)
        if not settings or settings.get("fresh") or (init := settings["init"]).startswith("scratch:"):
            continue
        if not _json_of(init, part, "lineage.json").get("pretrained", True):
            continue
        if config["tokenizer"]:
            return _KRONOS_CUTOFF
        network = _json_of(init, part, "config.json")
        is_bolt = "ChronosBolt" in str(network) if network else "chronos-bolt" in init.lower()
        return _BOLT_CUTOFF if is_bolt else _CHRONOS_2_CUTOFF
    return None


def _json_of(init: str, part: str, name: str) -> Fields:
    """`init` may be a whole model's folder, the part's own, or no folder at all."""
    for folder in (Path(init, part), Path(init)):
        with suppress(OSError, ValueError):
            return dict(json.loads((folder / name).read_bytes()))
    return {}
