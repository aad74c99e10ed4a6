"""The command `predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from stagetune.cli.common import HeldOutOption, OverrideArguments, VersionOption, console, printable
from stagetune.training.base.errors import InputError

_FORECAST, _SAMPLING, _TEXT = "forecast", "Sampling (forecast, causal-lm)", "Text recipes"
_GENERAL = ("model", "source", "overrides", "output", "version", "held_out")


def _option(text: str, panel: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **limits)


def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A config (its champion) or a model folder.")],
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A file, folder, URL or prompt; - is stdin.")] = "-",
    overrides: OverrideArguments = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default standard output.")] = None,
    version: VersionOption = None,
    held_out: HeldOutOption = False,
    device: Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N.")] = None,
    horizon: Annotated[int | None, _option("Bars to forecast.", _FORECAST, min=1)] = None,
    quantiles: Annotated[str | None, _option("Further levels, such as 0.025,0.975.", _FORECAST)] = None,
    paths: Annotated[int | None, _option("Paths for each symbol.", _FORECAST, min=1)] = None,
    at: Annotated[Path | None, _option("A file of future timestamps, one a line.", _FORECAST)] = None,
    max_context: Annotated[int | None, _option("The most bars or tokens seen at once.", _SAMPLING, min=1)] = None,
    plot: Annotated[Path | None, _option("Draw each target's history and fan to this image.", _FORECAST)] = None,
    save_paths: Annotated[Path | None, _option("Also write every path to this file.", _FORECAST)] = None,
    record: Annotated[bool, _option("Also keep the served forecast, for `score`.", _FORECAST, "--record")] = False,
    raw: Annotated[
        bool, _option("Upstream's procedure: no calibration, repair or trimming.", _FORECAST, "--raw")
    ] = False,
    greedy: Annotated[bool, _option("Always take the likeliest token.", _SAMPLING, "--greedy")] = False,
    seed: Annotated[int | None, _option("The same seed gives the same samples.", _SAMPLING, min=0)] = None,
    temperature: Annotated[float | None, _option("Below 1 sharpens, above 1 flattens.", _SAMPLING, min=0)] = None,
    top_p: Annotated[float | None, _option("Keep this much of the probability.", _SAMPLING, min=0, max=1)] = None,
    top_k: Annotated[int | None, _option("Keep this many tokens.", _SAMPLING, min=0)] = None,
    beam: Annotated[int | None, _option("translation: beam width; 1 is greedy.", _TEXT, min=1)] = None,
    length_penalty: Annotated[float | None, _option("translation: higher favours longer output.", _TEXT, min=0)] = None,
    max_new_tokens: Annotated[int | None, _option("The most tokens to write.", _TEXT, min=1)] = None,
    trust_remote_code: Annotated[
        bool, _option("causal-lm: run code that comes with the model.", _TEXT, "--trust-remote-code")
    ] = False,
    entity_types: Annotated[str | None, _option("grapher: types to look for, with commas.", _TEXT)] = None,
    relation_types: Annotated[str | None, _option("grapher: types to look for, with commas.", _TEXT)] = None,
) -> None:
    """Forecast, translate, generate or extract with a model."""
    given = {name: value for name, value in locals().items() if value is not None and value is not False}
    options = {name: value for name, value in given.items() if name not in _GENERAL}

    from stagetune.training.config.overrides import apply_overrides, parse_overrides
    from stagetune.training.pipeline.protection import protect_data
    from stagetune.training.pipeline.recipe import PredictRequest
    from stagetune.training.recipes import RECIPES
    from stagetune.training.registry.locate import introduction, locate_model

    found = locate_model(RECIPES, model, version, overrides, held_out)
    if foreign := sorted(options.keys() - found.recipe.predict_options):
        accepted = ", ".join(_flag(name) for name in sorted(found.recipe.predict_options))
        cause = f"a {found.recipe.name} model does not take this option"
        raise InputError(cause, place=_flag(foreign[0]), fix=f"its options are {accepted}")
    found.recipe.outputs.protect([output, save_paths, plot], [model, found.folder, source], found.config)
    if not found.recipe.outputs.may_lie_among_data:
        protect_data(
            [output or Path("/dev/stdout").resolve()], found.data
        )  # which the shell may have pointed at a file
    typed = apply_overrides({}, parse_overrides(overrides))
    settings = found.config.model_dump(exclude_unset=True) if found.config else typed
    if record and found.config and (changed := sorted(typed.get("data", {}).keys() - {"path", "until"})):
        cause = "only the served forecast is recorded, which is made with the config's own data settings"
        raise InputError(cause, place=f"data.{changed[0]}", fix="leave it out, or write it in the config")
    if found.config is None and (other := sorted(settings.keys() - {"data"})):
        raise InputError(
            "a model folder takes only data.KEY=VALUE", place=other[0], fix="see `stagetune predict --help`"
        )
    data = {key: value for key, value in settings.get("data", {}).items() if key != "path"}
    screen = console(stderr=True)
    if line := introduction(found):
        screen.print(printable(line), soft_wrap=True)
    theirs = found.version.config_file if found.version else None
    if theirs and Path(theirs).is_file() and not Path(model).expanduser().samefile(theirs):
        screen.print(printable(f"It was trained by {theirs}, which has the same name and store."))
    if found.warning:
        screen.print(found.warning)
    number = found.version.number if found.version else None
    request = PredictRequest(
        source, output, options, data, lambda line: screen.print(printable(line)), number, found.config
    )
    found.recipe.predict(found.folder, request)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
