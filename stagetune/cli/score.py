"""The command `score`."""

from typing import Annotated

import typer

from stagetune.cli.common import (
    ConfigArgument,
    JsonOption,
    console,
    print_json,
    print_table,
    printable,
    split_overrides,
)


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
    for table in (panel.table for panel in scored.page.panels if panel.table and panel.gist):
        print_table(screen, table)
        screen.print()
    for callout in scored.page.callouts:
        screen.print(printable(f"{callout.headline} {callout.detail}"))
    for warning in scored.page.warnings:
        screen.print(f"Warning: {printable(warning)}", style="yellow")
    screen.print(f"\nReport   {printable(scored.document['report'])}")
    if as_json:
        print_json(scored.document)
