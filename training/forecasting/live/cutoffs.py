"""For forecasts that were recorded before a published model's cutoff counted as seen."""

from datetime import date
from pathlib import Path

import pandas as pd

from stagetune.training.forecasting.config import forecast_config
from stagetune.training.forecasting.families import family_of
from stagetune.training.forecasting.family import part_folder
from stagetune.training.forecasting.lineage import Lineage
from stagetune.training.pipeline.config.values import SCRATCH
from stagetune.training.pipeline.plan import Plan
from stagetune.training.registry.registry import Registry, Version


def with_cutoffs(table: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Sets `seen` in a recorded table by its versions' settings, since their files may have been collected."""
    versions = Registry(plan.store.storage, plan.config.name).state().versions
    predictor, seen = forecast_config(plan.config).predictor, table["seen"].copy()
    is_old = table.groupby("entry")["basis"].transform("count") == 0
    for number in table.loc[is_old, "version"].unique():
        if number in versions and (cutoff := _cutoff(versions[number])):
            if predictor.cutoff and predictor.init == versions[number].config["predictor"]["init"]:
                cutoff = predictor.cutoff
            seen |= is_old & (table["version"] == number) & (table["origin"].dt.normalize() <= pd.Timestamp(cutoff))
    return table.assign(seen=seen)


def _cutoff(version: Version) -> date | None:
    for part in ("predictor", "tokenizer"):
        settings = version.config.get(part)
        if not settings or settings.get("fresh") or (init := settings["init"]).startswith(SCRATCH):
            continue
        if Lineage.read(part_folder(Path(init), part)).pretrained:
            return family_of(init).cutoff(init)
    return None
