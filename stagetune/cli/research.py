"""The commands `sweep`, `walk-forward`, `backtest`, `risk` and `score`."""

import shlex
from typing import Annotated

import typer

from stagetune.cli.common import (
    ConfigArgument,
    JsonOption,
    OverrideArguments,
    command_line,
    console,
    print_json,
    print_table,
    printable,
    split_overrides,
)
from stagetune.cli.running import run_flow
from stagetune.flows import SWEEP, WALK_FORWARD


def sweep(
    config: ConfigArgument,
    vary: Annotated[list[str], typer.Option(metavar="KEY=A,B", help="A setting and the values to try. Repeatable.")],
    overrides: OverrideArguments = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="Draw this many of the combinations.")] = None,
    parallel: Annotated[
        int, typer.Option(metavar="N", help="Run this many at once, each on its own GPU or Slurm step.")
    ] = 1,
    as_json: JsonOption = False,
) -> None:
    """Try settings, rank them on the validation split, and send the best to the gate."""
    from stagetune.cli.terminal import TerminalStudy, print_page
    from stagetune.tasks.runtime.drivers.sweep import Sweep

    screen, overrides = console(stderr=as_json), overrides or []
    study = Sweep(config, overrides, vary, trials, parallel, [TerminalStudy(screen, side_by_side=parallel > 1)])
    document = run_flow(SWEEP, study, config, overrides, vary=vary, trials=trials or 0, parallel=parallel)
    places = {"Report": document["report"], "Keep": shlex.join(document["best"])}
    print_page(screen, study.page, places)
    if as_json:
        print_json(document)


def walk_forward(
    config: ConfigArgument,
    start: Annotated[str, typer.Option("--from", metavar="DATE", help="The date of the first retraining.")],
    every: Annotated[str, typer.Option(metavar="SPAN", help="The time between retrainings, such as 1w or 3mo.")],
    overrides: OverrideArguments = None,
    as_json: JsonOption = False,
) -> None:
    """Replay the config's retraining through history, and score the forecasts that it would have made."""
    from stagetune.cli.terminal import TerminalStudy, print_page, short_path
    from stagetune.tasks.runtime.drivers.replay import Replay

    screen, overrides = console(stderr=as_json), overrides or []
    study = Replay(config, overrides, start, every, [TerminalStudy(screen)])
    document = run_flow(WALK_FORWARD, study, config, overrides, start=start, every=every)
    table = short_path(document["forecasts"])
    kept = [word for word in overrides if word.startswith(("name=", "runtime.store=", "data.")) and "@" not in word]
    places = {"Report": document["report"], "Forecasts": table, "Next": command_line("backtest", config, table, *kept)}
    print_page(screen, study.page, places)
    if as_json:
        print_json(document)


def backtest(
    config: ConfigArgument,
    forecasts: Annotated[str, typer.Argument(help="Forecasts, or any table of symbol, origin and signal.")],
    overrides: OverrideArguments = None,
    top: Annotated[
        int | None, typer.Option(metavar="K", help="How many symbols to hold. By default a tenth of them.")
    ] = None,
    bottom: Annotated[int, typer.Option(metavar="K", help="How many of the lowest ranked to sell short.")] = 0,
    rebalance: Annotated[
        int | None, typer.Option(metavar="N", help="Bars between trades. By default the forecasts' horizon.")
    ] = None,
    cost_bps: Annotated[float, typer.Option(metavar="C", help="The cost, in basis points of the value traded.")] = 10,
    borrow_bps: Annotated[
        float, typer.Option(metavar="B", help="The cost of borrowing, in basis points a year of the value sold short.")
    ] = 50,
    trust_signal: Annotated[
        bool, typer.Option("--trust-signal", help="Trade on a signal although it seems to have seen later bars.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Trade on forecasts at the next open, and see what is left after costs."""
    from stagetune.cli.terminal import print_page
    from stagetune.training.forecasting.commands.backtest.command import run_backtest
    from stagetune.training.forecasting.commands.backtest.report import LEFT_OUT
    from stagetune.training.forecasting.commands.backtest.strategy import Options
    from stagetune.training.recipes import load_plan

    options = Options(top, bottom, rebalance, cost_bps, borrow_bps, trust_signal)
    document, page = run_backtest(load_plan(config, overrides), forecasts, options)
    screen = console(stderr=as_json)
    screen.print("; ".join(page.facts.values()))
    places = {key.capitalize(): document[key] for key in ("report", "positions", "equity", "signal")}
    print_page(screen, page, places)
    screen.print(f"\n{LEFT_OUT}", style="dim")
    if as_json:
        print_json(document)


def risk(
    config: ConfigArgument,
    positions: Annotated[str, typer.Argument(help="A table of symbol and weight; a negative one is short.")],
    overrides: OverrideArguments = None,
    level: Annotated[float, typer.Option(help="The share of outcomes that the value at risk covers.")] = 0.99,
    start: Annotated[
        str | None, typer.Option("--from", metavar="DATE", help="Also replay it from here, and test the breaches.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """A portfolio's value at risk, expected shortfall and volatility, and each position's share."""
    from rich.progress import Progress

    from stagetune.cli.terminal import print_page

    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bars:
        bars.add_task("Measuring the risk", total=None)
        from stagetune.training.forecasting.commands.risk.command import Question, run_risk
        from stagetune.training.recipes import load_plan

        plan, question = load_plan(config, overrides), Question(positions, level, start)
        document, page = run_risk(plan, question, lambda items, label: bars.track(items, description=label))
    screen = console(stderr=as_json)
    screen.print("   ".join(f"{label}: {value}" for label, value in page.facts.items()))
    print_page(screen, page, {key.capitalize(): document[key] for key in ("report", "record") if key in document})
    if as_json:
        print_json(document)


def score(
    config: ConfigArgument,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FORECASTS]... [KEY=VALUE]...", help="Files or folders; by default the ledger."),
    ] = None,
    by: Annotated[str | None, typer.Option(help="symbol, step, month or volatility.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Set forecasts against the bars that have arrived since, and compare the tables of several models."""
    screen = console(stderr=as_json)
    with console(stderr=True).status("Scoring"):
        from stagetune.training.forecasting.commands.score import command as scoring
        from stagetune.training.recipes import load_plan

        files, overrides = split_overrides(words or [])
        scored = scoring.score(load_plan(config, overrides), files, by)

    screen.print("   ".join(f"{label}: {value}" for label, value in scored.page.facts.items()), end="\n\n")
    for panel in scored.page.panels:
        if panel.table and panel.gist:
            screen.print(panel.title, style="bold")
            print_table(screen, panel.table)
            screen.print()
    for callout in scored.page.callouts:
        screen.print(printable(f"{callout.headline} {callout.detail}"))
    for warning in scored.page.warnings:
        screen.print(f"Warning: {printable(warning)}", style="yellow")
    screen.print(f"\nReport   {printable(scored.document['report'])}")
    if as_json:
        print_json(scored.document)
