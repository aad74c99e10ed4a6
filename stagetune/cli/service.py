"""The commands `up` and `deploy`."""

from typing import Annotated

import typer

from stagetune.cli.common import printable
from stagetune.training.base.errors import InputError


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
