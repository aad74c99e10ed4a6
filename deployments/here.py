"""Runs the pipeline in this process, as a Prefect flow run when there is a server to report to."""

import os
from collections.abc import Sequence
from pathlib import Path

from stagetune.training.pipeline.config.overrides import Overrides, parse_overrides
from stagetune.training.pipeline.redaction import redact
from stagetune.training.pipeline.run import Run


def run_here(run: Run, config: str | Path, overrides: Overrides, force: Sequence[str]) -> None:
    """The last three arguments are only what the server shows as the flow run's parameters."""
    if not os.environ.get("PREFECT_API_URL"):
        # Prefect would start a temporary server that no one can look at: ten seconds, and an orphan after kill -9.
        run.execute_all()
        return

    from stagetune.flows.sequential_finetune import PREPARED, sequential_finetune

    shown = [redact(f"{key}={value}") for key, value in parse_overrides(overrides).items()]
    token = PREPARED.set(run)
    try:
        sequential_finetune(str(Path(config).absolute()), shown, list(force))
    finally:
        PREPARED.reset(token)
