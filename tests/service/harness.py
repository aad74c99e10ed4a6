"""A real `stagetune up`, and what a user would do to it from another terminal."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import yaml

from stagetune.deployments.up import _bind
from tests.forecasting.case import CASE
from tests.support.commands import REAL, command, job_processes, start, wait_until

PREFECT = (sys.executable, "-m", "prefect")
FINAL = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")
MARKUP = (
    "# ![x](http://127.0.0.1:1/x.png) <img src=x> *a* _b_ `c` [d](e) &amp; \\ | ~~f~~ www.example.com a@example.com"
)

eventually = partial(wait_until, seconds=400, every=0.5)  # each look costs the server something


def write_config(folder, file="bars.yaml", **sections):
    """The smallest Kronos config, without probe or head. Configs in one folder share their data and their store."""
    if not (folder / "bars.yaml").exists():
        CASE.write(folder, head={"steps": 0})
    settings = yaml.safe_load((folder / "bars.yaml").read_text())
    settings["runtime"]["micro_batch"] = 8
    (folder / file).write_text(yaml.safe_dump(settings | sections))
    return folder / file


class Up:
    def __init__(self, folder, env, proxy):
        self.folder = folder
        self.env = {"STAGETUNE_HOME": str(folder / "home"), **env}
        self._proxy = {"https_proxy": proxy}  # whatever the server asks of the internet ends there
        self.process = None
        self._port = 0

    def start(self, *configs, password=None):
        self._login = {"PREFECT_API_AUTH_STRING": password} if password else {}
        with (self.folder / "up.txt").open("w") as output:
            self.process = subprocess.Popen(
                [*REAL, "up", *map(str, configs), f"--port={self._port}"],
                env=os.environ | self.env | self._login | self._proxy,
                cwd=self.folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        eventually(lambda: "Ctrl-C" in self.output or self.process.poll() is not None)
        assert self.process.poll() is None, self.output
        self.url = re.search(r"export PREFECT_API_URL=(\S+)", self.output)[1]
        self._port = httpx.URL(self.url).port
        auth = tuple(password.split(":")) if password else None
        self._http = httpx.Client(base_url=self.url, auth=auth, timeout=120, trust_env=False)

    def stop(self):
        """As Ctrl-C does it: to the whole process group."""
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
            self.process.wait(120)

    def leave_its_port(self):
        """Checks that the next `up` could have it at once, and has that one choose another."""
        _bind("127.0.0.1", self._port, None).close()
        self._port = 0

    @property
    def output(self):
        return (self.folder / "up.txt").read_text()

    @property
    def terminal(self):
        """The environment of a second terminal: only what `up` said to set."""
        return {"PREFECT_API_URL": self.url, **self._login}

    def prefect(self, *arguments, env=None, **options):
        return command(*arguments, program=PREFECT, env=self.terminal | (env or {}), **options)

    def stagetune(self, *arguments, env=None):
        """Started, not finished. It is not told the address."""
        return start(*arguments, program=REAL, env=self.env | self._login | (env or {}), cwd=self.folder)

    def call(self, method, path, body=None):
        response = self._http.request(method, path, json=body).raise_for_status()
        return response.json() if response.content else None

    def deployment(self, name):
        return self.call("GET", f"/deployments/name/sequential-finetune/{name}")

    def submit(self, name="default", run_name=None, **parameters):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.call("POST", path, {"parameters": parameters} | ({"name": run_name} if run_name else {}))

    def runs(self, **conditions):
        return self.call("POST", "/flow_runs/filter", {"flow_runs": conditions, "sort": "EXPECTED_START_TIME_ASC"})

    def ended(self, run):
        return eventually(lambda: self.runs(id={"any_": [run["id"]]}, state={"type": {"any_": FINAL}}))[0]

    def cancel(self, run):
        self.call("POST", f"/flow_runs/{run['id']}/set_state", {"state": {"type": "CANCELLING"}})

    def suspend(self, run):
        state = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}
        self.call("POST", f"/flow_runs/{run['id']}/set_state", {"state": state})

    def verdicts(self, name):
        """Newest first."""
        wanted = {"artifacts": {"key": {"any_": [f"{name}-verdict"]}}, "sort": "CREATED_DESC"}
        return self.call("POST", "/artifacts/filter", wanted)

    def stages(self, run, last="prune-checkpoints"):
        """By name. The server records them a little after the fact."""

        def recorded():
            tasks = self.call("POST", "/task_runs/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})
            found = {task["name"]: task for task in tasks}
            return last in found and all(task["state_type"] in FINAL for task in tasks) and found

        return eventually(recorded)

    def log(self, run, containing=""):
        def lines():
            body = {"logs": {"flow_run_id": {"any_": [run["id"]]}}}
            text = "\n".join(line["message"] for line in self.call("POST", "/logs/filter", body))
            return containing in text and [text]

        return eventually(lines)[0]

    def errors(self, run):
        """The lines of its log that have the level ERROR."""
        body = {"logs": {"flow_run_id": {"any_": [run["id"]]}, "level": {"ge_": 40}}}
        return [line["message"] for line in self.call("POST", "/logs/filter", body)]

    def events(self, name, run=None):
        resource = {"resource": {"id": [f"prefect.flow-run.{run['id']}"]}} if run else {}
        return self.call("POST", "/events/filter", {"filter": {"event": {"name": [name]}, **resource}})["events"]

    def artifacts(self, run):
        found = self.call("POST", "/artifacts/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})
        return {artifact["key"]: artifact for artifact in found}


QUICK_RENEWALS = """
import pathlib, sys
if "prefect.engine" in sys.orig_argv:
    from prefect.concurrency import _leases
    _leases._RENEWAL_FRACTION, _leases._RENEWAL_MAX_ATTEMPTS = 0.003, 1
    handle = _leases._handle_lease_renewal_failure
    _leases._handle_lease_renewal_failure = lambda *given: (handle(*given), pathlib.Path("lease-lost").touch())
if "stagetune.deployments.runner" in sys.orig_argv:
    from prefect.runner import Runner
    build = Runner.__init__
    Runner.__init__ = lambda *given, **named: build(*given, **named | {"query_seconds": 1})
"""


@contextmanager
def served(up, config):
    """`deploy --serve`, which polls every second, as its runs renew their leases. Yields the file with its output."""
    site, said = up.folder / "site", up.folder / "served.txt"
    site.mkdir()
    (site / "sitecustomize.py").write_text(QUICK_RENEWALS)
    env = os.environ | up.env | up.terminal | {"PYTHONPATH": f"{site}:{os.environ['PYTHONPATH']}"}
    with said.open("w") as output:
        process = subprocess.Popen([*REAL, "deploy", config, "--serve"], env=env, cwd=up.folder, stdout=output)
    try:
        eventually(lambda: "Ctrl-C" in said.read_text() or process.poll() is not None)
        yield said
    finally:
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0


def goes_on_without_its_lease(folder):
    """Whether the run that `served` started takes many more steps, once Prefect has given its lease up."""

    def steps():
        with suppress(FileNotFoundError):
            return sum(file.read_text().count('"step", ') for file in folder.glob(".stagetune/**/jobs/*/events.jsonl"))

    eventually((folder / "lease-lost").exists)
    wanted = (steps() or 0) + 200
    eventually(lambda: not job_processes(folder) or (steps() or 0) > wanted)
    return bool(job_processes(folder))


@contextmanager
def web_server(answer):
    """On loopback. `answer(path, body)` gives the JSON to send back."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            content = json.dumps(answer(self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)))).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_PUT = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
