"""`python -m stagetune.tasks.runtime.comet.sender OUTBOX_FD SETTINGS`: hands a tracker's outbox to Comet.

It exits 0 only if everything was delivered, and otherwise prints why not.
"""

import json
import os
import select
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stagetune.training.config.schema import Comet
from stagetune.training.store.privacy import make_private
from stagetune.training.store.storage import files_below
from stagetune.training.text.splits import FINGERPRINTS_FILE

_POLL_SECONDS = 0.5
_LONGEST_LIFE_AFTER_THE_RUN = 6 * 3600  # only reached if the run was killed, and so is not there to stop this process

# Left to itself, Comet sends source code, the git patch, the command line, the output and details of the machine,
# for which it also asks the cloud's metadata address.
_NOTHING_AUTOMATIC = {
    "log_code": False,
    "log_graph": False,
    "log_git_metadata": False,
    "log_git_patch": False,
    "log_env_details": False,
    "parse_args": False,
    "auto_log_co2": False,
    "auto_output_logging": "",
    "display_summary_level": 0,
}


def _entries(outbox: int) -> Iterator[dict[str, Any]]:
    unfinished, offset, run_is_over = b"", 0, False
    while not run_is_over:
        run_is_over = bool(select.select([sys.stdin], [], [], _POLL_SECONDS)[0])
        if run_is_over:
            signal.alarm(_LONGEST_LIFE_AFTER_THE_RUN)
        while chunk := os.pread(outbox, 1 << 20, offset):
            offset += len(chunk)
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            yield from map(json.loads, lines)


def _start(settings: Comet, key: str, name: str, tags: list[str], parameters: dict[str, Any]) -> Any:
    import comet_ml

    if settings.offline:
        make_private(Path(settings.offline_folder))
    experiment = comet_ml.start(
        project_name=settings.project,
        workspace=settings.workspace,
        experiment_key=key,
        mode="get_or_create",
        online=not settings.offline,
        experiment_config=comet_ml.ExperimentConfig(
            name=name, tags=tags, offline_directory=settings.offline_folder, **_NOTHING_AUTOMATIC
        ),
    )
    if not experiment.alive and not experiment.disabled:
        raise ConnectionError("it refused the experiment, or could not be reached")
    experiment.log_parameters(parameters)
    return experiment


def _log(experiment: Any, entry: dict[str, Any]) -> None:
    experiment.log_metrics(entry["metrics"], step=entry.get("step"))
    if "report" in entry:
        experiment.log_others(entry["others"])
        experiment.add_tags(entry["tags"])
        experiment.log_html(Path(entry["report"]).read_text(encoding="utf-8"), clear=True)
        for name in files_below(Path(entry["model"])) if entry["model"] else ():
            if name != FINGERPRINTS_FILE:  # they would let a reader test what was in the training text
                experiment.log_model("model", str(Path(entry["model"], name)), file_name=name)


def _end(experiment: Any) -> None:
    if experiment:
        delivered = experiment.flush()
        experiment.end()
        if not delivered:
            raise ConnectionError("the connection was lost")


def main() -> None:
    os.environ["COMET_DISABLE_AUTO_LOGGING"] = "1"
    settings, experiment = Comet.model_validate_json(sys.argv[2]), None
    try:
        for entry in _entries(int(sys.argv[1])):
            if "experiment" in entry:
                _end(experiment)
                experiment = _start(settings, **entry["experiment"])
            else:
                _log(experiment, entry)
        _end(experiment)
    except Exception as error:
        print(f"{type(error).__name__}: {' '.join(str(error).split()):.200}", flush=True)
        os._exit(1)  # Comet's exit hooks would wait for the connection


if __name__ == "__main__":
    main()
