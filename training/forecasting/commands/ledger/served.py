"""Only the served forecast is recorded: the served model's, with its own options, from the config's bars."""

from pathlib import Path

import numpy as np
import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.ledger.snapshots import has_changed
from stagetune.training.forecasting.commands.options import Options
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.forecasting.data.spacing import describe, measure
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.volatility import MEMORY
from stagetune.training.forecasting.reading.settings import FIELDS
from stagetune.training.pipeline.plan import Plan
from stagetune.training.registry.locate import FoundModel, open_version
from stagetune.training.registry.registry import Registry

_RULE = "only the served forecast is recorded"
_OR_A_FILE = "or write this one to a file, which `stagetune score CONFIG FILE` takes"
_RECENT = 500


def served_model(plan: Plan) -> FoundModel:
    registry = Registry(plan.store.storage, plan.config.name)
    version = registry.version(None)
    return open_version(plan.recipe, plan.config, plan.store, version, registry.state().refitted.get(version.number))


def refuse_other_model(served: FoundModel, folder: Path, version: int | None) -> None:
    assert served.version is not None
    if version != served.version.number:
        raise _refusal("--version", f"version {served.version.number} is served")
    if folder != served.folder:
        raise _refusal("--held-out", "the refitted copy is served")


def refuse_other_options(options: Options, has_times: bool, horizon: int) -> None:
    changed = [*options.model_dump(exclude_defaults=True), *["at"] * has_times]
    if changed := [name for name in changed if name != "horizon" or options.horizon != horizon]:
        raise _refusal(f"--{changed[0].replace('_', '-')}", "this option changes it")


def refuse_other_size(card: Card, bars: CachedBars) -> None:
    """Some symbols may trade too seldom to show their size, and bars of so many trades have none."""
    sizes = []
    for first, end in zip(bars.offsets, bars.offsets[1:], strict=False):
        times = np.asarray(bars.times[max(first, end - _RECENT) : end]).view(np.int64)
        size = measure(times).size
        if not card.bar_sizes or size in card.bar_sizes:
            return
        if size and np.isclose(np.diff(times), size, rtol=0.1).mean() > 1 / 3:
            sizes.append(size)
    if sizes:
        own = " and ".join(map(describe, card.bar_sizes))
        cause = f"the served model forecasts bars of {own}, and these are of {describe(sizes[0])}"
        raise InputError(cause, place="data.path", fix="give bars of another size a config with a name of its own")


def refuse_other_bars(given: pd.DataFrame, card: Card, bars: CachedBars, place: str) -> None:
    """`given` is as `read_bars` gives it. It may leave symbols out, and may end sooner or later than the config's."""
    numbers = {symbol: number for number, symbol in enumerate(bars.symbols)}
    times, values = given["timestamp"].to_numpy("datetime64[us]"), given[list(FIELDS[: CLOSE + 2])].to_numpy()
    for symbol, rows in given.groupby("symbol", sort=False).indices.items():
        if symbol not in numbers:
            difference = "is not among the config's symbols"
        else:
            own = slice(*bars.offsets[numbers[symbol] :][:2])
            reach = max([MEMORY + 1, *card.lookbacks])
            difference = _difference(times[rows], values[rows], bars.times[own], bars.values[own, : CLOSE + 2], reach)
        if difference:
            cause = f"{_RULE}, which is made from the config's bars, and here {symbol} {difference}"
            raise InputError(cause, place=place, fix=f"forecast from the config's data.path, {_OR_A_FILE}")


def _difference(times: np.ndarray, values: np.ndarray, own_times: np.ndarray, own: np.ndarray, reach: int) -> str:
    """Within the last `reach` bars that both should have."""
    end = min(times[-1], own_times[-1])
    stops = (each.searchsorted(end, "right") for each in (times, own_times))
    ours, theirs = (slice(max(0, stop - reach), stop) for stop in stops)
    if len(np.setxor1d(times[ours], own_times[theirs])):
        sizes = [measure(np.asarray(each).view(np.int64)).size for each in (times, own_times)]
        if all(sizes) and sizes[0] != sizes[1]:
            return f"has bars of {describe(sizes[0])}, not {describe(sizes[1])}"
        if len(missing := np.setdiff1d(own_times[theirs], times)):
            return f"lacks the bar of {format_time(missing[-1].item())}"
        return f"has a bar of {format_time(np.setdiff1d(times[ours], own_times)[-1].item())}, which they lack"
    return "has other prices or volumes" if has_changed(own[None, theirs], values[None, ours])[0] else ""


def _refusal(option: str, why: str) -> InputError:
    return InputError(f"{_RULE}, and {why}", place=option, fix=f"leave it out, {_OR_A_FILE}")
