"""Starting from the Hub, against a stand-in on loopback that serves the parity models under the published names."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants

from stagetune.training.base.errors import InputError
from tests.forecasting.made_up import PARITY, walk, write_config, write_data
from tests.support.runs import plan_of, ran, run_inline, stage

REPOSITORIES = {"Kronos-small": PARITY / "predictor", "Kronos-Tokenizer-base": PARITY / "tokenizer"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        _, name, action, *rest = urlsplit(self.path).path.removeprefix("/api/models").strip("/").split("/")
        self.server.requests.append((self.command, action))
        files = {path.name: path.read_bytes() for path in REPOSITORIES[name].iterdir()} if name in REPOSITORIES else {}
        if action == "resolve":
            body = files.get(rest[-1], b"")
        elif action == "tree":
            listing = [
                {"type": "file", "path": path, "size": len(data), "oid": etag(data)} for path, data in files.items()
            ]
            body = json.dumps(listing).encode()
        else:
            siblings = [{"rfilename": path} for path in files]
            body = json.dumps({"id": name, "sha": self.server.commit, "siblings": siblings}).encode()
        self.send_response(200 if files and body else 404)
        self.send_header("X-Repo-Commit", self.server.commit)
        self.send_header("ETag", f'"{etag(body)}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


def etag(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def point_at(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def point_at(port):
        address = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )

    return point_at


@pytest.fixture
def hub(point_at):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commit, server.requests = "a" * 40, []
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        point_at(server.server_port)
        yield server
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def config(tmp_path):
    write_data(tmp_path, {"AAA": walk(200)})
    short = {"tokenizer": {"steps": 1}, "predictor": {"steps": 1}, "validate": {"origins": 20, "paths": 2}}
    return write_config(tmp_path, data={"lookback": 12, "horizon": 2}, **short)


def test_the_default_models_come_from_the_hub_once_and_are_pinned(hub, config, point_at, closed_port):
    plan_of(config)
    assert set(hub.requests) == {("HEAD", "resolve")}
    assert "validate-initial" in ran(run_inline(config))

    hub.commit = "b" * 40
    assert "Kronos-small@bbbbbbbb" in stage(run_inline(config), "finetune-predictor").reason

    point_at(closed_port)
    assert ran(run_inline(config, "predictor.steps=2"))[0] == "finetune-predictor"


def test_an_unknown_id_is_named(hub, config):
    with pytest.raises(InputError, match=r"tokenizer\.init: someone/typo .* answered 404"):
        plan_of(config, "tokenizer.init=someone/typo")


def test_an_unreachable_hub_is_an_error_before_any_work(config, point_at, closed_port):
    point_at(closed_port)
    with pytest.raises(InputError, match=r"predictor\.init: NeoQuasar/Kronos-small .* cannot be reached.*\n.*scratch:"):
        plan_of(config)


def test_a_hub_that_never_answers_is_given_up_on(config, point_at, monkeypatch):
    monkeypatch.setattr("stagetune.training.sources.hub._TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_at(silent.getsockname()[1])
        with pytest.raises(InputError, match="cannot be reached"):
            plan_of(config)
