"""`predict --record`. Only the served forecast is recorded, and every check comes before it is made."""

from pathlib import Path

import numpy as np
import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.current import current_bars, last_times
from stagetune.training.forecasting.commands.ledger.recording import record
from stagetune.training.forecasting.commands.ledger.snapshots import ends_of, has_changed, with_snapshots
from stagetune.training.forecasting.commands.options import Options
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import VOLUME, Series
from stagetune.training.forecasting.data.spacing import describe
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.volatility import MEMORY
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.pipeline.plan import Plan
from stagetune.training.registry.locate import FoundModel, open_version
from stagetune.training.registry.registry import Registry
from stagetune.training.store.ledger import Ledger

_RULE = "only the served forecast is recorded"
_OR_A_FILE = "or write this one to a file, which `stagetune score CONFIG FILE` takes"
_RECENT = 500


class Recorder:
    def __init__(self, plan: Plan, model: Path, version: int | None) -> None:
        self._plan, self._served = plan, served_model(plan)
        assert self._served.version is not None
        self._version = self._served.version
        if version != self._version.number:
            raise _refusal("--version", f"version {self._version.number} is served")
        if model != self._served.folder:
            raise _refusal("--held-out", "the refitted copy is served")

    def take(self, given: Bars, adjust: object, place: str) -> Bars:
        """The bars to forecast from, read with that `data.adjust`. They may end sooner or later than the config's.

        They may leave symbols out, and come back with those added: the served forecast reads the others' bars too.
        """
        card = load_card(self._served.folder)
        with current_bars(self._plan, adjust=adjust, until=None) as bars:
            refuse_other_size(card, bars)
            for series in given:
                if difference := _difference(series, bars, reach=max([MEMORY + 1, *card.lookbacks])):
                    cause = f"{_RULE}, which is made from the config's bars, and here {series.symbol} {difference}"
                    raise InputError(cause, place=place, fix=f"forecast from the config's data.path, {_OR_A_FILE}")
            self._newest, self._ends = last_times(bars), ends_of(given)
            return Bars([*bars, *given], closed=given.closed)

    def keep(self, table: pd.DataFrame) -> list[str]:
        """Returns what to tell the user."""
        ledger = Ledger(self._plan.store.storage, self._plan.config.name)
        new = record(ledger, with_snapshots(table, self._ends), self._version, newest=self._newest)
        known = table["symbol"].nunique() - new
        stands = f"; for {known:,} the first record stands" if known else ""
        return [*ledger.problems, f"Recorded {counted(new, 'forecast')}{stands}."]


def served_model(plan: Plan, held_out: bool = False) -> FoundModel:
    registry = Registry(plan.store.storage, plan.config.name)
    version = registry.version(None)
    refitted = None if held_out else registry.state().refitted.get(version.number)
    return open_version(plan.recipe, plan.config, plan.store, version, refitted)


def refuse_other_options(options: Options, has_times: bool, horizon: int) -> None:
    changed = [*options.model_dump(exclude_defaults=True), *["at"] * has_times]
    if changed := [name for name in changed if name != "horizon" or options.horizon != horizon]:
        raise _refusal(f"--{changed[0].replace('_', '-')}", "this option changes it")


def refuse_other_size(card: Card, bars: Bars) -> None:
    """Some symbols may trade too seldom to show their size, and bars of so many trades have none."""
    sizes = []
    for series in bars:
        recent = series[-_RECENT:]
        size = recent.bar_size
        if not card.bar_sizes or size in card.bar_sizes:
            return
        if size and np.isclose(np.diff(recent.times.view(np.int64)), size, rtol=0.1).mean() > 1 / 3:
            sizes.append(size)
    if sizes:
        own = " and ".join(map(describe, card.bar_sizes))
        cause = f"the served model forecasts bars of {own}, and these are of {describe(sizes[0])}"
        raise InputError(cause, place="data.path", fix="give bars of another size a config with a name of its own")


def _difference(given: Series, bars: Bars, reach: int) -> str:
    """From the config's bars, within the last `reach` that both should have."""
    if given.symbol not in bars:
        return "is not among the config's symbols"
    own = bars[given.symbol]
    ours, theirs = (each[: each.count_until(min(given.end, own.end))][-reach:] for each in (given, own))
    if len(np.setxor1d(ours.times, theirs.times)):
        if (size := given.bar_size) and (own_size := own.bar_size) and size != own_size:
            return f"has bars of {describe(size)}, not {describe(own_size)}"
        if len(missing := np.setdiff1d(theirs.times, given.times)):
            return f"lacks the bar of {format_time(missing[-1])}"
        return f"has a bar of {format_time(np.setdiff1d(ours.times, own.times)[-1])}, which they lack"
    then, now = (each.values[None, :, : VOLUME + 1] for each in (theirs, ours))
    return "has other prices or volumes" if has_changed(then, now)[0] else ""


def _refusal(option: str, why: str) -> InputError:
    return InputError(f"{_RULE}, and {why}", place=option, fix=f"leave it out, {_OR_A_FILE}")
