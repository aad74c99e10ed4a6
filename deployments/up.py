"""`stagetune up`: starts a server and a runner, and stops them in the right order."""

import ipaddress
import json
import os
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from stagetune.deployments.access import PASSWORD_SETTINGS, generated_password, given_password, secure_service_folder
from stagetune.deployments.address import RunningUp, service_folder
from stagetune.deployments.children import POLL_SECONDS, STOP_SECONDS, Child, counting_stop_signals, watch_until_told
from stagetune.deployments.peers import can_tell_accounts
from stagetune.deployments.specs import DEFAULT, DeploymentSpec, read_specs
from stagetune.tasks.runtime.drivers.finetune import demo_config
from stagetune.training.base.errors import InputError

_OF_ANOTHER_SERVER = ("_PROFILE", "_API_KEY", "_AUTH_STRING", "_URL", "_BASE_PATH", "_SERVE_BASE")


def serve(configs: Sequence[str], host: str, port: int) -> None:
    password = given_password()
    secure_service_folder()
    _set_prefect_apart()
    specs = read_specs(configs, runs_here=True)
    pages = {spec.name: spec.config for spec in specs or read_specs([str(demo_config())], runs_here=True)}
    specs.insert(0, DeploymentSpec(name=DEFAULT, config=next(iter(pages.values()))))

    with ExitStack() as stack:
        lock = stack.enter_context(_only_up())
        listener = stack.enter_context(_bind(host, port, password))
        generated = None if password or can_tell_accounts(listener.getsockname()[0]) else generated_password()
        if login := password or generated:
            os.environ.update(dict.fromkeys(PASSWORD_SETTINGS, login))
        os.environ["PREFECT_API_URL"] = url = _url(listener)
        announcement = RunningUp(url=url, pid=os.getpid(), generated_password=generated).announce()
        stack.callback(announcement.unlink, missing_ok=True)
        print("Starting the Prefect server...", flush=True)

        signals = stack.enter_context(counting_stop_signals())
        server = Child("server", [str(listener.fileno()), json.dumps(pages)], [lock, listener.fileno()], signal.SIGTERM)
        stack.callback(server.stop, at_once=lambda: len(signals) > 1)
        runner = Child("runner", ["own", *(one.model_dump_json() for one in specs)], [lock], signal.SIGUSR1)
        stack.callback(runner.stop, at_once=lambda: len(signals) > 1 or not server.is_alive)
        watch_until_told(signals, server, runner)


def _set_prefect_apart() -> None:
    """From the user's own profile, database and server, for this process and those it starts."""
    folder = service_folder()
    for name in [name for name in os.environ if name.startswith("PREFECT_") and name.endswith(_OF_ANOTHER_SERVER)]:
        del os.environ[name]
    os.environ.update(
        PREFECT_HOME=str(folder),
        PREFECT_PROFILES_PATH=str(folder / "profiles.toml"),
        PREFECT_SERVER_DATABASE_CONNECTION_URL=f"sqlite+aiosqlite:///{folder / 'prefect.db'}",
        PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE="prefect.server.concurrency.lease_storage.filesystem",
        PREFECT_SERVER_UI_API_URL="/api",  # right under any name or port, as through an SSH tunnel
        PREFECT_SERVER_UI_STATIC_DIRECTORY=str(folder / "ui"),  # the default is inside the installed package
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        PREFECT_SERVER_LOGS_STREAM_OUT_ENABLED="true",  # these two let `--watch` show the log lines
        PREFECT_SERVER_LOGS_STREAM_PUBLISHING_ENABLED="true",
    )
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = ",".join(filter(None, [exempt, "127.0.0.1"]))


@contextmanager
def _only_up() -> Iterator[int]:
    """The children hold the lock too, so after kill -9 the next `up` waits until they have gone."""
    import fcntl  # not at the top, where Windows would fail before it is told why

    deadline = time.monotonic() + STOP_SECONDS
    with (service_folder() / "up.lock").open("w") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if (other := RunningUp.find()) or time.monotonic() > deadline:
                    where = f" at {other.url.removesuffix('/api')} (process {other.pid})" if other else ""
                    fix = "stop it and give one `up` all the configs, or set STAGETUNE_HOME to another folder"
                    raise InputError(f"`stagetune up` is already running{where}", fix=fix) from None
                time.sleep(POLL_SECONDS)
        yield lock.fileno()


def _bind(host: str, port: int, password: str | None) -> socket.socket:
    """Listens at once: until then another account could take the port, and hand our runner its own runs."""
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise InputError(f"{host!r} is not an IP address", place="--host", fix="give one, such as 0.0.0.0") from None
    if not address.is_loopback and not password:
        raise InputError(
            f"on {host}, anyone who can reach this machine could run code on it, so a password is required",
            place="--host",
            fix="set PREFECT_API_AUTH_STRING=USER:PASSWORD, or keep to loopback and use an SSH tunnel",
        )
    listener = socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((str(address), port))
        listener.listen()
    except OSError as error:
        listener.close()
        cause = f"cannot listen on {host}, port {port}: {error.strerror}"
        raise InputError(cause, fix="choose another with --port, or a free one with --port 0") from None
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/api" if ":" in host else f"http://{host}:{port}/api"
