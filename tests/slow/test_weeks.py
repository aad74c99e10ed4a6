"""Eight weeks of a user's life under `stagetune up`, on real bars, with a refit killed in one of them."""

import json
import os
import signal

import pandas as pd
import psutil
import pytest

from tests.forecasting.live.by_hand import assert_agrees
from tests.forecasting.made_up import write_config, write_data
from tests.service.harness import Up, web_server
from tests.support.commands import finish, wait_until
from tests.support.paths import shared

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

FRIDAYS = [str(day.date()) for day in pd.date_range("2017-06-30", periods=8, freq="W-FRI")]
SYMBOLS, LOOKBACK, HORIZON = 8, 30, 5
KILLED_IN = FRIDAYS[3]


def start(up, flow):
    deployment = up.call("GET", f"/deployments/name/{flow}/bars")
    return up.call("POST", f"/deployments/{deployment['id']}/create_flow_run", {})


def completed(up, flow):
    run = up.ended(start(up, flow))
    assert run["state_type"] == "COMPLETED", run["state"]["message"]
    return run


def kill_a_refit(up):
    """Every process of the run, once the refit has a checkpoint."""
    store = up.folder / ".stagetune"
    earlier = set(store.glob("artifacts/refit/*"))
    run = start(up, "sequential-finetune")
    key = wait_until(lambda: set(store.glob("artifacts/refit/*")) - earlier, 900, 0.01).pop().name
    of_the_run = [
        process
        for process in psutil.Process(up.process.pid).children(recursive=True)
        if process.environ().get("PREFECT__FLOW_RUN_ID") == run["id"]
    ]
    wait_until(lambda: list(store.glob(f"work/{key}-*/*/checkpoint.json")), 900, 0.005)
    for process in {*of_the_run, *of_the_run[0].children(recursive=True)}:
        os.kill(process.pid, signal.SIGKILL)
    assert up.ended(run)["state_type"] == "CRASHED"
    assert not list(store.glob(f"artifacts/refit/{key}/*.json"))


def one_week(up, bars, friday):
    write_data(up.folder, {symbol: table[table.Date <= friday] for symbol, table in bars.items()})
    if friday == KILLED_IN:
        kill_a_refit(up)
    log = up.log(completed(up, "sequential-finetune"), containing="is served refitted")
    assert f"has learnt from bars up to {friday}" in log
    assert "max_age" not in log
    assert friday != KILLED_IN or "refit: Resuming" in log
    if friday != FRIDAYS[0]:
        (gate,) = (line for line in log.splitlines() if "the champion it met" in line)
        assert "resampled in" in gate

    assert f"forecast {SYMBOLS} of {SYMBOLS} symbols" in completed(up, "forecast")["state"]["message"]
    if friday in (FRIDAYS[0], FRIDAYS[-1]):
        assert completed(up, "forecast")["state_name"] == "Stale"  # no new bar, and these are years old
    print(friday, *(line for line in log.splitlines() if line.startswith(("Version", "refit:"))), sep="\n  ")


def test_eight_weeks(tmp_path):
    bars = {file.stem: pd.read_csv(file) for file in sorted(shared("data/bars/stocknet").glob("*.csv"))[:SYMBOLS]}
    write_data(tmp_path, bars)
    config = write_config(
        tmp_path,
        data={"lookback": LOOKBACK, "horizon": HORIZON},
        tokenizer={"steps": 20, "batch_size": 8, "validate_every": 20},
        predictor={"init": "scratch:tiny", "steps": 60, "batch_size": 8, "validate_every": 60},
        validate={"origins": 80, "paths": 4},
        calibrate={"blend": False},  # or the backbone would earn no weight, and there would be no refit to kill
        promote={"refit": True, "max_age": "3d"},
        forecast={"cron": "30 16 29 2 *", "timezone": "America/New_York", "output": "forecasts"},
        runtime={"micro_batch": 8, "processes": 1, "checkpoint_every": 3},
    )
    with web_server(lambda *_: {}) as proxy:
        up = Up(tmp_path, {}, proxy)
        try:
            up.start(config)
            assert 'cron "30 16 29 2 *", America/New_York' in up.output
            for friday in FRIDAYS:
                one_week(up, bars, friday)
            document = json.loads(finish(up.stagetune("score", config, "--json")).stdout)
            finish(up.stagetune("store", "verify", config))
        finally:
            up.stop()

    files = sorted((tmp_path / "forecasts").iterdir())
    assert [file.name for file in files] == [f"bars-{friday}.csv" for friday in FRIDAYS]
    assert len(list(tmp_path.glob(".stagetune/names/bars/ledger/*.json"))) == len(FRIDAYS)
    closes = {
        symbol: table.set_index(pd.to_datetime(table.Date))["Adj Close"][: FRIDAYS[-1]]
        for symbol, table in bars.items()
    }
    assert_agrees(document, pd.concat(map(pd.read_csv, files)), closes, LOOKBACK)
    assert (document["scored"], document["pending"]) == (7 * SYMBOLS, SYMBOLS)
