"""`predict --record`. All that could refuse a forecast is asked before it is made."""

from pathlib import Path

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.current import current_bars, last_times
from stagetune.training.forecasting.commands.ledger.recording import record, with_basis
from stagetune.training.forecasting.commands.ledger.served import (
    refuse_other_bars,
    refuse_other_model,
    refuse_other_size,
    served_model,
)
from stagetune.training.forecasting.commands.ledger.snapshots import ends_of
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.reading.settings import FIELDS
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.pipeline.plan import Plan
from stagetune.training.store.ledger import Ledger


class Recorder:
    def __init__(self, plan: Plan, model: Path, version: int | None) -> None:
        self._plan, self._served = plan, served_model(plan)
        refuse_other_model(self._served, model, version)

    def take(self, given: pd.DataFrame, adjust: object, place: str) -> None:
        """The bars to forecast from, as `read_bars` gives them with that `data.adjust`."""
        card = load_card(self._served.folder)
        with current_bars(self._plan, adjust=adjust, until=None) as bars:
            refuse_other_size(card, bars)
            refuse_other_bars(given, card, bars, place)
            self._newest = last_times(bars)
        firsts = np.flatnonzero(given["symbol"] != given["symbol"].shift())
        times, values = given["timestamp"].to_numpy("datetime64[us]"), given[list(FIELDS)].to_numpy()
        self._ends = ends_of(given["symbol"].iloc[firsts].tolist(), np.append(firsts, len(given)), times, values)

    def keep(self, table: pd.DataFrame) -> list[str]:
        """Returns what to tell the user."""
        assert self._served.version is not None
        ledger = Ledger(self._plan.store.storage, self._plan.config.name)
        new = record(ledger, with_basis(table, self._ends), self._served.version, newest=self._newest)
        known = table["symbol"].nunique() - new
        stands = f"; for {known:,} the first record stands" if known else ""
        return [*ledger.problems, f"Recorded {counted(new, 'forecast')}{stands}."]
