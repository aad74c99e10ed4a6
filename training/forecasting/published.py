"""For versions that were registered before cutoffs were kept. Their files may be gone, so their records must tell."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from stagetune.training.forecasting.families import family_of
from stagetune.training.forecasting.model.family import part_folder
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.sources.source import SCRATCH


def cutoff_of(config: Mapping[str, Any]) -> date | None:
    """The family's, if a version with this config descends from published weights."""
    for part in ("predictor", "tokenizer"):
        settings = config.get(part)
        if not settings or settings.get("fresh") or (init := settings["init"]).startswith(SCRATCH):
            continue
        if Lineage.read(part_folder(Path(init), part)).pretrained:
            return family_of(init).cutoff(init)
    return None


def was_tested_on_seen_bars(config: Mapping[str, Any], facts: Mapping[str, str]) -> bool:
    """The test starts where the calibration ends. A config with `data.jumps` is from when cutoffs were kept."""
    if "jumps" in config["data"] or not (cutoff := cutoff_of(config)):
        return False
    return facts.get("Last bar calibrated on", "none")[:10] <= cutoff.isoformat()
