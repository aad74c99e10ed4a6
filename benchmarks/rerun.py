"""Times a rerun with every stage cached beside an empty Prefect flow of as many tasks; also `plan` and `--help`.

Each is a whole command, from the start of its process to its end, on the demo's store.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from stagetune.training.config import hardware
from stagetune.training.pipeline.stage import PROMOTE, PRUNE
from stagetune.training.recipes import RECIPES

STAGETUNE = [sys.executable, "-m", "stagetune"]
_SETTLING_SECONDS = 2  # a server goes on recording a run's events after its process has ended


def on_its_own(folder: str) -> dict[str, str]:
    """An environment that knows no Prefect server."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | {
        "STAGETUNE_HOME": f"{folder}/stagetune",
        "PREFECT_HOME": f"{folder}/prefect",
        "PREFECT_PROFILES_PATH": f"{folder}/prefect/profiles.toml",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }


def timed(command: Sequence[str], environment: Mapping[str, str]) -> float:
    time.sleep(_SETTLING_SECONDS if "PREFECT_API_URL" in environment else 0)
    start = time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def in_turns(commands: Sequence[Sequence[str]], environment: Mapping[str, str], rounds: int) -> list[float]:
    """Each command's median. A first round, which creates databases and warms caches, is left out."""
    turns = [[timed(command, environment) for command in commands] for _ in range(1 + rounds)]
    return [statistics.median(times) for times in zip(*turns[1:], strict=True)]


@contextmanager
def server(environment: Mapping[str, str]) -> Iterator[str]:
    with subprocess.Popen([*STAGETUNE, "up", "--port", "0"], env=environment, stdout=subprocess.PIPE, text=True) as up:
        try:
            assert up.stdout is not None
            yield next(line.partition("=")[2].strip() for line in up.stdout if "PREFECT_API_URL=" in line)
        finally:
            up.terminate()
            up.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(f"{hardware.processor()}, {hardware.cores()} cores. Medians of {rounds}.")
    with tempfile.TemporaryDirectory() as folder:
        alone = on_its_own(folder)
        config = str(RECIPES["forecast"].write_demo(Path(folder)))
        rerun = [*STAGETUNE, "run", config]
        print(f"{'the demo, from nothing':28}{timed(rerun, alone):6.2f}s", flush=True)
        stages = json.loads(subprocess.check_output([*rerun, "--json"], env=alone, stderr=subprocess.DEVNULL))["stages"]
        assert {stage["name"] for stage in stages if stage["status"] != "cached"} == {PROMOTE, PRUNE}

        quick = {"--help": [*STAGETUNE, "--help"], "plan": [*STAGETUNE, "plan", config]}
        for name, seconds in zip(quick, in_turns(list(quick.values()), alone, rounds), strict=True):
            print(f"{name:28}{seconds:6.2f}s", flush=True)

        def compare(name: str, environment: Mapping[str, str]) -> None:
            empty = [sys.executable, str(Path(__file__).with_name("empty_flow.py")), str(len(stages))]
            ours, floor = in_turns([rerun, empty], environment, rounds)
            print(f"{name:28}{ours:6.2f}s, {ours / floor:.2f}x an empty flow of {len(stages)} tasks ({floor:.2f}s)")

        compare("cached rerun, no server", alone)
        with server(alone) as url:
            compare("cached rerun, with a server", alone | {"PREFECT_API_URL": url})


if __name__ == "__main__":
    main()
