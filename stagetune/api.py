"""The Python API. Imports wait until a function is called, so that `import stagetune` and `--help` are instant."""

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from stagetune.flows import FINETUNE, SWEEP, WALK_FORWARD
from stagetune.training.base.errors import InputError

Overrides = Sequence[str] | Mapping[str, Any] | None

Config = str | Path | Mapping[str, Any]
"""A YAML file, or what one would hold. Wherever there is `data`, a DataFrame may stand in for its `data.path`."""


def run(
    config: Config, overrides: Overrides = None, *, data: Any = None, force: str | Sequence[str] = ()
) -> dict[str, Any]:
    """Runs the pipeline and returns what `stagetune run --json` prints.

    `overrides` are KEY=VALUE texts or a mapping from dotted keys. `force` names stages to run although they are done.
    Raises InputError for a bad config or bad data, and StagetuneError when a stage fails.
    """
    run_flow = _flow_runner()
    from stagetune.tasks.runtime.drivers.finetune import prepare
    from stagetune.training.report.notebook import Result, run_page

    overrides = _with_data(overrides, data)
    forced = [force] if isinstance(force, str) else list(force)
    driver = prepare(config, overrides, forced)
    document = run_flow(FINETUNE, driver, config, overrides, force=forced)
    return Result(document, run_page(driver.recipe, driver.result()))


def plan(config: Config, overrides: Overrides = None, *, data: Any = None) -> dict[str, Any]:
    """Says which stages would run and why, as `stagetune plan --json` does. Runs nothing."""
    from stagetune.flows.sequential_finetune import pipeline
    from stagetune.tasks.runtime.drivers.finetune import dry_run
    from stagetune.training.report.layout import Page
    from stagetune.training.report.notebook import Result, stages_panel

    pipeline(dry := dry_run(config, _with_data(overrides, data)))
    result = dry.journal.result()
    page = Page(f"{result.name}, plan", "", panels=[stages_panel(result.stages)])
    return Result(result.model_dump(include={"name", "stages"}), page)


def sweep(
    config: Config,
    overrides: Overrides = None,
    *,
    vary: Sequence[str] | Mapping[str, Sequence[Any]],
    trials: int | None = None,
    parallel: int = 1,
    data: Any = None,
) -> dict[str, Any]:
    """Tries settings, sends the best to the gate, and returns what `stagetune sweep --json` prints.

    `vary` is KEY=A,B texts, or a mapping from dotted keys to their values.
    """
    run_flow = _flow_runner()
    from stagetune.tasks.runtime.drivers.sweep import Sweep
    from stagetune.training.config.grid import as_texts
    from stagetune.training.report.notebook import Result

    overrides = _with_data(overrides, data)
    driver = Sweep(config, overrides, vary, trials, parallel)
    document = run_flow(SWEEP, driver, config, overrides, vary=as_texts(vary), trials=trials or 0, parallel=parallel)
    assert driver.page is not None
    return Result(document, driver.page)


def walk_forward(
    config: Config, overrides: Overrides = None, *, start: str | date, every: str, data: Any = None
) -> dict[str, Any]:
    """Replays retraining `every` span, such as "3mo". Returns what `stagetune walk-forward --json` prints."""
    run_flow = _flow_runner()
    from stagetune.tasks.runtime.drivers.replay import Replay
    from stagetune.training.report.notebook import Result

    overrides = _with_data(overrides, data)
    driver = Replay(config, overrides, start, every)
    document = run_flow(WALK_FORWARD, driver, config, overrides, start=str(start), every=every)
    assert driver.page is not None
    return Result(document, driver.page)


def backtest(
    config: Config,
    forecasts: Any,
    overrides: Overrides = None,
    *,
    top: int | None = None,
    bottom: int = 0,
    rebalance: int | None = None,
    cost_bps: float = 10,
    borrow_bps: float = 50,
    trust_signal: bool = False,
    data: Any = None,
) -> dict[str, Any]:
    """Trades on `forecasts`, a path or a DataFrame, and returns what `stagetune backtest --json` prints."""
    from stagetune.training.forecasting.commands.backtest.command import run_backtest
    from stagetune.training.forecasting.commands.backtest.strategy import Options
    from stagetune.training.recipes import load_plan
    from stagetune.training.report.notebook import Result

    source = str(forecasts) if isinstance(forecasts, Path) else forecasts
    options = Options(top, bottom or 0, rebalance, cost_bps, borrow_bps, trust_signal)
    return Result(*run_backtest(load_plan(config, _with_data(overrides, data)), source, options))


def risk(
    config: Config,
    positions: Any,
    overrides: Overrides = None,
    *,
    level: float = 0.99,
    start: str | date | None = None,
    data: Any = None,
) -> dict[str, Any]:
    """Measures a portfolio's risk, and returns what `stagetune risk --json` prints.

    `positions` is a file or a DataFrame with `symbol` and `weight`, or a dict or Series of weights by symbol. With
    `start`, it is also replayed from that date.
    """
    from stagetune.training.forecasting.commands.risk.command import Question, run_risk
    from stagetune.training.recipes import load_plan
    from stagetune.training.report.notebook import Result

    question = Question(str(positions) if isinstance(positions, Path) else positions, level, start)
    return Result(*run_risk(load_plan(config, _with_data(overrides, data)), question))


def load(
    model: Config,
    *,
    overrides: Overrides = None,
    version: int | None = None,
    device: str = "auto",
    held_out: bool = False,
) -> Any:
    """An object with a `predict` method, for a model folder or for a config's champion (or its `version`).

    That is the version's refitted model if it has one, unless `held_out` asks for the model that the gate judged.
    """
    from stagetune.training.config.overrides import parse_overrides
    from stagetune.training.pipeline.loading import NoDataPath
    from stagetune.training.recipes import RECIPES
    from stagetune.training.registry.locate import locate_model

    try:
        found = locate_model(RECIPES, model, version, overrides, held_out)
    except NoDataPath:  # its runs were given a DataFrame, and a loaded model reads no data of its own
        found = locate_model(RECIPES, model, version, {**parse_overrides(overrides), "data.path": "."}, held_out)
    if overrides and not found.config:
        raise InputError("a model folder has no config to override", place="overrides", fix="name the config instead")
    if found.warning:
        warnings.warn(found.warning, stacklevel=2)
    if found.config and found.version:
        return found.recipe.load_for(found.config, found.folder, device, found.version.number)
    return found.recipe.load(found.folder, device)


def score(
    config: Config, forecasts: Any = (), overrides: Overrides = None, *, by: str | None = None, data: Any = None
) -> dict[str, Any]:
    """Sets forecasts against the config's bars, and returns what `stagetune score --json` prints.

    `forecasts` is a file, a folder or a DataFrame, or a list of them; by default, what was recorded. `by` is symbol,
    step, month or volatility.
    """
    from stagetune.training.forecasting.commands.score import command as scoring
    from stagetune.training.recipes import load_plan
    from stagetune.training.report.notebook import Result

    listed = forecasts if isinstance(forecasts, list | tuple) else [] if forecasts is None else [forecasts]
    sources = [str(source) if isinstance(source, Path) else source for source in listed]
    scored = scoring.score(load_plan(config, _with_data(overrides, data)), sources, by)
    return Result(scored.document, scored.page)


def _with_data(overrides: Overrides, data: Any) -> Overrides:
    if data is None:
        return overrides
    from stagetune.training.config.overrides import parse_overrides
    from stagetune.training.store.frames import frame_file

    return {**parse_overrides(overrides), "data.path": str(frame_file(data))}


def _flow_runner() -> Callable[..., dict[str, Any]]:
    """Call it before importing any task. A program that uses Prefect itself keeps Prefect's log."""
    caller_uses_prefect = "prefect" in sys.modules
    from stagetune.deployments.local import run_locally
    from stagetune.tasks.runtime.prefect.patches import keep_prefect_off_the_terminal

    if not caller_uses_prefect:
        keep_prefect_off_the_terminal()
    return run_locally
