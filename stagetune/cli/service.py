"""The commands `up` and `deploy`."""

from typing import Annotated

import typer

from stagetune.cli.common import printable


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
    pool: Annotated[str, typer.Option(metavar="NAME", help="The work pool whose workers will run them.")],
) -> None:
    """Register deployments with an existing Prefect server."""
    from stagetune.deployments.deploy import deploy_to_pool

    print(printable(deploy_to_pool(configs, pool)))
