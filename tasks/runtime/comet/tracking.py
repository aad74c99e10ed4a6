"""Reports a run to Comet, one experiment for each training stage.

The run only appends to an outbox file. Comet's library runs in a process of its own that follows the outbox, because
during an outage it blocks, at exit too, for up to hours, and only a process can be stopped. Whatever did not get
through is then replayed from the outbox into an offline archive.
"""

import configparser
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from stagetune.tasks.runtime.journal import Journal, Observer
from stagetune.training.base.errors import InputError
from stagetune.training.base.filesystems import is_url
from stagetune.training.base.hashing import digest_json
from stagetune.training.base.redaction import redact_all
from stagetune.training.config.schema import Comet, Config
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.outcome import INTERRUPTED, RunResult
from stagetune.training.pipeline.protection import protect_data
from stagetune.training.pipeline.stage import VALIDATE
from stagetune.training.store.checkpoints import work_folder

_PATIENCE_SECONDS = 30
_PATIENCE_WHEN_STOPPED = 5
_SLOWEST_UPLOAD = 1e6  # bytes a second

# Comet throttles an experiment above 12,000 values a minute. Steps and validations get at most 4,600 each.
_VALUES_A_SECOND = 60
_VALUES_AT_ONCE = 1000


def check_comet(config: Config) -> None:
    if not (comet := config.tracking.comet):
        return
    if is_url(comet.offline_folder):
        raise InputError("this is a URL", place="tracking.comet.offline_folder", fix="name a folder on this machine")
    protect_data([Path(comet.offline_folder, "experiment.zip")], config.model_dump(mode="json").get("data"))
    if not (comet.offline or os.environ.get("COMET_API_KEY", "").strip() or _has_logged_in()):
        fix = "set COMET_API_KEY, or set tracking.comet.offline=true to write archives that you upload later"
        raise InputError("Comet needs an API key, and there is none", place="tracking.comet", fix=fix)


def track(run: Journal) -> None:
    """Has Comet follow the run, if its config asks for that."""
    check_comet(run.plan.config)
    if comet := run.plan.config.tracking.comet:
        run.observers.insert(0, CometTracker(run, comet))  # first, so the others see its warnings


def _has_logged_in() -> bool:
    """Whether `comet login` has saved a key."""
    saved = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error, UnicodeError):
        saved.read([Path.home() / ".comet.config", ".comet.config", os.environ.get("COMET_CONFIG", "")])
    return bool(saved.get("comet", "api_key", fallback=""))


class _Allowance:
    def __init__(self) -> None:
        self._left, self._as_of = float(_VALUES_AT_ONCE), time.monotonic()

    def grants(self, values: int) -> bool:
        now = time.monotonic()
        self._left, self._as_of = min(self._left + (now - self._as_of) * _VALUES_A_SECOND, _VALUES_AT_ONCE), now
        if granted := self._left > 0:
            self._left -= values
        return granted


class CometTracker(Observer):
    def __init__(self, run: Journal, settings: Comet) -> None:
        self._run = run
        self._settings = settings
        self._work: dict[str, str] = {}
        self._open_work: str | None = None
        self._outbox: _Outbox | None = None
        self._is_broken = False
        self._allowances = {"step": _Allowance(), "validation": _Allowance()}

    def stage_started(self, stage: str, work: str, reason: str) -> None:
        self._work[stage] = work

    def event(self, stage: str, event: Event) -> None:
        if not (allowance := self._allowances.get(event["kind"])):
            return
        if self._settings.offline or allowance.grants(len(event["metrics"])) or event["step"] == event.get("total"):
            prefix = "train" if event["kind"] == "step" else "validation"
            metrics = {f"{prefix}/{name}": value for name, value in event["metrics"].items()}
            self._write(stage, self._work[stage], {"metrics": metrics, "step": event["step"]})

    def run_finished(self, result: RunResult) -> None:
        patience: float = _PATIENCE_WHEN_STOPPED if result.error == INTERRUPTED else _PATIENCE_SECONDS
        if result.report and result.model and self._run.has_news:
            self._write_result(result)
            if self._settings.log_model:
                patience += sum(file.stat().st_size for file in Path(result.model).rglob("*")) / _SLOWEST_UPLOAD
        if self._outbox:
            with self._outbox.file:
                self._deliver(self._outbox, patience)

    def _write_result(self, result: RunResult) -> None:
        """Scores come after training, perhaps in a later run. They join the experiment that trained the model."""
        done = self._run.done
        stage = next((name for name in reversed(done) if name.startswith("finetune-")), VALIDATE)
        entry = {
            "metrics": dict(_flatten(result.metrics, "/")),
            "others": dict(_flatten({"version": result.version, "versus": result.versus}, ".")),
            "tags": ["promoted"] * result.promoted,
        }
        files = {"report": result.report, "model": result.model if self._settings.log_model else None}
        self._write(stage, work_folder(done[stage].key, done[stage].generation), redact_all(entry) | files)

    def _write(self, stage: str, work: str, entry: dict[str, Any]) -> None:
        if self._is_broken:
            return
        try:
            self._outbox = self._outbox or _Outbox(self._settings)
            if work != self._open_work:
                self._open_work = work
                self._outbox.append({"experiment": self._experiment(stage, work)})
            self._outbox.append(entry)
        except OSError as error:
            self._is_broken = True
            self._run.warn(f"Logging to Comet stopped: {error}. The metrics are in the store.")

    def _experiment(self, stage: str, work: str) -> dict[str, Any]:
        config, comet = self._run.plan.config, self._settings
        parameters = config.model_dump(mode="json", exclude={"runtime", "tracking"}, exclude_none=True)
        return {
            "key": digest_json([comet.workspace, comet.project, config.runtime.store, config.name, work])[:32],
            "name": f"{config.name} {stage}",
            "tags": redact_all([config.name, config.recipe, stage, *comet.tags]),
            "parameters": redact_all(dict(_flatten(parameters, "."))),
        }

    def _deliver(self, outbox: "_Outbox", patience: float) -> None:
        folder = self._settings.offline_folder
        if self._settings.offline:
            problem = _wait(outbox.sender, None)
        elif (outage := _wait(outbox.sender, patience)) is None:
            return
        elif (problem := _wait(outbox.send(offline=True), None)) is None:
            upload = f"comet upload {shlex.quote(folder)}/*.zip"
            self._run.warn(f"Comet did not get everything ({outage}). Send it later with: {upload}")
        if problem:
            self._run.warn(f"No Comet archive could be written to {folder} ({problem}). The metrics are in the store.")


class _Outbox:
    def __init__(self, settings: Comet) -> None:
        self._settings = settings
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.sender = self.send(settings.offline)

    def append(self, entry: dict[str, Any]) -> None:
        self.file.write(json.dumps(entry).encode() + b"\n")

    def send(self, offline: bool) -> subprocess.Popen[str]:
        """The sender follows the outbox until its stdin closes, which also happens if this process is killed."""
        settings = self._settings.model_copy(update={"offline": offline}).model_dump_json()
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "stagetune.tasks.runtime.comet.sender", str(self.file.fileno()), settings],
            pass_fds=[self.file.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # it finishes its archive after Ctrl-C
        )


def _wait(sender: subprocess.Popen[str], seconds: float | None) -> str | None:
    """What went wrong, if anything did."""
    try:
        said = sender.communicate(timeout=seconds)[0].strip()
    except subprocess.TimeoutExpired:
        sender.kill()
        sender.communicate()
        return f"it was not done {seconds:.0f} s after the run"
    return (said.rpartition("\n")[2] or f"exit status {sender.returncode}") if sender.returncode else None


def _flatten(values: Mapping[str, Any], separator: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, separator, f"{prefix}{name}{separator}")
        else:
            yield prefix + name, value
