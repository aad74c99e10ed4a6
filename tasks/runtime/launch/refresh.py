"""Runs `data.refresh`, the user's own command that brings the data up to date."""

import os
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from stagetune.training.base.errors import InputError, StagetuneError
from stagetune.training.base.hashing import digest_json
from stagetune.training.base.redaction import redact
from stagetune.training.config.overrides import Overrides, parse_overrides
from stagetune.training.config.schema import DataSection
from stagetune.training.config.values import seconds
from stagetune.training.engine.lifeline import signal_on_parent_death
from stagetune.training.pipeline.loading import load_config
from stagetune.training.recipes import RECIPES
from stagetune.training.store.store import Store

_KEY = "data.refresh"
_OURS_ALONE = ("PYTHONSAFEPATH", "PREFECT__")  # with the first, a script could not import the module beside it
_LOGGED_LINES, _LAST_LINES, _LONGEST_LINE = 200, 5, 500
_POLL_SECONDS, _GRACE_SECONDS = 0.05, 10


def refresh_data(file: str | Path, overrides: Overrides, say: Callable[[str], None], *, is_deployed: bool) -> None:
    """Runs only a command that is written in the deployed file. Its arguments may be secrets, and are never shown."""
    if parse_overrides(overrides).get(_KEY):
        fix = f"write it in the config file; as an override, only {_KEY}=null is taken, which skips it"
        raise InputError("a run's parameters cannot name a command", place=f"override {_KEY}", fix=fix)
    config = load_config(RECIPES, file, overrides)[1]
    if not isinstance(data := getattr(config, "data", None), DataSection) or not data.refresh:
        return
    if not is_deployed:
        say(f"{_KEY}: not run, since this is not the deployment's own config")
        return
    (store := Store(config.runtime)).create()
    with store.leases.hold(f"refresh-{digest_json(config.name)[:12]}"):  # a tick and a run may be due together
        say(f"{_KEY}: running {data.refresh[0]}")
        _run(data.refresh, Path(file).expanduser().absolute().parent, config.runtime.stall_timeout, say)


def _run(command: Sequence[str], folder: Path, patience: str, say: Callable[[str], None]) -> None:
    last: deque[str] = deque(maxlen=_LAST_LINES)
    # A file, since a process that the command leaves behind would hold a pipe open.
    with NamedTemporaryFile() as output, Path(output.name).open("rb") as reader:
        process = _start(command, folder, output)
        try:
            for count, line in enumerate(_lines(process, reader, seconds(patience))):
                last.append(line)
                if count <= _LOGGED_LINES:
                    say(f"{_KEY}: {line if count < _LOGGED_LINES else '(the rest is not shown)'}")
        finally:
            if (status := process.poll()) is None:
                _stop(process)
    if status is None:
        cause, fix = (
            f"printed nothing for {patience}, and was stopped",
            "if it needs longer, raise runtime.stall_timeout",
        )
    elif status:
        cause = f"ended with exit status {status}" if status > 0 else f"was ended by signal {-status}"
        fix = f"try the command in {folder}; the override {_KEY}=null goes on with the data as it is"
    else:
        return
    raise StagetuneError("\n  ".join([f"{command[0]} {cause}", *last]), place=_KEY, fix=fix)


def _start(command: Sequence[str], folder: Path, output: IO[bytes]) -> "subprocess.Popen[bytes]":
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OURS_ALONE)}
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            env={"PYTHONUNBUFFERED": "1"} | inherited,  # or a script that prints would seem silent
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=signal_on_parent_death(signal.SIGTERM),
        )
    except OSError as error:
        fix = f"name a program on PATH, or by its path from {folder}, and give each argument an item of the list"
        raise InputError(f"{command[0]} cannot be run: {error.strerror}", place=_KEY, fix=fix) from None


def _lines(process: "subprocess.Popen[bytes]", output: IO[bytes], patience: float) -> Iterator[str]:
    """Until it ends, or has been silent for too long. Of a progress bar, only the last state."""
    heard, rest, is_over = time.monotonic(), b"", False
    while not is_over:
        time.sleep(_POLL_SECONDS)
        has_ended = process.poll() is not None
        if new := output.read():
            heard = time.monotonic()
        is_over = has_ended or time.monotonic() - heard > patience
        *whole, rest = (rest + new + b"\n" * is_over).split(b"\n")
        for line in filter(bytes.strip, whole):
            yield redact(line.rstrip().rpartition(b"\r")[2].decode(errors="replace"))[:_LONGEST_LINE]


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """With its children, and after a chance to finish the file that it is writing."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(_GRACE_SECONDS)
