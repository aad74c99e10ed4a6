"""The pages without a server, and with one for a browser."""

import html
import re
import socket
import threading
from contextlib import contextmanager

import uvicorn
from starlette.testclient import TestClient

from stagetune.deployments.pages.app import pages_app


def app_of(*configs, password=None, patience=600):
    return pages_app({c.stem: str(c) for c in configs}, configs[0].parent / "page-cache", password, patience)


def site(*configs, **options):
    return TestClient(app_of(*configs, **options))


@contextmanager
def serving(*configs):
    """Yields the address of the list of models."""
    server = uvicorn.Server(uvicorn.Config(app_of(*configs), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/stagetune/"
        finally:
            server.should_exit = True
            thread.join()


def words(response, section=None, status=200):
    assert response.status_code == status, response.text.partition("<body>")[2]
    markup = response.text.partition("<body>")[2].partition('<p id="offline"')[0]
    if section:
        markup = re.search(rf'id="{section}"[^>]*>(.*?)(<section class="card|$)', markup, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def stored(config):
    store = config.parent / ".stagetune"
    return {path: path.stat().st_mtime_ns for path in [store, *store.rglob("*")]}
