"""A server that someone else runs, with Prefect's own defaults."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from stagetune.deployments.connection import problem_with
from tests.service.harness import PREFECT, Up, eventually, goes_on_without_its_lease, served, write_config
from tests.service.test_service import ENDLESS, training
from tests.support.commands import REAL, command, job_processes


class TeamServer(Up):
    def __init__(self, folder):
        super().__init__(folder, {}, proxy="")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url, self._login = f"http://127.0.0.1:{self._port}/api", {}
        self._http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    @contextmanager
    def running(self):
        arguments = ["server", "start", "--host=127.0.0.1", f"--port={self._port}", "--no-ui"]
        with subprocess.Popen(
            [*PREFECT, *arguments], env=os.environ | {"PREFECT_HOME": f"{self.folder}/team"}
        ) as server:
            try:
                eventually(lambda: not problem_with(self.url))
                yield
            finally:
                server.terminate()


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_run_outlives_a_restart_of_the_server_and_gives_its_turn_back(tmp_path):
    team, config = TeamServer(tmp_path), write_config(tmp_path)
    with ExitStack() as serving:
        with team.running():
            serving.enter_context(served(team, config))
            run = team.submit("bars", overrides=ENDLESS)
            training(team, run)
        time.sleep(45)  # longer than Prefect would listen for a Cancel
        with team.running():
            assert goes_on_without_its_lease(tmp_path)
            team.cancel(run)
            assert team.ended(run)["state_name"] == "Cancelled"
            assert team.ended(team.submit("bars"))["state_name"] == "Completed"
            serving.close()
    assert not job_processes(tmp_path)


@pytest.mark.parametrize("where", [[], ["--pool=gpus", "--serve"]])
def test_deploy_wants_a_pool_or_this_machine(toy, where):
    assert "--serve" in command("deploy", toy, *where, program=REAL, status=2).stderr
