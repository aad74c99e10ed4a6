"""The commands that run the pipeline: `run`, `plan` and `demo` here, and `up` and `deploy` through Prefect."""

import os
import re
import sys
from contextlib import redirect_stderr
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stagetune import api
from stagetune.cli.common import (
    PARTIAL_RESULT,
    ConfigArgument,
    JsonOption,
    OverrideArguments,
    command_line,
    console,
    print_json,
    printable,
)
from stagetune.flows import FINETUNE
from stagetune.training.base.errors import InputError

if TYPE_CHECKING:
    from stagetune.tasks.runtime.driver import Driver

_UPSTREAM = "Flags of upstream Kronos's script"
_SKIPS = {
    "--skip-tokenizer": "tokenizer.steps=0",
    "--skip-basemodel": "predictor.steps=0",
    "--skip-existing": "deliver.skip_existing=true",
}


def run(
    config: Annotated[
        str | None, typer.Argument(metavar="CONFIG", help="A YAML config file.", show_default=False)
    ] = None,
    overrides: OverrideArguments = None,
    force: Annotated[
        list[str] | None, typer.Option(metavar="STAGE", help="Run this stage (or all) although it is done. Repeatable.")
    ] = None,
    as_json: JsonOption = False,
    config_option: Annotated[
        str | None, typer.Option("--config", metavar="CONFIG", help="The same as CONFIG.", rich_help_panel=_UPSTREAM)
    ] = None,
    skip_tokenizer: Annotated[
        bool, typer.Option("--skip-tokenizer", help="The same as tokenizer.steps=0.", rich_help_panel=_UPSTREAM)
    ] = False,
    skip_basemodel: Annotated[
        bool, typer.Option("--skip-basemodel", help="The same as predictor.steps=0.", rich_help_panel=_UPSTREAM)
    ] = False,
    skip_existing: Annotated[
        bool, typer.Option("--skip-existing", help="Keep models that upstream trained.", rich_help_panel=_UPSTREAM)
    ] = False,
) -> None:
    """Run the pipeline here, skipping what is already done."""
    words = [word for word in (config_option, config, *(overrides or [])) if word is not None]
    if not words:
        raise InputError("no config was named", fix="run `stagetune run CONFIG`; `stagetune init DATA` writes one")
    flags = list(compress(_SKIPS, (skip_tokenizer, skip_basemodel, skip_existing)))
    try:
        _run(words[0], words[1:] + [_SKIPS[flag] for flag in flags], force or [], as_json)
    except InputError as error:
        for flag in flags if error.cause == "unknown key" else ():
            if re.match(rf"{re.escape(error.place or '')}[.=]", f"override {_SKIPS[flag]}"):
                cause = "this flag comes from upstream Kronos's script, and this config's recipe has no use for it"
                raise InputError(cause, place=flag, fix="leave it out: a run always skips what is done") from None
        raise


def plan(config: ConfigArgument, overrides: OverrideArguments = None, as_json: JsonOption = False) -> None:
    """Say which stages would run, and why. Runs nothing."""
    document = api.plan(config, overrides)
    if as_json:
        print_json(document)
        return

    from stagetune.cli.terminal import stage_line
    from stagetune.training.pipeline.outcome import Outcome

    screen = console()
    screen.print(document["name"], style="bold")
    for stage in document["stages"]:
        screen.print(stage_line(Outcome(**stage)))


def demo(
    recipe: Annotated[str, typer.Argument(help="forecast, translation, causal-lm or grapher.")] = "forecast",
    folder: Annotated[Path, typer.Option(help="Where the data, the config and the store go.")] = Path("stagetune-demo"),
    as_json: JsonOption = False,
) -> None:
    """Run the whole pipeline on a toy-sized model, offline, with no set-up."""
    from stagetune.tasks.runtime.drivers.finetune import place_demo
    from stagetune.training.pipeline.loading import recipe_named
    from stagetune.training.recipes import RECIPES

    chosen = recipe_named(RECIPES, recipe, "demo")
    config = os.path.relpath(place_demo(chosen, folder.absolute()))
    _run(config, [], [], as_json)
    if "plot" in chosen.predict_options:
        _demo_forecast(config, folder, as_json)
    console(stderr=as_json).print(
        "\nThis is a toy-sized model: it shows the pipeline, not what a real model can do.\n"
        f"See every stage skipped:  {command_line('run', config)}\n"
        f"Start on your own data:   {command_line('init', 'DATA', '--recipe', recipe)}"
    )


def _demo_forecast(config: str, folder: Path, as_json: bool) -> None:
    from stagetune.cli.predict import predict
    from stagetune.training.pipeline.loading import load_config
    from stagetune.training.recipes import RECIPES

    bars = os.path.relpath(load_config(RECIPES, config, [])[1].model_dump()["data"]["path"])
    table, plot = folder / "forecast.csv", folder / "forecast.png"
    typed = command_line("predict", config, bars, "-o", str(table), "--plot", str(plot))
    console(stderr=as_json).print(f"\n$ {typed}", style="bold", soft_wrap=True)
    with redirect_stderr(sys.stderr if as_json else sys.stdout):  # its remarks are part of the show
        predict(config, bars, output=table, plot=plot)


def _run(config: str, overrides: list[str], force: list[str], as_json: bool) -> None:
    from stagetune.cli.terminal import TerminalObserver, print_summary
    from stagetune.tasks.runtime.drivers.finetune import prepare

    screen = console(stderr=as_json)
    prepared = prepare(config, overrides, force, [TerminalObserver(screen)])
    document = run_flow(FINETUNE, prepared, config, overrides, force=force)
    print_summary(screen, prepared.recipe, prepared.result(), config, overrides)
    if as_json:
        print_json(document)


def run_flow(flow: str, driver: "Driver", config: str, overrides: list[str], **parameters: Any) -> dict[str, Any]:
    """For every command that runs a flow. Returns its JSON."""
    from stagetune.deployments.local import run_locally
    from stagetune.tasks.runtime.prefect.patches import keep_prefect_off_the_terminal

    keep_prefect_off_the_terminal()
    try:
        return run_locally(flow, driver, config, overrides, **parameters)
    except BaseException:
        PARTIAL_RESULT.update(driver.document())
        raise


def up(
    configs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CONFIG]...", help="Each becomes a deployment. With none, the demo is served."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The server's port; 0 picks a free one.")] = 4200,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs PREFECT_API_AUTH_STRING.")
    ] = "127.0.0.1",
) -> None:
    """Start a Prefect server with its web UI, and run deployments and schedules until Ctrl-C."""
    from stagetune.deployments.up import serve

    serve(configs or [], host, port)


def deploy(
    configs: Annotated[list[str], typer.Argument(metavar="CONFIG...", help="Each becomes a deployment.")],
    pool: Annotated[str | None, typer.Option(metavar="NAME", help="The work pool whose workers will run them.")] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Run them here until Ctrl-C, with no pool.")] = False,
) -> None:
    """Register deployments with an existing Prefect server."""
    if serve == (pool is not None):
        fix = "give --pool NAME for a pool's workers, or --serve for this machine"
        raise InputError("say where the runs are to take place, in one way", place="deploy", fix=fix)
    from stagetune.deployments.deploy import deploy_to_pool, serve_here

    if pool is None:
        serve_here(configs)
    else:
        print(printable(deploy_to_pool(configs, pool)))
