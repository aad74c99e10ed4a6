"""The commands under `store`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from stagetune.cli.common import PARTIAL_RESULT, ConfigArgument, JsonOption, OverrideArguments, console, print_json
from stagetune.training.base.errors import InputError, StagetuneError

if TYPE_CHECKING:
    from stagetune.training.config.schema import Config
    from stagetune.training.store.store import Store

app = typer.Typer(help="Check the store, or free space in it. Both are safe beside a live run.", no_args_is_help=True)


def _open(config: str, overrides: list[str] | None) -> tuple["Config", "Store"]:
    from stagetune.training.pipeline.loading import load_config
    from stagetune.training.recipes import RECIPES
    from stagetune.training.store.store import Store

    _, settings = load_config(RECIPES, config, overrides)
    store = Store(settings.runtime)
    if not store.exists:
        fix = "check runtime.store; the first `stagetune run` creates it"
        raise InputError("there is no store here", place=store.storage.address(""), fix=fix)
    return settings, store


@app.command()
def verify(config: ConfigArgument, overrides: OverrideArguments = None, as_json: JsonOption = False) -> None:
    """Read everything back and check every digest. Exits 1 if anything is damaged."""
    from stagetune.training.registry.verify import verify as verify_store

    found = verify_store(_open(config, overrides)[1])
    if found.problems:
        PARTIAL_RESULT.update(asdict(found))
        raise StagetuneError(
            "\n  ".join(["the store has damage:", *found.problems]),
            fix="`stagetune run CONFIG` rebuilds the artifacts that it needs, and passes over damaged checkpoints",
        )
    if as_json:
        print_json(asdict(found))
    else:
        console().print(f"All intact: {found.artifacts} artifacts and {found.checkpoints} checkpoints.")


@app.command()
def gc(
    config: ConfigArgument,
    overrides: OverrideArguments = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be deleted, and delete nothing.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete what no retained version, latest run or unfinished work needs."""
    from stagetune.training.registry.collector import collect

    settings, store = _open(config, overrides)
    freed = collect(store, settings, dry_run=dry_run)
    if as_json:
        print_json({"paths": freed.paths, "bytes": freed.size, "retired": freed.retired, "dry_run": dry_run})
    else:
        console().print(*freed.paths, freed.describe("would free" if dry_run else "freed"), sep="\n")
