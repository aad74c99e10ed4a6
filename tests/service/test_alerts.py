"""Alerts, and what a run or a tick says of its data, without a Prefect server."""

import json
import logging
import shutil
from contextlib import suppress
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from werkzeug import Response

from stagetune.deployments.specs import read_specs
from stagetune.flows import forecast, sequential_finetune
from stagetune.tasks.runtime.drivers.finetune import prepare
from stagetune.tasks.runtime.drivers.forecast import LiveForecast
from stagetune.tasks.runtime.endings import carry_out
from stagetune.training.base.errors import InputError, StagetuneError
from stagetune.training.base.redaction import redact_all
from stagetune.training.pipeline.runs import Runs
from stagetune.training.registry.collector import collect
from tests.forecasting.case import write_statistical
from tests.forecasting.live.schedule import arrive
from tests.forecasting.made_up import walk, write_data
from tests.support.facts import tells
from tests.support.runs import plan_of, ran, run_of
from tests.support.serving import serving
from tests.support.toy import write_rows

SECRET = "T0PS3CRET-4711"
WEEKLY = {"cron": "0 6 * * 6"}


@pytest.fixture
def chat(monkeypatch):
    """A service with an address for each path. Those in `down` refuse."""

    def answer(request):
        if request.path.split("/")[1] in chat.down:
            return Response(f"no such hook: {request.url}", status=500)
        chat.got.append((request.path.split("/")[1], json.loads(request.data)))
        chat.titles.append(chat.got[-1][1]["title"])
        return Response()

    with serving(answer) as url:
        chat = SimpleNamespace(got=[], titles=[], down=set())
        chat.one, chat.two = (f"{url.replace('http', 'json')}/{name}/{SECRET}" for name in ("one", "two"))
        monkeypatch.setenv("ALERTS", chat.one)
        yield chat


def with_keys(config, **keys):
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | keys))
    return config


def run(config, *overrides):
    carry_out("run", driver := run_of(config, *overrides), sequential_finetune.pipeline)
    return driver.result()


def tick(config):
    carry_out("tick", driver := LiveForecast(config), forecast.pipeline)
    return driver


def test_a_promotion_is_sent_once_and_its_address_is_nowhere(toy, chat, capsys, caplog):
    caplog.set_level(logging.DEBUG)
    with_keys(toy, notify=["ALERTS", chat.two])
    results = [run(toy), run(toy)]
    assert [(address, alert["type"]) for address, alert in chat.got] == [("one", "success"), ("two", "success")]
    assert tells(chat.titles[0], "toy", 1, "promoted")
    assert chat.got[0][1]["message"] == " ".join(results[0].verdict)
    stored = b"".join(file.read_bytes() for file in toy.parent.glob(".stagetune/**/*") if file.is_file()).decode(
        "latin1"
    )
    assert SECRET not in f"{stored} {results} {plan_of(toy).config!r} {capsys.readouterr()} {caplog.text}"
    assert ran(run(toy, "notify=null")) == []


def test_an_address_that_is_down_fails_no_run_and_alone_gets_the_alert_later(toy, chat, capsys, caplog):
    with_keys(toy, notify=[chat.one, chat.two, "NO_SUCH_VARIABLE", f"nonsense://{SECRET}"])
    chat.down.add("one")
    assert run(toy).promoted
    said = capsys.readouterr().err
    assert [f"entry {place}" in said for place in (1, 2, 3, 4)] == [True, False, True, True]
    assert SECRET not in said + caplog.text
    chat.down.clear()
    run(toy), run(toy)
    assert [address for address, _ in chat.got] == ["two", "one"]
    with pytest.raises(InputError, match="entry 3"):
        read_specs([toy], runs_here=True)


@pytest.mark.parametrize("notify", [[f"hooks.example/{SECRET}"], {"chat": f"slack://{SECRET}"}, [[SECRET]], SECRET])
def test_a_mistyped_address_is_refused_and_not_shown(toy, notify):
    with pytest.raises(InputError, match="entry 1") as refusal:
        plan_of(with_keys(toy, notify=notify))
    assert SECRET not in str(refusal.value)


def test_an_address_in_a_malformed_override_is_not_shown(toy):
    with pytest.raises(InputError, match="KEY=VALUE") as refusal:
        plan_of(toy, f"notify: slack://{SECRET}")
    assert SECRET not in str(refusal.value)


def test_an_address_in_a_runs_parameters_is_hidden():
    address = f"slack://{SECRET}/unseen"
    for overrides in (f"seed=1\nnotify = [A,\n {address}]", [f"notify={address}"], {"notify": [address]}):
        assert SECRET not in str(redact_all({"overrides": overrides}))
    assert redact_all(harmless := ["notify=null\ndata.path=s3://bars", {"notify": ["ALERTS"]}]) == harmless


def test_a_failure_before_the_first_stage_is_on_record_and_is_sent_once_each_time_that_it_starts(toy, chat):
    run(toy)
    plan = plan_of(with_keys(toy, notify="ALERTS"))
    for _ in range(2):
        (toy.parent / "rows.json").unlink()
        for _ in range(2):
            with pytest.raises(InputError):
                prepare(toy, [], [])
        failed, *earlier = plan.runs.newest_first()
        assert ("rows.json" in failed.error, [record.error for record in earlier]) == (True, [None])
        plan.runs.save(failed.model_copy(update={"stopped": 0.0}))
        collect(plan.store, plan.config)
        assert plan.runs.newest_first()[0].id == failed.id
        write_rows(toy.parent)
        run(toy)
    assert [alert["type"] for _, alert in chat.got] == ["failure"] * 2
    assert "rows.json" in chat.got[0][1]["message"]


def test_a_failure_of_the_store_itself_is_sent(toy, chat):
    (toy.parent / ".stagetune").write_text("")
    with pytest.raises(StagetuneError):
        run(with_keys(toy, notify="ALERTS"))
    assert chat.titles == ["toy: a run failed"]


def test_a_dead_feed_is_told_by_every_tick_and_sent_once(tmp_path, chat):
    config = write_statistical(tmp_path, notify="ALERTS", schedule=WEEKLY, promote={"refit": False})
    assert any("stale" in warning for warning in run(config).warnings)
    first, second = tick(config), tick(config)
    assert (first.state_name, second.state_name) == ("Completed", "Stale")
    assert all(tells(it.conclusion(), "stale", "2024-12-31") for it in (first, second))
    assert [alert["type"] for _, alert in chat.got] == ["success", "warning"]

    write_data(tmp_path, {symbol: walk(300, end=date.today()) for symbol in ("AAA", "BBB")})
    tick(config)
    assert (tick(config).state_name, tick(config).document()["warnings"], len(chat.got)) == ("Completed", [], 2)
    write_data(tmp_path, {symbol: walk(300) for symbol in ("AAA", "BBB")})
    tick(config)
    assert chat.titles[2:] == [chat.titles[1]]

    ticks = Runs(plan_of(config).store.storage, "bars", "tick")
    assert [(record.finished, "stale" in record.warnings[0]) for record in ticks.newest_first()] == [(True, True)]
    shutil.rmtree(tmp_path / "data")
    with suppress(InputError):
        tick(config)
    assert [(record.finished, "data" in record.error) for record in ticks.newest_first()] == [(False, True)]
    assert chat.titles[3:] == ["bars: a tick failed"]


def test_symbols_that_stop_while_others_go_on_are_named_for_a_while_and_half_of_them_are_an_alert(tmp_path, chat):
    config, bars = write_statistical(tmp_path, promote={"refit": False}), walk(330)
    run(config)
    with_keys(config, notify="ALERTS")

    def named(**rows):
        write_data(tmp_path, {symbol: bars[:count] for symbol, count in rows.items()})
        said = " ".join(warning for warning in tick(config).document()["warnings"] if warning.startswith("No bar"))
        return [symbol for symbol in rows if symbol in said]

    assert named(AAA=300, BBB=300, CCC=302) == []
    assert named(AAA=300, BBB=306, CCC=306) == ["AAA"]
    assert not any("stopped" in title for title in chat.titles)
    assert named(AAA=300, BBB=306, CCC=312) == named(AAA=300, BBB=306, CCC=313) == ["AAA", "BBB"]
    assert named(AAA=300, BBB=330, CCC=330) == []
    assert sum("stopped" in title for title in chat.titles) == 1


def test_a_tick_counts_the_bars_that_it_skips(tmp_path):
    config = write_statistical(tmp_path)
    arrive(config, 300)
    run(config)

    def skips(rows, *symbols):
        arrive(config, rows, *symbols)
        return [warning for warning in tick(config).document()["warnings"] if warning.startswith("Skipped")]

    assert skips(300) == skips(301) == []
    days = arrive(config, 302, ["AAA"]), arrive(config, 303, ["AAA"])
    assert tells(*skips(304, ["AAA"]), "2 bars", "AAA", *days)
    assert tells(*skips(305), "3 bars", "BBB")
    assert skips(305) == []


def test_a_worsening_record_is_sent_once_by_runs_and_ticks_together(tmp_path, chat, monkeypatch):
    config = write_statistical(tmp_path)
    arrive(config, 300)
    run(config)
    with_keys(config, notify="ALERTS", promote={"enabled": False})
    for module in ("tasks.forecast", "training.forecasting.commands.score.drift"):  # which has tests of its own
        monkeypatch.setattr(
            f"stagetune.{module}.drift_warning", lambda _, ledger, *__: f"{len(ledger.entries())} worse"
        )
    for rows in (301, 302):
        arrive(config, rows)
        tick(config)
        assert f"{rows - 300} worse" in run(config).warnings
    assert [alert["message"] for _, alert in chat.got if "record" in alert["title"]] == ["1 worse"]


def test_a_closure_is_told_once_and_a_bad_bar_every_time(tmp_path):
    config, bars = write_statistical(tmp_path), walk(340).drop(range(40, 50))
    bars.loc[100, "high"] *= 1000

    def told(table):
        write_data(tmp_path, dict.fromkeys(("AAA", "BBB"), table))
        result = run(config)
        assert "Gaps, other than" in Path(result.report).read_text()
        return [any(word in warning for warning in result.warnings) for word in ("Gaps", "spike")]

    assert [told(bars[:-20]), told(bars[:-20]), told(bars[:-15])] == [[True, True], [False, True], [False, True]]
    assert told(bars.drop(range(325, 335))) == [True, True]
