"""Runs a stage as a torchrun job and watches over it. However the call ends, no process of the job outlives it."""

import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from stagetune.tasks.runtime import slurm, torchrun
from stagetune.tasks.runtime.diagnosis import OUTPUT_FILE, diagnose, oom_kills, reserve_room_for_failure
from stagetune.training.engine.lifeline import signal_on_parent_death
from stagetune.training.pipeline.config.schema import Runtime
from stagetune.training.pipeline.config.values import seconds
from stagetune.training.pipeline.errors import TransientError
from stagetune.training.pipeline.launch import ALIVE_FILE, EVENTS_FILE, SPEC_FILE, Emit, JobSpec

_POLL_SECONDS = 0.1
_START_SECONDS = 300  # the least time that a job gets for importing and building, however short the stall timeout


def launch(spec: JobSpec, emit: Emit) -> None:
    spec.jobs.mkdir(parents=True, exist_ok=True)
    # Readable by its owner alone: the config may hold a URL with a password.
    with tempfile.TemporaryDirectory(prefix=f"{spec.key}-", dir=spec.jobs, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / SPEC_FILE).write_text(spec.model_dump_json(), encoding="utf-8")
        (folder / EVENTS_FILE).touch()
        reserve_room_for_failure(folder)
        _RunningJob(folder, spec, emit).watch()


def whole_lines(file: Path, start: int) -> list[bytes]:
    """Of a file that is being written. Reading line by line could return the two halves of one as two lines."""
    with file.open("rb") as stream:
        stream.seek(start)
        text = stream.read()
    return text[: text.rfind(b"\n") + 1].splitlines(keepends=True)


class _RunningJob:
    def __init__(self, folder: Path, spec: JobSpec, emit: Emit) -> None:
        self._folder = folder
        self._emit = emit
        self._runtime = runtime = Runtime.model_validate(spec.config["runtime"])
        self._on_slurm = slurm.is_wanted(runtime)
        self._stop_signal = signal.SIGUSR1 if self._on_slurm else signal.SIGTERM
        self._read_bytes = 0
        self._oom_kills = oom_kills()
        command = (
            slurm.command(folder, runtime, spec.stage) if self._on_slurm else torchrun.local_command(folder, runtime)
        )
        with (folder / OUTPUT_FILE).open("wb") as output:
            self._process = subprocess.Popen(
                command,
                env=os.environ if self._on_slurm else torchrun.environment(runtime),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C comes to this process, which passes it on once
                preexec_fn=signal_on_parent_death(self._stop_signal),
            )

    def watch(self) -> None:
        try:
            self._follow()
        except BaseException:
            self._stop()
            raise
        if self._process.returncode:
            raise diagnose(self._folder, self._process.returncode, oom_kills() > self._oom_kills)

    def _follow(self) -> None:
        limit = seconds(self._runtime.stall_timeout)
        last_sign, last_seen = 0, time.monotonic()
        while self._process.poll() is None:
            time.sleep(_POLL_SECONDS)
            self._pass_on_events()
            sign = self._sign_of_life()
            if sign != last_sign or (self._on_slurm and not sign):  # waiting in Slurm's queue is no hang
                last_sign, last_seen = sign, time.monotonic()
            if time.monotonic() - last_seen > (limit if self._read_bytes else max(limit, _START_SECONDS)):
                self._kill()
                raise TransientError(
                    f"the job hung: no rank made progress for {self._runtime.stall_timeout}",
                    fix="if one step really takes that long, raise runtime.stall_timeout",
                )
        self._pass_on_events()

    def _sign_of_life(self) -> int:
        try:
            return (self._folder / ALIVE_FILE).stat().st_mtime_ns
        except FileNotFoundError:
            return 0

    def _pass_on_events(self) -> None:
        for line in whole_lines(self._folder / EVENTS_FILE, self._read_bytes):
            self._read_bytes += len(line)
            self._emit(json.loads(line))

    def _stop(self) -> None:
        """Asks for a checkpoint, and kills what is left after the grace period or a second Ctrl-C."""
        try:
            if self._process.poll() is None:
                self._process.send_signal(self._stop_signal)
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(torchrun.SHUTDOWN_SECONDS + 3)
                with suppress(Exception):  # the last steps, for whoever tracks them
                    self._pass_on_events()
        finally:
            self._kill()

    def _kill(self) -> None:
        if self._process.poll() is not None:
            return
        if self._on_slurm:  # srun answers SIGTERM by killing every task and giving the nodes back
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
                return
        for worker in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        self._process.kill()
        self._process.wait()
