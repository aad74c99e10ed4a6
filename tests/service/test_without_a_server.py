"""Refusals, finding a server, and doing without one."""

import asyncio
import os
import socket
import sqlite3
from contextlib import closing, nullcontext, suppress

import pytest
import sqlalchemy
from markdown_it import MarkdownIt
from prefect.server.database.configurations import AioSqliteConfiguration
from sqlalchemy.exc import OperationalError

from stagetune.deployments.address import RunningUp, server_urls, service_folder
from stagetune.deployments.database import PatientSqlite
from stagetune.deployments.local import run_locally
from stagetune.deployments.specs import read_specs
from stagetune.tasks.calibrate import prepare_initial
from stagetune.tasks.runtime.drivers.finetune import demo_config
from stagetune.training.base.errors import InputError
from stagetune.training.config.grid import trials_of
from tests.service.harness import MARKUP, write_config
from tests.support.commands import REAL, command
from tests.support.runs import plan_of, ran, run_inline, run_of


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGETUNE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))


@pytest.fixture
def port():
    """Ours, and refusing every connection."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield taken.getsockname()[1]


@pytest.mark.parametrize(
    ("arguments", "env", "expected"),
    [
        (["--host=0.0.0.0"], {}, "a password is required"),
        ([], {"PREFECT_API_AUTH_STRING": "admin:"}, "this is not USER:PASSWORD"),
        ([], {}, "choose another with --port"),
        (["missing.yaml"], {}, "cannot be read"),
    ],
)
def test_up_refuses_before_it_starts_anything(port, arguments, env, expected):
    assert expected in command("up", f"--port={port}", *arguments, env=env, program=REAL, status=2).stderr
    assert not (service_folder() / "server.log").exists()


def test_deploy_needs_a_server(tmp_path):
    refused = command("deploy", write_config(tmp_path), "--pool=gpus", program=REAL, status=2)
    assert "PREFECT_API_URL: no Prefect server is configured" in refused.stderr


def test_configs_that_cannot_be_served(tmp_path):
    with pytest.raises(InputError, match="is also named 'bars'"):
        read_specs([write_config(tmp_path), write_config(tmp_path, "twin.yaml", name="bars")], runs_here=True)
    with pytest.raises(InputError, match=r"schedule\.cron: 'weekly' is not a cron line"):
        read_specs([write_config(tmp_path, schedule={"cron": "weekly"})], runs_here=True)


@pytest.mark.parametrize(("kind", "fails"), [(AioSqliteConfiguration, True), (PatientSqlite, False)])
def test_a_transaction_that_reads_first_is_not_overtaken_by_another_writer(tmp_path, kind, fails):
    """The cause of a 503 on Submit. Once Prefect's own passes too, ours can go."""
    database = kind(f"sqlite+aiosqlite:///{tmp_path / 'runs.db'}")

    async def submit(other):
        async with await database.session(await database.engine()) as session, database.begin_transaction(session):
            await session.execute(sqlalchemy.text("select * from runs"))
            with suppress(sqlite3.OperationalError):  # the server's would wait
                other.execute("insert into runs values (1)")
            await session.execute(sqlalchemy.text("insert into runs values (2)"))

    with closing(sqlite3.connect(tmp_path / "runs.db", timeout=0, isolation_level=None)) as other:
        other.executescript("pragma journal_mode = wal; create table runs (id)")
        with pytest.raises(OperationalError, match="locked") if fails else nullcontext():
            asyncio.run(submit(other))
        assert other.execute("select id from runs").fetchall() == [(1 if fails else 2,)]


@pytest.mark.parametrize("vary", ["a=1,2\n\nb=3,4\n", ["a=1,2\r\nb=3,4", ""], ["a=1,\n2", "b=3,4"]])
def test_the_forms_box_may_hold_a_key_to_vary_on_each_line(vary):
    assert trials_of(vary, None, 0) == [[f"a={a}", f"b={b}"] for a in (1, 2) for b in (3, 4)]


@pytest.mark.parametrize("vary", ["a=1,2 b=3,4", "a=1,2;b=3,4", "a=1,2,b=3", "a=1,2\nb"])
def test_keys_to_vary_that_run_together_are_refused(vary):
    with pytest.raises(InputError, match="more than one value"):
        trials_of(vary, None, 0)


def test_force_takes_the_name_that_the_ui_shows(toy):
    start = f"predictor.init={run_inline(toy, 'name=start').model}"
    run_inline(toy, start)
    assert ran(run_inline(toy, start, force=[prepare_initial.name])) == ["calibrate-initial"]


def test_the_demo_is_written_once():
    config = demo_config()
    config.write_text(config.read_text() + "seed: 7\n")
    assert plan_of(demo_config()).config.seed == 7


def test_the_environment_comes_before_the_profile_and_a_dead_up_is_not_found(tmp_path, monkeypatch):
    service_folder().mkdir(parents=True)
    RunningUp(url="http://up/api", pid=os.getpid()).announce()  # a process, but no `up`
    assert server_urls() == []

    profiles = 'active = "team"\n[profiles.team]\nPREFECT_API_URL = "http://team/api"\n[profiles.alone]\n'
    (tmp_path / "profiles.toml").write_text(profiles)
    assert server_urls() == ["http://team/api"]
    monkeypatch.setenv("PREFECT_PROFILE", "alone")
    assert server_urls() == []
    monkeypatch.setenv("PREFECT_API_URL", "http://other/api")
    assert server_urls() == ["http://other/api"]


def test_a_server_that_does_not_answer_is_done_without(toy, port, monkeypatch, capsys):
    monkeypatch.setenv("PREFECT_API_URL", f"http://me:hunter2@127.0.0.1:{port}/api")
    run = run_of(toy)
    run_locally("sequential-finetune", run, toy, [])
    assert run.result().promoted
    expected = f"The Prefect server at http://***@127.0.0.1:{port}/api does not answer; running without it.\n"
    assert capsys.readouterr().err == expected


def test_text_in_an_artifact_stays_text():
    from stagetune.tasks.runtime.prefect.artifacts import artifact_key, as_text

    for text in (MARKUP, "1. a", "- a", "---", "> a", "+"):
        (paragraph,) = MarkdownIt().parse(as_text(text))[1:-1]
        assert {child.type for child in paragraph.children} <= {"text", "code_inline"}
        assert "".join(child.content for child in paragraph.children) == text
    assert as_text(plain := "CRPS is 64.6% higher (90% interval: -1.0% to +3%).") == plain
    assert len({artifact_key(name, "verdict") for name in ("茅台", "平安", "a b", "a-b", "A-B")}) == 5
