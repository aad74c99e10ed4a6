"""What the commands share: arguments, and printing that never takes users' text for markup."""

import json
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console

    from stagetune.training.pipeline.panel import Table

ConfigArgument = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML config file.", show_default=False)]
OverrideArguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...", help="Settings to change, such as predictor.steps=500.", show_default=False
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document; all else goes to stderr.")]
VersionOption = Annotated[int | None, typer.Option("--version", help="A registered version, instead of the champion.")]
HeldOutOption = Annotated[
    bool, typer.Option("--held-out", help="The model that the gate judged, instead of the refitted one.")
]

PARTIAL_RESULT: dict[str, object] = {}
"""What a command that fails has to show under --json, beside the error."""

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 160
    return made


def printable(text: str) -> str:
    """A file or symbol name must not be able to send commands to the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=1))


def print_table(screen: "Console", table: "Table") -> None:
    from rich.table import Column
    from rich.table import Table as RichTable
    from rich.text import Text

    columns = [Column(Text(printable(heading)), overflow="fold") for heading in table.header]
    drawn = RichTable(*columns, box=None, header_style="bold", pad_edge=False)
    for row in table.rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    screen.print(drawn, soft_wrap=False)


def command_line(*words: str) -> str:
    return shlex.join(["stagetune", *words])


def split_overrides(words: list[str]) -> tuple[list[str], list[str]]:
    """Plain arguments, and KEY=VALUE ones. A path such as data/symbol=AAPL is a plain argument."""
    overrides = [word for word in words if re.match(r"[\w.-]+=", word) and not Path(word).exists()]
    return [word for word in words if word not in overrides], overrides
