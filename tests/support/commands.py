"""The command line, as real processes."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

REAL = (sys.executable, "-m", "stagetune")
WITH_TOY = (sys.executable, "-m", "tests.support.faults")


def start(*arguments, program=WITH_TOY, env=None, cwd=None):
    return subprocess.Popen(
        [*program, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(process, status=0):
    """`status` None accepts any."""
    stdout, stderr = process.communicate(timeout=800)
    assert status in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def command(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)


def imported_by(*arguments):
    output = command(*arguments, program=(sys.executable, "-X", "importtime", "-m", "stagetune")).stderr
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "typer" in imported
    return imported


def command_json(*arguments, **options):
    return json.loads(command(*arguments, "--json", **options).stdout)


def stages_of(document):
    return {stage["name"]: stage for stage in document["stages"]}


def job_processes(folder):
    """The launchers and workers of every job whose files are below this folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(word.startswith(str(folder)) and "jobs" in Path(word).parts for word in process.cmdline()):
                found.append(process)
    return found


def listening(processes):
    """The addresses that they listen on."""
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            found |= {it.laddr.ip for it in process.net_connections() if it.status == psutil.CONN_LISTEN}
    return found


def wait_until(condition, seconds=120, every=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(every)
    return value
