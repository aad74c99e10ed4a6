"""The `stagetune` command. Commands import what they need when they run, so that `--help` is instant."""

import atexit
import gc
import os
import signal
import sys
import traceback
import warnings
from typing import Annotated, NoReturn

import typer

from stagetune.cli import data, models, predict, research, running, store
from stagetune.cli.common import PARTIAL_RESULT, print_json, printable
from stagetune.training.base.errors import explain
from stagetune.training.base.redaction import redact

_QUIET_LIBRARIES = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stagetune {version('stagetune')}")
        raise typer.Exit


@app.callback()
def _general(
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks. Works after any command too.")] = False,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Fine-tune models through a pipeline that skips what is done and says whether the result is better."""


app.command()(running.demo)
app.command()(data.init)
app.command()(data.inspect)
app.command()(running.plan)
app.command()(running.run)
app.command()(predict.predict)
app.command()(research.score)
app.command()(research.sweep)
app.command()(research.walk_forward)
app.command()(research.backtest)
app.command()(research.risk)
app.command()(running.up)
app.command()(running.deploy)
app.add_typer(models.app, name="models")
app.add_typer(store.app, name="store")


class _Interrupted(BaseException):
    """Not a KeyboardInterrupt, which typer would swallow."""

    def __init__(self, number: int) -> None:
        self.number = number


def _interrupt(number: int, _frame: object) -> NoReturn:
    raise _Interrupted(number)


def main() -> None:
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    debug = len(arguments) < len(sys.argv) - 1
    if not debug:
        warnings.simplefilter("ignore")
        os.environ.update(_QUIET_LIBRARIES | dict(os.environ))
    # Imports make a million objects that live for ever. Searching them for garbage would be a third of a cached run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        app(arguments, prog_name="stagetune")
    except _Interrupted as interruption:
        _fail("Stopped. The same command carries on from where it was.", 128 + interruption.number, arguments)
    except Exception as raw:
        if debug:
            print(redact(traceback.format_exc()), file=sys.stderr)
        error = explain(raw)
        _fail(str(error), error.exit_status, arguments, prefix="Error: ")


def _fail(message: str, status: int, arguments: list[str], prefix: str = "") -> NoReturn:
    print(prefix + printable(message), file=sys.stderr)
    if "--json" in arguments:
        print_json({**PARTIAL_RESULT, "error": message})
    sys.exit(status)
