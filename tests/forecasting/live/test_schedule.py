"""Weeks of new bars: retraining, ticks and the ledger together, and kills in the middle of them."""

import os
import signal
from itertools import count

import pandas as pd
import pytest
from typer.testing import CliRunner

import stagetune
from stagetune.cli.main import app
from stagetune.deployments.specs import read_specs
from stagetune.training.forecasting.commands.ledger.loading import recorded
from stagetune.training.forecasting.commands.ledger.recording import record
from stagetune.training.registry.verify import verify
from stagetune.training.store.ledger import Ledger
from tests.forecasting.case import write_statistical
from tests.forecasting.live.by_hand import assert_agrees
from tests.forecasting.live.schedule import BARS, arrive, kept, ledger_of, schedule, sent, tick
from tests.support.runs import flip_a_byte, plan_of, run_inline


def test_three_weeks(tmp_path):
    config = schedule(write_statistical(tmp_path), promote={"refit": True, "max_age": "1d"}, retention={"models": 1})
    assert [spec.full_name for spec in read_specs([str(config)], runs_here=False)][:2] == [
        "sequential-finetune/bars",
        "forecast/bars",
    ]
    for week in range(3):
        newest = arrive(config, 300 + 5 * week)
        result = run_inline(config)
        assert (result.trained_until, result.warnings) == (newest, [])
        assert week == 0 or any("the champion it met" in line and "resampled" in line for line in result.verdict)
        assert tick(config)["output"] == str(tmp_path / f"out/bars-{newest}.csv")
        assert tick(config) == {"name": "bars", "recorded": 0, "output": None, "warnings": []}
        bars = pd.concat(bars[: 300 + 5 * week].assign(symbol=symbol) for symbol, bars in BARS.items())
        expected = stagetune.load(config).predict(bars)
        assert pd.read_csv(sent(config)[-1]).close_q95.tolist() == pytest.approx(expected.close_q95.tolist())

    assert (len(sent(config)), len(kept(config))) == (3, 3 * 2 * 2)
    closes = {symbol: bars[:310].set_index("timestamp").close for symbol, bars in BARS.items()}
    assert_agrees(stagetune.score(config), pd.concat(map(pd.read_csv, sent(config))), closes, 12)


def test_a_late_symbol_joins_the_days_file_and_the_others_stay_as_sent(config):
    arrive(config, 319, ["BBB"])
    assert tick(config)["recorded"] == 2
    first = pd.read_csv(sent(config)[0])
    BARS["AAA"].assign(high=lambda bars: bars.high * 1.05).to_csv(config.parent / "data/AAA.csv", index=False)
    arrive(config, 320, ["BBB"])
    assert tick(config)["recorded"] == 1
    (second,) = map(pd.read_csv, sent(config))
    pd.testing.assert_frame_equal(first[:2], second[:2])
    assert set(second.origin) == {"2024-12-31"}


def test_predict_records_once_and_takes_nothing_from_the_schedule(config, small_model):
    def predict(model, *options):
        return CliRunner().invoke(app, ["predict", str(model), str(config.parent / "data"), "--record", *options])

    assert "Recorded 2 forecasts." in predict(config, "--horizon=2", "--seed=0", "--device=cpu").stderr
    assert "for 2 the first record stands" in predict(config).stderr
    assert "a model folder has no ledger" in str(predict(small_model).exception)
    assert tick(config)["output"]
    ledger = ledger_of(config)
    assert recorded(ledger, ledger.entries()).entry.tolist() == [0] * 4


def test_a_kill_at_any_write_of_a_recording_loses_nothing_and_doubles_nothing(config):
    tick(config)
    table, version = kept(config).drop(columns=["entry", "seen"]), plan_of(config).champion
    storage = plan_of(config).store.storage
    for writes in count():
        ledger = Ledger(storage, f"killed-{writes}")
        if (child := os.fork()) == 0:
            left = count(writes, -1)
            os.fsync = lambda _: next(left) or os.kill(os.getpid(), signal.SIGKILL)  # noqa: B023
            try:
                record(ledger, table, version)
            finally:
                os._exit(0)
        was_killed = os.waitpid(child, 0)[1] == signal.SIGKILL
        record(ledger, table, version)
        assert (len(ledger.entries()), ledger.verify()) == (1, [])
        pd.testing.assert_frame_equal(recorded(ledger, ledger.entries())[table.columns], table)
        if not was_killed:
            break
    assert writes == 4


def test_a_tick_that_stops_before_its_record_is_done_again(config, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(AttributeError):
        patch.delattr(Ledger, "add")
        tick(config)
    written = sent(config)[0].read_bytes()
    assert tick(config)["recorded"] == 2
    assert ([file.read_bytes() for file in sent(config)], len(kept(config))) == ([written], 4)


def test_the_loser_of_a_race_records_nothing(config, monkeypatch):
    tick(config)
    table, plan = kept(config).drop(columns=["entry", "seen"]), plan_of(config)
    ours, theirs = (Ledger(plan_of(config).store.storage, "race") for _ in range(2))
    write = ours.storage.write
    monkeypatch.setattr(ours.storage, "write", lambda *what: (record(theirs, table, plan.champion), write(*what)))
    assert (record(ours, table, plan.champion), len(ours.entries())) == (0, 1)


def test_a_damaged_record_is_named_and_stops_no_forecast(config):
    arrive(config, 310)
    tick(config)
    flip_a_byte(next(config.parent.glob(".stagetune/names/bars/ledger/tables/*")))
    assert "recorded forecasts are damaged" in verify(plan_of(config).store).problems[0]
    arrive(config, 320)
    document = tick(config)
    assert document["recorded"] == 2
    assert any("damaged" in warning for warning in document["warnings"])
    assert any("damaged" in warning for warning in stagetune.score(config)["warnings"])
