"""`make soak`: kills real Kronos runs at seeded random moments in every stage, and compares with undisturbed twins."""

import json
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.forecasting.case import CASE
from tests.support.commands import REAL, command_json, finish, job_processes, start, wait_until
from tests.support.s3 import s3_server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]

STEPS = ["tokenizer.steps=150", "predictor.steps=150", "head.steps=600"]  # the head's take milliseconds
SETTINGS = (*STEPS, "head.validate_every=50", "head.patience=100", "runtime.checkpoint_every=7", "runtime.device=cpu")
KILLS_WHILE_TRAINING = 2


def fingerprint(document):
    model = Path(document["model"])
    files = {str(file.relative_to(model)): file.read_bytes() for file in model.rglob("*") if file.is_file()}
    return files, document["metrics"]["model"]


@pytest.fixture(scope="module", params=[1, 2], ids="{} processes".format)
def twin(request, tmp_path_factory):
    settings = (*SETTINGS, f"runtime.processes={request.param}")
    return settings, command_json("run", CASE.write(tmp_path_factory.mktemp("twin")), *settings, program=REAL)


def wait_for_stage(process, stages, name):
    """Reads the stage list until `name` is the stage at work: the header, then a line for each stage before it."""
    awaited = "(forecast)" if name == stages[0] else f"  {stages[stages.index(name) - 1]} "
    while awaited not in (line := process.stderr.readline()):
        assert line, f"the run ended before {name}"


def wait_for_steps(process, folder, count, stale):
    """`stale` are the events that killed runs have left."""

    def taken():
        assert process.poll() is None, "the run ended before it had taken those steps"
        with suppress(FileNotFoundError):
            return (
                sum(file.read_text().count('"step", ') for file in set(folder.rglob("events.jsonl")) - stale) >= count
            )

    wait_until(taken, 600)


def strike(process, folder, rng):
    """Returns who was hit. Without retries, any of these ends the command."""
    job = sorted(job_processes(folder), key=lambda member: member.pid)
    victims = {"flow": psutil.Process(process.pid), **({"launcher": job[0]} if job else {})}
    victims |= {"worker": rng.choice(job[1:])} if job[1:] else {}
    name = rng.choice(sorted(victims))
    number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]) if name == "flow" else signal.SIGKILL
    with suppress(psutil.NoSuchProcess):
        victims[name].send_signal(number)
    return f"{number.name} {name}"


@pytest.mark.parametrize("store", ["local", "s3"])
def test_every_run_ends_like_its_undisturbed_twin(twin, store, tmp_path, capsys):
    settings, undisturbed = twin
    rng = random.Random(f"{settings} {store}")
    seconds = {stage["name"]: stage["seconds"] for stage in undisturbed["stages"]}
    kills = Counter()
    with s3_server() as new_bucket:
        place = [f"runtime.store={new_bucket()}/store", f"runtime.cache={tmp_path}/cache"] * (store == "s3")
        arguments = ("run", CASE.write(tmp_path), *settings, *place)
        for name in seconds:
            for turn in range(1 + KILLS_WHILE_TRAINING * name.startswith("finetune")):
                planned = [stage["name"] for stage in command_json("plan", *arguments[1:], program=REAL)["stages"]]
                stale = set(tmp_path.rglob("events.jsonl"))
                process = start(*arguments, "runtime.retries=0", "--json", program=REAL)
                wait_for_stage(process, planned, name)
                # Start-up is most of a small stage's time, so some kills wait for training to be under way.
                if turn < KILLS_WHILE_TRAINING and name.startswith("finetune"):
                    wait_for_steps(process, tmp_path, rng.randrange(10, 40), stale)
                else:
                    time.sleep(rng.uniform(0, 0.6) * seconds[name])
                who = strike(process, tmp_path, rng)
                ended = finish(process, None)
                wait_until(lambda: not job_processes(tmp_path))
                if ended.returncode:
                    kills[name, who] += 1
                    assert ended.returncode != 1 or "killed by SIGKILL" in json.loads(ended.stdout)["error"]
        assert fingerprint(command_json(*arguments, program=REAL)) == fingerprint(undisturbed)
        assert command_json("store", "verify", *arguments[1:], program=REAL)["problems"] == []
    with capsys.disabled():
        print(
            f"\n{kills.total()} kills, {store} store, {settings[-1]}:",
            *(f"{s}: {w} x{n}" for (s, w), n in kills.items()),
            sep="\n  ",
        )
    assert kills.total() >= 8
