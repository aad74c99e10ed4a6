"""`python -m stagetune.deployments.server SOCKET_FD CONFIGS`: Prefect's server and our pages, behind a guard."""

import json
import os
import socket
import sys

import uvicorn
from prefect.server.api.server import create_app
from prefect.server.database.dependencies import set_database_config
from prefect.settings import get_current_settings
from starlette.types import Receive, Scope, Send

from stagetune.deployments.address import service_folder
from stagetune.deployments.database import PatientSqlite
from stagetune.deployments.guard import Guard, PeerNotingProtocol
from stagetune.deployments.pages.app import pages_app
from stagetune.tasks.runtime.prefect.artifacts import ROOT


def main() -> None:
    secret = get_current_settings().server.api.auth_string
    password = secret.get_secret_value() if secret else None
    pages = pages_app(json.loads(sys.argv[2]), service_folder() / "cache", password)
    set_database_config(PatientSqlite(os.environ["PREFECT_SERVER_DATABASE_CONNECTION_URL"]))
    prefect = create_app(final=True)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        is_ours = scope["type"] == "http" and f"{scope['path']}/".startswith(f"{ROOT}/")
        await (pages if is_ours else prefect)(scope, receive, send)

    app = Guard(route, has_password=bool(password))
    config = uvicorn.Config(app, http=PeerNotingProtocol, log_level="warning", timeout_graceful_shutdown=3)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
