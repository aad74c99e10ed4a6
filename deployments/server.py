"""`python -m stagetune.deployments.server SOCKET_FD CONFIGS`: Prefect's server and our pages, behind a guard."""

import ipaddress
import json
import socket
import sys
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from stagetune.deployments.address import service_folder
from stagetune.deployments.pages.app import pages_app
from stagetune.tasks.runtime.page_links import ROOT


class OwnPagesOnly:
    """Any page that the user has open can send requests to loopback, and whoever reaches this API can run code.

    A browser names the sending page in Origin, for web sockets too, which Prefect's CSRF check leaves out. A page that
    points its own name at loopback passes that test, and shows in Host instead.
    """

    def __init__(self, app: ASGIApp, *, has_password: bool) -> None:
        self._app = app
        self._has_password = has_password

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unframeable(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Frame-Options"] = "SAMEORIGIN"
            await send(message)

        if scope["type"] == "lifespan" or not (refusal := self._refusal(Headers(scope=scope))):
            await self._app(scope, receive, send_unframeable)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            await PlainTextResponse(refusal, status_code=403)(scope, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        host = headers.get("host", "")
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            return "This server takes no requests from other web pages."
        if not self._has_password and not _is_loopback(host):
            return "Without a password, this server answers only as localhost or 127.0.0.1."
        return None


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _with_pages(prefect: ASGIApp, pages: ASGIApp) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        is_ours = scope["type"] == "http" and f"{scope['path']}/".startswith(f"{ROOT}/")
        await (pages if is_ours else prefect)(scope, receive, send)

    return app


def main() -> None:
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    secret = get_current_settings().server.api.auth_string
    password = secret.get_secret_value() if secret else None
    pages = pages_app(json.loads(sys.argv[2]), service_folder() / "cache", password)
    app = OwnPagesOnly(_with_pages(create_app(final=True), pages), has_password=bool(password))
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
