"""Runs a job on Slurm's nodes: srun starts this module once on each, and it becomes that node's torchrun."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from stagetune.tasks.runtime.launch import torchrun
from stagetune.tasks.runtime.launch.diagnosis import OUTPUT_FILE, noting_oom_kills
from stagetune.training.base.errors import InputError
from stagetune.training.config.schema import Runtime
from stagetune.training.pipeline.launch import SPEC_FILE

_JOB_FILE = "slurm-job"
_ANSWER_SECONDS = 60
_INTERRUPTED = re.compile(
    r"DUE TO (TIME LIMIT|PREEMPTION|NODE FAILURE)"  # from the nodes
    r"|srun: .*(Node failure on|boot of the nodes)"
)


def is_wanted(runtime: Runtime) -> bool:
    return runtime.nodes > 1 or runtime.slurm is not None


def command(folder: Path, runtime: Runtime, stage: str) -> list[str]:
    if not shutil.which("srun"):
        fix = "run on a machine that can submit to Slurm, or remove runtime.nodes and runtime.slurm"
        raise InputError("several nodes need Slurm, and srun is not installed", place="runtime.nodes", fix=fix)
    options = {"job-name": f"stagetune-{stage}", **(runtime.slurm or {})}
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value]
    layout = [f"--nodes={runtime.nodes}", f"--ntasks={runtime.nodes}", "--ntasks-per-node=1", "--kill-on-bad-exit=1"]
    return ["srun", *flags, *layout, sys.executable, "-u", "-P", "-m", __name__, str(folder)]


def interrupted(folder: Path) -> bool:
    """Whether Slurm ended the job for a time limit, a pre-emption or a failed node. Any other signal may be a scancel,
    which can send them all."""
    output = (folder / OUTPUT_FILE).read_text(encoding="utf-8", errors="replace")
    return bool(_INTERRUPTED.search(output)) or _was_given_notice(folder)


def _was_given_notice(folder: Path) -> bool:
    """A pre-emption with a grace time starts with the very signal and words of a scancel, so Slurm has to be asked."""
    with suppress(OSError, subprocess.SubprocessError):
        if folder / _JOB_FILE in folder.iterdir():  # listing the folder makes NFS look again
            question = ["scontrol", "show", "job", (folder / _JOB_FILE).read_text()]
            answer = subprocess.run(question, capture_output=True, text=True, check=True, timeout=_ANSWER_SECONDS)
            return bool(re.search(r"\bPreemptTime=(?!None)", answer.stdout))
    return False


def main() -> None:
    folder, node = Path(sys.argv[1]), int(os.environ["SLURM_NODEID"])
    if not folder.is_dir():
        sys.exit(f"node {node} cannot see {folder}: the store, or runtime.cache, must be on a shared file system")
    runtime = Runtime.model_validate(json.loads((folder / SPEC_FILE).read_bytes())["config"]["runtime"])
    os.environ.update(torchrun.environment(runtime))  # in time, since neither torch nor NumPy has been imported
    if node == 0 and (job := os.environ.get("SLURM_JOB_ID")):
        (folder / _JOB_FILE).write_text(job)
    with noting_oom_kills(folder):
        torchrun.run_job(folder, node)


if __name__ == "__main__":
    main()
