"""Turns away other accounts and other web pages, before a request reaches Prefect or our pages."""

import asyncio
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose
from uvicorn.protocols.http.h11_impl import H11Protocol

from stagetune.deployments.peers import is_from_this_account

_IS_OWNER = "stagetune.is_owner"
_FROM_A_PROXY = ("forwarded", "x-forwarded-for", "x-real-ip")
_SHARING = "To let others in, start it with PREFECT_API_AUTH_STRING=USER:PASSWORD."


class PeerNotingProtocol(H11Protocol):
    """Asks the socket itself, once a connection: a request's client address is whatever its headers claim."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = self.app_state | {_IS_OWNER: is_from_this_account(transport.get_extra_info("socket"))}


class Guard:
    """Whoever reaches this API can run code. With a password, Prefect and the pages ask for that; without, we admit
    the owner's processes alone.

    One of those is a browser, in which any page can send requests to loopback. It names the sending page in Origin, for
    web sockets too, which Prefect's CSRF check leaves out. A page that points its own name at loopback passes that
    test, and shows in Host instead.
    """

    def __init__(self, app: ASGIApp, *, has_password: bool) -> None:
        self._app = app
        self._has_password = has_password

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unframeable(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Frame-Options"] = "SAMEORIGIN"
            await send(message)

        if scope["type"] == "lifespan" or not (refusal := self._refusal(scope)):
            await self._app(scope, receive, send_unframeable)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            await PlainTextResponse(refusal, status_code=403)(scope, receive, send)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            return "This server takes no requests from other web pages."
        if self._has_password:
            return None
        if not scope.get("state", {}).get(_IS_OWNER):
            return f"This server answers only the account that started it. {_SHARING}"
        if any(name in headers for name in _FROM_A_PROXY):
            return f"This server cannot tell whose request a proxy passes on. {_SHARING}"
        if not _is_loopback(host):
            return "Without a password, this server answers only as localhost or 127.0.0.1."
        return None


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
