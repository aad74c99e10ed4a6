"""Runs a stage as a torchrun job and watches over it. However the call ends, no process of the job outlives it."""

import json
import os
import tempfile
import time
from contextlib import nullcontext, suppress
from pathlib import Path

from stagetune.tasks.runtime.launch import slurm
from stagetune.tasks.runtime.launch.diagnosis import OUTPUT_FILE, diagnose, noting_oom_kills, reserve_room_for_failure
from stagetune.tasks.runtime.launch.job_process import Srun, WarmTorchrun, warm_torchrun
from stagetune.training.base.errors import StagetuneError, StoppedError, TransientError
from stagetune.training.base.hashing import file_stamps
from stagetune.training.config.schema import Runtime
from stagetune.training.config.values import seconds
from stagetune.training.pipeline.launch import ALIVE_FILE, EVENTS_FILE, SPEC_FILE, Emit, JobSpec

_POLL_SECONDS = 0.1
_START_SECONDS = 300  # the least time that a job gets for importing and building, however short the stall timeout


def launch(spec: JobSpec, emit: Emit) -> None:
    spec.jobs.mkdir(parents=True, exist_ok=True)
    # Readable by its owner alone: the config may hold a URL with a password.
    with tempfile.TemporaryDirectory(prefix=f"{spec.key}-", dir=spec.jobs, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / SPEC_FILE).write_text(spec.model_dump_json(), encoding="utf-8")
        for file in (EVENTS_FILE, OUTPUT_FILE):  # torchrun may die before it has opened them
            (folder / file).touch()
        reserve_room_for_failure(folder)
        with warm_torchrun() as warm:
            _RunningJob(folder, spec, emit, warm).watch()


def whole_lines(file: Path, start: int) -> list[bytes]:
    """Of a file that is being written. Reading line by line could return the two halves of one as two lines."""
    with file.open("rb") as stream:
        stream.seek(start)
        text = stream.read()
    return text[: text.rfind(b"\n") + 1].splitlines(keepends=True)


class _RunningJob:
    def __init__(self, folder: Path, spec: JobSpec, emit: Emit, warm: WarmTorchrun) -> None:
        self._folder = folder
        self._emit = emit
        self._runtime = runtime = Runtime.model_validate(spec.config["runtime"])
        self._on_slurm = slurm.is_wanted(runtime)
        self._read_bytes = 0
        self._process = (
            Srun(slurm.command(folder, runtime, spec.stage), os.environ, folder)
            if self._on_slurm
            else warm.start(folder, runtime)
        )

    def watch(self) -> None:
        try:
            with nullcontext() if self._on_slurm else noting_oom_kills(self._folder):  # Slurm's nodes note their own
                status = self._follow()
        except BaseException:
            self._stop()
            raise
        if status:
            raise self._failure(status)

    def _failure(self, status: int) -> StagetuneError:
        error = diagnose(self._folder, status)
        if not (self._on_slurm and isinstance(error, StoppedError)) or slurm.interrupted(self._folder):
            return error
        cause = "Slurm's job was cancelled or failed, with no time limit, pre-emption or node failure"
        final = StagetuneError(f"{cause}, so it is not submitted again: {error.cause}", fix=error.fix)
        final.__notes__ = error.__notes__
        return final

    def _follow(self) -> int:
        limit = seconds(self._runtime.stall_timeout)
        last_sign, last_seen = None, time.monotonic()
        while (status := self._process.wait(_POLL_SECONDS)) is None:
            self._pass_on_events()
            sign = file_stamps([self._folder / ALIVE_FILE])
            if sign != last_sign or (self._on_slurm and not sign):  # waiting in Slurm's queue is no hang
                last_sign, last_seen = sign, time.monotonic()
            if time.monotonic() - last_seen > (limit if self._read_bytes else max(limit, _START_SECONDS)):
                self._process.kill()
                raise TransientError(
                    f"the job hung: no rank made progress for {self._runtime.stall_timeout}",
                    fix="if one step really takes that long, raise runtime.stall_timeout",
                )
        self._pass_on_events()
        return status

    def _pass_on_events(self) -> None:
        for line in whole_lines(self._folder / EVENTS_FILE, self._read_bytes):
            self._read_bytes += len(line)
            self._emit(json.loads(line))

    def _stop(self) -> None:
        """Kills what is left after the grace period or a second Ctrl-C."""
        try:
            self._process.stop()
            with suppress(Exception):  # the last steps, for whoever tracks them
                self._pass_on_events()
        finally:
            self._process.kill()
