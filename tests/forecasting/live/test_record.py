"""What the ledger takes: the served forecast, once, and again only from a corrected bar whose outcome is unknown."""

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune.tasks.runtime.drivers.forecast import LiveForecast
from stagetune.training.forecasting.commands.ledger.loading import recorded
from stagetune.training.forecasting.commands.live.latest import Latest
from stagetune.training.registry.registry import Change
from stagetune.training.store.ledger import Entry
from stagetune.training.store.records import encode, read_record
from tests.forecasting.live.by_hand import assert_agrees, losses_of, sizes_by_hand
from tests.forecasting.live.schedule import BARS, PRICES, arrive, ledger_of, predict_and_record, sent, tick
from tests.forecasting.made_up import write_data
from tests.support.runs import plan_of, run_inline

CLOSES = {symbol: bars.set_index("timestamp").close for symbol, bars in BARS.items()}
AAA = BARS["AAA"]


def scaled(bars, factor, rows=slice(None), columns=PRICES, decimals=4):
    bars = bars.astype({"volume": float})
    bars.loc[bars.index[rows], columns] = (bars[columns].iloc[rows] * factor).round(decimals)
    return bars


def slipped(rows, factor, columns=PRICES):
    return {"AAA": scaled(AAA[:rows], factor, slice(-1, None), columns)}


def standing(config):
    ledger = ledger_of(config)
    return recorded(ledger, ledger.entries())


def weekly(bars):
    weeks = bars.groupby(pd.Grouper(key="timestamp", freq="W-FRI"))
    return weeks.agg({"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}).reset_index()


def record_as_4afaaed_did(config, bars=None, scheduled=False, hours_early=0, **options):
    bars = pd.concat(own.assign(symbol=symbol) for symbol, own in bars.items())
    table = stagetune.load(config).predict(bars, **options)
    table = table.drop(columns=table.filter(regex="^(range_|volume_|volatility|signal)").columns)
    table["flags"] = table["flags"].str.replace("seen", "")
    table[["origin", "timestamp"]] -= pd.Timedelta(hours=hours_early)
    entry = Entry(version=1, first=table.origin.min(), last=table.origin.max(), scheduled=scheduled)
    ledger_of(config).add(lambda _: (entry, table.to_parquet(index=False)))
    return table


def shown(config):
    live = LiveForecast(config)
    return Latest.of(live.plan, live.ledger)


@pytest.mark.parametrize(
    ("factor", "columns"), [(1.3, ["high", "close"]), (100, PRICES), (1.0005, ["close"]), (0.5, ["volume"])]
)
def test_a_corrected_last_bar_is_forecast_again_and_that_forecast_is_scored(config, factor, columns):
    arrive(config, 318)
    write_data(config.parent, slipped(318, factor, columns))
    tick(config)
    first = pd.read_csv(sent(config)[0])
    arrive(config, 318)
    again = tick(config)
    assert (again["recorded"], tick(config)["recorded"]) == (1, 0)
    assert "corrected: AAA" in again["warnings"][0]

    (second,) = map(pd.read_csv, sent(config))
    assert second.last_close.tolist()[:2] == [AAA.close[317]] * 2
    pd.testing.assert_frame_equal(second[2:], first[2:], check_dtype=False)
    arrive(config, 320)
    assert_agrees(stagetune.score(config), second, CLOSES, 12)


def test_predict_replaces_a_forecast_from_a_corrected_bar_too(config):
    write_data(config.parent, slipped(320, 1.3))
    predict_and_record(config)
    arrive(config, 320)
    assert "Recorded 1 forecast; for 1 the first record stands" in predict_and_record(config).stderr
    assert sorted(standing(config).last_close) == sorted([closes.iloc[-1] for closes in CLOSES.values()] * 2)


@pytest.mark.parametrize("factor", [0.25, 0.997])
def test_a_restatement_sends_nothing_and_changes_no_score(config, factor):
    arrive(config, 318)
    tick(config)
    write_data(config.parent, {"AAA": scaled(AAA[:318], factor, decimals=2)})
    assert tick(config)["recorded"] == 0
    arrive(config, 320)
    write_data(config.parent, {"AAA": scaled(AAA, factor, decimals=8)})
    document = stagetune.score(config)
    assert_agrees(document, pd.read_csv(sent(config)[0]), CLOSES, 12)
    assert document["warnings"] == []


@pytest.mark.parametrize(("prices_by", "volumes_by"), [(1, 1), (0.25, 4), (0.25, 1), (1, 100)])
def test_the_ledger_scores_the_sizes_however_the_bars_are_restated(config, prices_by, volumes_by):
    arrive(config, 318)
    tick(config)
    arrive(config, 320)
    write_data(config.parent, {"AAA": scaled(scaled(AAA, prices_by, decimals=8), volumes_by, columns=["volume"])})
    document, table = stagetune.score(config), pd.read_csv(sent(config)[0])
    for target in ("range", "volume"):
        assert losses_of(document, target) == pytest.approx(sizes_by_hand(table, BARS, 12, target))
    assert {"range_change", "volume_coverage_90"} <= ledger_of(config).entries()[0].promised.keys()


def test_a_forecast_from_a_partial_volume_is_scored_but_for_its_volume(config):
    arrive(config, 318)
    write_data(config.parent, slipped(318, 0.1, ["volume"]))
    tick(config)
    arrive(config, 320)
    document = stagetune.score(config)
    assert [each["scored"] for each in (document, *document["targets"].values())] == [2, 2, 1]


@pytest.mark.parametrize("restated_by", [1, 0.5])
def test_a_forecast_from_a_bar_that_was_corrected_too_late_is_counted_and_not_scored(config, restated_by):
    arrive(config, 318)
    write_data(config.parent, slipped(318, 1.3, ["high", "close"]))
    tick(config)
    arrive(config, 320)
    write_data(config.parent, {"AAA": scaled(AAA, restated_by)})
    table = pd.read_csv(sent(config)[0])
    for document in (stagetune.score(config), stagetune.score(config, config.parent / "out")):
        assert_agrees(document, table[table.symbol == "BBB"], CLOSES, 12)
        assert document["corrected"] == 1


def test_after_a_small_correction_a_forecast_is_scored_at_the_prices_that_it_named(config):
    arrive(config, 318, ["BBB"])
    write_data(config.parent, slipped(318, 1.002, ["close"]))
    tick(config)
    arrive(config, 320)
    table = pd.read_csv(sent(config)[0])
    outcomes = np.concatenate([closes.iloc[318:] for closes in CLOSES.values()])
    document = stagetune.score(config)
    assert document["metrics"]["model"]["mae"] == pytest.approx(
        ((table.close_q50 - outcomes) / table.last_close).abs().mean()
    )


@pytest.mark.parametrize("way", ["a cut input", "data.until", "files that lost their newest bars"])
def test_no_forecast_is_replaced_once_its_outcome_is_known(config, way):
    arrive(config, 318)
    write_data(config.parent, slipped(318, 1.3))
    tick(config)
    day = arrive(config, 318)
    (config.parent / "cut").mkdir()
    AAA[:318].to_csv(config.parent / "cut/AAA.csv", index=False)
    arrive(config, 320)
    if way == "a cut input":
        assert "Recorded 0" in predict_and_record(config, bars="cut").stderr
    elif way == "data.until":
        tick(config, f"data.until={day}")
    else:
        tick(config)
        arrive(config, 318)
        tick(config)
    arrive(config, 320)
    assert standing(config).set_index("origin").entry[day].tolist() == [0] * 4
    assert stagetune.score(config)["corrected"] == 1


@pytest.mark.parametrize(
    "option",
    [
        "--raw",
        "--greedy",
        "--horizon=1",
        "--horizon=3",
        "--paths=5",
        "--seed=1",
        "--temperature=2",
        "--top-k=3",
        "--max-context=5",
        "--at=times.txt",
        "data.horizon=3",
        "data.adjust=false",
    ],
)
def test_an_option_that_changes_the_forecast_is_refused_before_any_work(config, option):
    error = predict_and_record(config, option, "-o", str(config.with_name("forecast.csv"))).exception
    assert "only the served forecast is recorded" in str(error)
    assert error.place == option.partition("=")[0]
    assert not ledger_of(config).entries()
    assert not config.with_name("forecast.csv").exists()


def test_only_the_served_model_is_recorded(config):
    run_inline(config, "promote.enabled=false")
    assert predict_and_record(config, "--version=2").exception.place == "--version"
    assert predict_and_record(config, "--held-out").exception.place == "--held-out"
    assert "Recorded 2" in predict_and_record(config, "--version=1").stderr


@pytest.mark.parametrize(
    ("symbol", "bars", "words"),
    [
        ("AAA", weekly(AAA[:318]), "AAA has bars of 1 week, not 1 day"),
        ("AAA", AAA[-50:], "AAA lacks the bar of"),
        ("AAA", BARS["BBB"], "AAA has other prices"),
        ("AAA", slipped(320, 1.01)["AAA"], "AAA has other prices"),
        ("CCC", AAA, "CCC is not among the config's symbols"),
    ],
)
def test_other_bars_than_the_configs_are_refused(config, symbol, bars, words):
    write_data(config.parent / "other", {symbol: bars})
    assert words in str(predict_and_record(config, bars="other/data").exception)
    assert not ledger_of(config).entries()


def test_one_symbol_and_bars_that_the_config_has_yet_to_get_are_recorded(config):
    arrive(config, 316)
    write_data(config.parent / "newer", {"AAA": AAA[:318]})
    assert "Recorded 1 forecast." in predict_and_record(config, bars="newer/data").stderr
    arrive(config, 320)
    assert stagetune.score(config)["scored"] == 1


def test_a_config_whose_own_bars_are_of_another_size_records_nothing(config):
    write_data(config.parent, {symbol: weekly(bars[:318]) for symbol, bars in BARS.items()})
    words = "forecasts bars of 1 day, and these are of 1 week"
    assert words in str(predict_and_record(config).exception)
    with pytest.raises(stagetune.InputError, match=words):
        tick(config)
    assert not ledger_of(config).entries()
    assert not sent(config)


@pytest.mark.parametrize("horizon", [1, 2, 5])
def test_weekly_forecasts_in_an_old_ledger_or_a_file_are_not_scored_against_days(config, horizon):
    table = record_as_4afaaed_did(config, {"AAA": weekly(AAA[:313])}, horizon=horizon)
    assert table.origin[0] == AAA.timestamp[312]
    for document in (stagetune.score(config), stagetune.score(config, table)):
        assert (document["scored"], document["other_size"]) == (0, 1)
    assert shown(config).table.empty


@pytest.mark.parametrize("kind", ["weekly", "raw"])
@pytest.mark.parametrize("by", [tick, predict_and_record])
def test_what_an_old_ledger_took_unchecked_gives_way_to_the_served_forecast(config, kind, by):
    arrive(config, 318)
    bars = {symbol: bars[:318] for symbol, bars in BARS.items()}
    served = stagetune.load(config).predict(pd.concat(own.assign(symbol=symbol) for symbol, own in bars.items()))
    record_as_4afaaed_did(config, bars if kind == "raw" else {"AAA": weekly(AAA[:318])}, raw=kind == "raw")
    by(config)
    arrive(config, 320)
    assert_agrees(stagetune.score(config), served, CLOSES, 12)
    assert ledger_of(config).verify() == []


def test_an_old_record_stays_once_its_outcome_is_known(config):
    table = record_as_4afaaed_did(config, {"AAA": AAA[:318]}, raw=True)
    write_data(config.parent / "cut", {"AAA": AAA[:318]})
    assert "Recorded 0" in predict_and_record(config, bars="cut/data").stderr
    document = stagetune.score(config)
    assert_agrees(document, table, CLOSES, 12)
    assert "also took --raw" in document["warnings"][0]


def test_an_old_tick_is_sent_again_only_from_a_corrected_bar(config):
    record_as_4afaaed_did(config, BARS | slipped(320, 1.3), scheduled=True)
    assert (tick(config)["recorded"], tick(config)["recorded"]) == (1, 0)
    assert standing(config).groupby("symbol").entry.max().to_dict() == {"AAA": 1, "BBB": 0}


def test_the_first_old_forecast_from_a_spike_is_not_taken_for_restated(config):
    record_as_4afaaed_did(config, slipped(318, 10, ["high", "close"]), scheduled=True)
    assert stagetune.score(config)["corrected"] == 1


@pytest.mark.parametrize("ex_date", [315, 317, 318])
def test_a_record_of_prices_as_traded_is_scored_on_adjusted_returns(config, ex_date):
    """A dividend of 4% before the origin, at it or after it, and a split of two for one later still."""
    traded = scaled(scaled(AAA, 1 / 0.96, slice(ex_date), decimals=8), 2, slice(319), decimals=8)
    arrive(config, 318)
    write_data(config.parent, {"AAA": traded[:318]})
    tick(config)
    arrive(config, 320)
    write_data(config.parent, {"AAA": traded.assign(adj_close=AAA.close)})
    document = stagetune.score(config)
    table = pd.read_csv(sent(config)[0])
    truth = np.concatenate([closes.iloc[318:] / closes.iloc[317] for closes in CLOSES.values()])
    assert (document["scored"], document["warnings"]) == (2, [])
    errors = (table.close_q50 / table.last_close - truth).abs()
    assert document["metrics"]["model"]["mae"] == pytest.approx(errors.mean(), rel=0.01)


def test_a_jump_stops_score_but_neither_a_tick_nor_the_page(config):
    arrive(config, 318)
    tick(config)
    arrive(config, 320)
    write_data(config.parent, {"AAA": scaled(AAA, 0.5, slice(318, None))})
    assert tick(config)["recorded"] == 2
    counts = shown(config).result().census.statuses
    assert (counts["scored"], counts["across_jump"]) == (1, 1)
    with pytest.raises(stagetune.InputError, match="AAA on 2024-12-30"):
        stagetune.score(config)


def test_an_old_record_from_before_a_published_cutoff_is_seen(config):
    """The version is made to look as if it had started from Kronos-small, whose weights reach into 2024."""
    (event,) = [
        file for file in config.parent.glob(".stagetune/names/bars/events/*") if b'"stages"' in file.read_bytes()
    ]
    record_as_4afaaed_did(config, {"AAA": AAA[:150]})
    record_as_4afaaed_did(config, {"AAA": AAA[:318]})
    assert stagetune.score(config)["scored"] == 2
    change = read_record(plan_of(config).store.storage, f"names/bars/events/{event.name}", Change)
    change.registered.config["predictor"] |= {"init": "NeoQuasar/Kronos-small", "fresh": False}
    event.write_bytes(encode(change))
    document = stagetune.score(config)
    assert (document["scored"], document["seen"]) == (1, 1)


def test_a_bar_that_was_dated_in_the_future_stops_no_later_correction(config):
    write_data(config.parent, {"AAA": AAA.replace({"timestamp": {AAA.timestamp[319]: pd.Timestamp("2124-12-29")}})})
    tick(config)
    write_data(config.parent, slipped(320, 1.3))
    tick(config)
    arrive(config, 320)
    tick(config)
    assert standing(config).set_index(["symbol", "origin", "step"]).last_close["AAA", "2024-12-31", 1] == AAA.close[319]


def test_an_old_record_of_bars_stamped_on_the_evening_before_is_scored_once(config):
    bars = {symbol: bars[:318] for symbol, bars in BARS.items()}
    table = record_as_4afaaed_did(config, bars, scheduled=True, hours_early=9, horizon=1)
    arrive(config, 318)
    tick(config)
    arrive(config, 320)
    document = stagetune.score(config)
    assert_agrees(document, table.assign(origin=AAA.timestamp[317]), CLOSES, 12)
    assert document["unmatched"] == 0
    assert shown(config).table["symbol"].nunique() == 2


def test_an_old_record_that_is_stamped_at_the_close_is_not_moved_to_the_next_day(config):
    record_as_4afaaed_did(config, {"AAA": AAA[:316]}, scheduled=True, hours_early=-16)
    assert stagetune.score(config)["unmatched"] == 1
