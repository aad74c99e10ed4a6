"""The commands under `models`: the registry."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stagetune.cli.common import (
    ConfigArgument,
    HeldOutOption,
    JsonOption,
    OverrideArguments,
    VersionOption,
    command_line,
    console,
    print_json,
    print_table,
    printable,
    split_overrides,
)
from stagetune.training.base.errors import InputError

if TYPE_CHECKING:
    from stagetune.training.config.schema import Config
    from stagetune.training.pipeline.recipe import Recipe
    from stagetune.training.registry.exporting import Base
    from stagetune.training.registry.registry import Registry

app = typer.Typer(help="List, promote, roll back and export registered models.", no_args_is_help=True)


def _open(config: str, overrides: list[str] | None) -> tuple["Recipe[Any]", "Config", "Registry"]:
    from stagetune.training.pipeline.loading import load_config
    from stagetune.training.recipes import RECIPES
    from stagetune.training.registry.registry import Registry
    from stagetune.training.store.store import Store

    recipe, settings = load_config(RECIPES, config, overrides)
    return recipe, settings, Registry(Store(settings.runtime).storage, settings.name)


@app.command("list")
def list_versions(config: ConfigArgument, overrides: OverrideArguments = None, as_json: JsonOption = False) -> None:
    """Show the versions, their lineage and their scores."""
    from stagetune.training.pipeline.panel import Table
    from stagetune.training.report.versions import deciding_metric, version_rows

    recipe, _, registry = _open(config, overrides)
    state = registry.state()
    every = reversed(version_rows(recipe, state))
    retained = [row for row in every if row.version.number not in state.retired]
    if as_json:
        versions = [
            {
                "version": row.version.number,
                "role": row.role,
                "skill": row.skill,
                "trained_until": row.trained_until,
                **row.version.model_dump(exclude={"number", "model", "stages", "dates", "tested_on_seen"}),
            }
            for row in retained
        ]
        champion, served = (version.number if version else None for version in (state.champion, state.served))
        print_json({"champion": champion, "served": served, "versions": versions})
        return
    if not state.retained:
        console().print("No model is registered yet; `stagetune run CONFIG` trains one.")
        return
    fact = next(iter(state.retained[-1].facts or state.retained[0].facts), "")
    rows = [
        {
            "Version": str(row.version.number),
            "Role": row.role,
            "Created (UTC)": row.version.created[:16].replace("T", " "),
            deciding_metric(recipe, state)[1].label: row.score,
            "Skill over baseline": row.against_baseline,
            "Parent": str(row.version.parent or ""),
            fact: "the starting model" if row.version.is_initial else row.version.facts.get(fact, ""),
        }
        | ({"Refitted through": row.trained_until or ""} if row.version.number in state.refitted else {})
        for row in retained
    ]
    header = list(dict.fromkeys(heading for row in rows for heading in row))
    print_table(console(), Table(header, [[row.get(heading, "") for heading in header] for row in rows]))
    console().print(
        "Each score is on that version's own held-out data; a run's report compares like with like.", style="dim"
    )


@app.command()
def promote(
    config: ConfigArgument,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[VERSION] [KEY=VALUE]...", help="By default the newest version.")
    ] = None,
    held_out: HeldOutOption = False,
) -> None:
    """Make a version the champion, whatever the gate said."""
    from stagetune.deployments.notice import tell_of_champion

    named, overrides = split_overrides(words or [])
    if len(named) > 1 or (named and not named[0].removeprefix("v").isdecimal()):
        raise InputError("this is not a version", place=" ".join(named), fix="give a number from `models list`")
    recipe, settings, registry = _open(config, overrides)
    trained = [known.number for known in registry.state().retained if not known.is_initial]
    chosen = registry.version(int(named[0].removeprefix("v")) if named else max(trained, default=None))
    is_refitted = bool(registry.state().refitted)
    registry.promote(chosen.number, held_out)
    console().print(f"Version {chosen.number} is the champion.")
    _tell_of_lost_refit(registry, is_refitted)
    tell_of_champion(recipe, settings, "It was promoted by hand.")


@app.command()
def rollback(config: ConfigArgument, overrides: OverrideArguments = None) -> None:
    """Go back to the champion before this one. A rerun does not undo it."""
    from stagetune.deployments.notice import tell_of_champion

    recipe, settings, registry = _open(config, overrides)
    is_refitted = bool(registry.state().refitted)
    registry.roll_back()
    console().print(f"Version {registry.version(None).number} is the champion again.")
    _tell_of_lost_refit(registry, is_refitted)
    tell_of_champion(recipe, settings, "The version after it was rolled back.")


def _tell_of_lost_refit(registry: "Registry", had_refits: bool) -> None:
    if had_refits and registry.version(None).number not in registry.state().refitted:
        console().print("It is served without having learnt from its held-out bars, until a run refits it.")


@app.command()
def export(
    config: ConfigArgument,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[FOLDER] [KEY=VALUE]...", help="By default NAME-vVERSION.")
    ] = None,
    version: VersionOption = None,
    held_out: HeldOutOption = False,
    dtype: Annotated[str | None, typer.Option(help="For a text model: bf16 or fp16 halves its size.")] = None,
    adapter: Annotated[bool, typer.Option("--adapter", help="Only the LoRA adapter, in peft's format.")] = False,
    fingerprints: Annotated[
        bool, typer.Option("--fingerprints", help="For a text model: include the hashes of its training text.")
    ] = False,
) -> None:
    """Copy the champion out of the store, as a folder that stands alone."""
    from stagetune.training.recipes import RECIPES
    from stagetune.training.registry.exporting import export_model
    from stagetune.training.registry.locate import locate_model

    named, overrides = split_overrides(words or [])
    found = locate_model(RECIPES, config, version, overrides, held_out or adapter)  # a refitted model has none
    if found.config is None or found.version is None or len(named) > 1:
        raise InputError("export takes a config and one folder", fix="run `stagetune models export CONFIG FOLDER`")
    target = Path(named[0] if named else f"{found.config.name}-v{found.version.number}")
    base = export_model(found, target.absolute(), dtype, adapter, fingerprints)
    console().print(f"{'The adapter of version' if adapter else 'Version'} {found.version.number} is in {target}")
    if found.refitted:
        console().print("It is the refitted model that is served; --held-out gives the one that the gate judged.")
    if found.warning:
        console().print(found.warning)
    if base:
        console().print(printable(_where_to_get(base, config, overrides)), soft_wrap=True)


def _where_to_get(base: "Base", config: str, overrides: list[str]) -> str:
    if base.version:
        words = ["models", "export", config, base.name, "--version", str(base.version), "--held-out", *overrides]
        return f"It goes on top of version {base.version}, which it continued. To get that:\n  {command_line(*words)}"
    if base.revision:
        return f"It goes on top of {base.name}. To get that:\n  hf download {base.name} --revision {base.revision}"
    return f"It goes on top of {base.name}"
