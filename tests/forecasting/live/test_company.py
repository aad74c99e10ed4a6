"""The head reads the other symbols, so a record must have had the company that `validate` gave it."""

from pathlib import Path

import pandas as pd
import pytest

import stagetune
from stagetune.flows.walk_forward import pipeline
from stagetune.tasks.runtime.drivers.replay import Replay
from stagetune.training.forecasting.commands.replay.folds import replay_name
from tests.forecasting.live.schedule import PRICES, kept, predict_and_record, schedule, tick
from tests.forecasting.made_up import market, stacked, write_config, write_data
from tests.support.runs import launch_inline, run_inline, stage

MARKET = market(6, 500)


@pytest.fixture
def config(tmp_path):
    write_data(tmp_path, MARKET)
    head = {"steps": 30, "batch_size": 64, "validate_every": 30}
    sections = {"predictor": {"init": "none"}, "head": head, "calibrate": {"blend": False}}
    return schedule(write_config(tmp_path, data={"lookback": 24, "horizon": 2}, **sections), promote={"refit": False})


def until(time, symbols=MARKET):
    return {symbol: MARKET[symbol][MARKET[symbol].timestamp <= time] for symbol in symbols}


def volumes(table, origin):
    return table[(table.symbol == "S0") & (table.origin == origin)].volume_q50.tolist()


def test_a_late_symbols_tick_and_one_symbols_record_are_what_validate_scored(config):
    scored = pd.read_parquet(Path(stage(run_inline(config), "validate").path, "forecasts.parquet"))
    *_, first, second = scored[scored.symbol == "S0"].origin.unique()
    alone = stagetune.load(config).predict(stacked(until(first, ["S0"])))
    assert volumes(alone, first) != pytest.approx(volumes(scored, first), rel=1e-4)

    write_data(config.parent, until(first) | until(first - pd.Timedelta(hours=1), ["S0"]))
    tick(config)
    write_data(config.parent, until(first))
    assert tick(config)["recorded"] == 1
    write_data(config.parent, MARKET)
    write_data(config.parent / "one", until(second, ["S0"]))
    assert "Recorded 1 forecast." in predict_and_record(config, bars="one/data").stderr
    for origin in (first, second):
        assert volumes(kept(config), origin) == pytest.approx(volumes(scored, origin), rel=1e-5)


def test_a_replay_is_what_predict_gave_at_each_bar_even_at_a_bad_print_and_with_less_memory(config):
    times, frames = MARKET["S0"].timestamp, {symbol: bars.copy() for symbol, bars in MARKET.items()}
    frames["S1"].loc[493, PRICES] *= 2
    frames["S2"].loc[496:, PRICES] *= 0.5
    frames["S3"] = frames["S3"].drop(491)
    write_data(config.parent, frames)
    batches = []

    def short_of_memory(spec, emit):
        if spec.stage != "forecast-stretch":
            return launch_inline(spec, emit)
        noted = spec.model_copy(update={"micro_batch_shrink": 2})
        return launch_inline(noted, lambda event: batches.append(event.get("samples", 0)) or emit(event))

    replay = Replay(config, [], str(times[488]), "1w", launcher=short_of_memory)
    replay.execute(pipeline)
    assert max(batches) == (4 * len(MARKET) - 1) // 2
    config.write_text(f"{config.read_text()}name: {replay_name('bars')}\n")
    table, model = pd.read_parquet(replay.document()["forecasts"]), stagetune.load(config)
    for origin in times[[489, 491, 493, 494, 495, 496, 498]]:
        served = model.predict(stacked({symbol: bars[bars.timestamp <= origin] for symbol, bars in frames.items()}))
        ours, theirs = (own[own.origin == origin].reset_index(drop=True) for own in (table, served))
        # The other columns are means of paths, which a symbol without a bar has a part in.
        columns = theirs.filter(regex="_q|signal|flags|time|symbol" if origin == times[491] else "^(?!version)").columns
        pd.testing.assert_frame_equal(ours[columns], theirs[columns], rtol=1e-4, atol=2e-5)
    assert table.signal.notna().all()
    assert {"range", "volume", "ranking"} <= {*replay.document()["targets"], *replay.document()}
