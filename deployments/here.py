"""Runs the pipeline in this process, as a Prefect flow run when there is a server to report to."""

import sys
from collections.abc import Sequence
from pathlib import Path

from stagetune.deployments.address import server_urls
from stagetune.training.pipeline.config.overrides import Overrides, parse_overrides
from stagetune.training.pipeline.redaction import redact
from stagetune.training.pipeline.run import Run


def run_here(run: Run, config: str | Path, overrides: Overrides, force: Sequence[str]) -> None:
    """The last three arguments are only what the server shows as the flow run's parameters."""
    for url in server_urls():
        caller_uses_prefect = "prefect" in sys.modules
        from stagetune.deployments.reported import keep_prefect_off_the_terminal, run_reported

        if not caller_uses_prefect:
            keep_prefect_off_the_terminal()
        shown = [redact(f"{key}={value}") for key, value in parse_overrides(overrides).items()]
        parameters = {"config": str(Path(config).expanduser().absolute()), "overrides": shown, "force": list(force)}
        if (problem := run_reported(run, url, parameters)) is None:
            return
        print(redact(f"The Prefect server at {url} {problem}; running without it."), file=sys.stderr)
    # Prefect would start a temporary server that no one can look at: ten seconds, and an orphan after kill -9.
    run.execute_all()
