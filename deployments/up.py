"""`stagetune up`: starts a server and a runner, and stops them in the right order.

Each has a session of its own. Ctrl-C comes only here, so a run is told once, saves its checkpoint, and is reported as
Cancelled to a server that is still there.
"""

import ipaddress
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from stagetune.deployments.address import RunningUp, service_folder
from stagetune.deployments.specs import DEFAULT, DeploymentSpec, read_specs
from stagetune.tasks.runtime.preparation import demo_config
from stagetune.training.engine.lifeline import signal_on_parent_death
from stagetune.training.pipeline.errors import InputError, StagetuneError

_PASSWORD_SETTINGS = ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING")
_OF_ANOTHER_SERVER = ("_PROFILE", "_API_KEY", "_AUTH_STRING", "_URL", "_BASE_PATH", "_SERVE_BASE")
_STOP_SECONDS = 45  # Prefect gives a cancelled run 30
_POLL_SECONDS = 0.2


def serve(configs: Sequence[str], host: str, port: int) -> None:
    password = _password()
    service_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    _set_prefect_apart(password)
    specs = read_specs(configs, runs_here=True)
    specs.insert(0, DeploymentSpec(name=DEFAULT, config=specs[0].config if specs else str(demo_config())))

    with ExitStack() as stack:
        lock = stack.enter_context(_only_up())
        listener = stack.enter_context(_bind(host, port, password))
        os.environ["PREFECT_API_URL"] = url = _url(listener)
        RunningUp(url=url, pid=os.getpid()).announce()
        stack.callback(RunningUp.withdraw)
        print("Starting the Prefect server...", flush=True)

        signals = stack.enter_context(_counting_stop_signals())
        server = _Child("server", [str(listener.fileno())], [lock, listener.fileno()], signal.SIGTERM)
        stack.callback(server.stop, at_once=lambda: len(signals) > 1)
        runner = _Child("runner", [one.model_dump_json() for one in specs], [lock], signal.SIGUSR1)
        stack.callback(runner.stop, at_once=lambda: len(signals) > 1 or not server.is_alive)
        while not signals:
            server.check()
            runner.check()
            time.sleep(_POLL_SECONDS)
        with suppress(OSError):  # the terminal may have gone
            print("Stopping. A run in progress saves a checkpoint first.", flush=True)


class _Child:
    def __init__(self, name: str, arguments: list[str], descriptors: list[int], when_orphaned: int) -> None:
        self._name = name
        self._log = service_folder() / f"{name}.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"stagetune.deployments.{name}", *arguments],
                stdin=subprocess.DEVNULL,
                stderr=log,
                pass_fds=descriptors,
                start_new_session=True,
                preexec_fn=signal_on_parent_death(when_orphaned),
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def check(self) -> None:
        if not self.is_alive:
            fix = f"see {self._log}, and run `stagetune up` again"
            raise StagetuneError(
                f"the Prefect {self._name} stopped, with exit status {self._process.returncode}", fix=fix
            )

    def stop(self, at_once: Callable[[], bool]) -> None:
        """Even when a run's process is killed, its workers notice and save a checkpoint."""
        self._process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        while self.is_alive and time.monotonic() < deadline and not at_once():
            time.sleep(_POLL_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def _password() -> str | None:
    for name in _PASSWORD_SETTINGS:
        if password := os.environ.get(name):
            if not (password.partition(":")[2] and password.isascii()):
                raise InputError("this is not USER:PASSWORD in ASCII", place=name, fix="set it like admin:PASSWORD")
            return password
    return None


def _set_prefect_apart(password: str | None) -> None:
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
        PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="WARNING",  # the log files must not grow by the second
        PYTHONSAFEPATH="1",  # a user's own tokenize.py in the working folder must not shadow a library
    )
    os.environ.update(dict.fromkeys(_PASSWORD_SETTINGS, password) if password else {})
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = ",".join(filter(None, [exempt, "127.0.0.1"]))


@contextmanager
def _only_up() -> Iterator[int]:
    """The children hold the lock too, so after kill -9 the next `up` waits until they have gone."""
    import fcntl  # not at the top, where Windows would fail before it is told why

    deadline = time.monotonic() + _STOP_SECONDS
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
                time.sleep(_POLL_SECONDS)
        yield lock.fileno()


def _bind(host: str, port: int, password: str | None) -> socket.socket:
    """The server starts listening on it when it is ready."""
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
    except OSError as error:
        listener.close()
        cause = f"cannot listen on {host}, port {port}: {error.strerror}"
        raise InputError(cause, fix="choose another with --port, or a free one with --port 0") from None
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/api" if ":" in host else f"http://{host}:{port}/api"


@contextmanager
def _counting_stop_signals() -> Iterator[list[int]]:
    received: list[int] = []
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (not under_nohup)
    previous = {number: signal.signal(number, lambda caught, _: received.append(caught)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
