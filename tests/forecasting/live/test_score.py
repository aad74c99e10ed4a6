"""`score` on anyone's forecasts, and the warning that holds the record to the test."""

import json
import shutil
from datetime import datetime
from pathlib import Path
from statistics import NormalDist
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import stagetune
from stagetune.cli.main import app
from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.ledger.recording import record
from stagetune.training.forecasting.commands.score.drift import drift_warning
from stagetune.training.forecasting.commands.tables.reading import read_tables
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.store.ledger import Ledger
from tests.forecasting.live.by_hand import LEVELS, assert_agrees, losses_of, scores_by_hand, size_of, sizes_by_hand
from tests.forecasting.live.schedule import PRICES
from tests.forecasting.made_up import walk, write_config, write_data
from tests.support.facts import tells
from tests.support.runs import plan_of

BARS = {symbol: walk(260, seed) for seed, symbol in enumerate(["000001", "NA", "=B", "C", "D", "E"])}
BARS["E"] = BARS["E"].drop([210, 211]).reset_index(drop=True)  # a halt, so that steps are not days
CLOSES = {symbol: bars.set_index("timestamp").close for symbol, bars in BARS.items()}


def forecasts(origins=range(-60, 0), width=0.01, lean=0.003):
    rng = np.random.default_rng(0)
    rows = [
        {"symbol": symbol, "origin": closes.index[row], "step": step, "last_close": closes.iloc[row], "flags": ""}
        | {
            f"close_q{level:02}": closes.iloc[row]
            * (1 + centre + NormalDist().inv_cdf(level / 100) * width * step**0.5)
            for level in (1, 5, 25, 50, 75, 95, 99)
        }
        for symbol, closes in CLOSES.items()
        for row in origins
        for centre in [rng.normal(0, lean)]
        for step in (1, 2)
    ]
    return pd.DataFrame(rows)


def read_forecasts(sources, settings):
    (table,) = read_tables(sources, settings).values()
    return table


@pytest.fixture
def config(tmp_path):
    write_data(tmp_path, BARS)
    return write_config(tmp_path, data={"lookback": 40, "horizon": 2}, predictor={"init": "scratch:tiny"})


def test_the_command_agrees_with_a_calculation_by_hand(config):
    table, file = forecasts(), config.with_name("theirs.csv")
    table.to_csv(file, index=False)
    result = CliRunner().invoke(app, ["score", str(config), str(file), "--by", "symbol", "--json"])
    document = json.loads(result.stdout)
    rows = assert_agrees(document, table, CLOSES, 40)
    assert (document["scored"], document["pending"]) == (6 * 58, 6 * 2)
    assert {group["symbol"]: group["pinball"] for group in document["groups"]} == pytest.approx(
        rows.groupby("symbol").pinball.mean().to_dict()
    )
    dates = [own for _, own in rows[rows.step == 2].groupby("origin") if len(own) >= 5]
    ours = document["metrics"]["model"]
    assert ours["rank_ic"] == pytest.approx(np.mean([own["median"].rank().corr(own.actual.rank()) for own in dates]))
    assert all(ours[f"{name}_low"] < ours[name] < ours[f"{name}_high"] for name in ("rank_ic", "below_05"))
    assert set(document["versus"]) == {"baseline", "volatility"}
    assert all(words in Path(document["report"]).read_text() for words in ("Breaches", "By month", "Each symbol"))
    assert "Pending: 12" in result.stderr


def test_a_split_since_changes_no_score_and_a_median_alone_is_scored(config):
    table = forecasts()[["symbol", "origin", "step", "last_close", "close_q50"]]
    before = stagetune.score(config, table, by="volatility")
    prices = ["open", "high", "low", "close"]
    write_data(config.parent, {"C": BARS["C"].assign(**BARS["C"][prices] / 4)})
    assert stagetune.score(config, table)["metrics"]["model"] == pytest.approx(before["metrics"]["model"])
    assert "pinball" not in before["metrics"]["model"]
    assert [group["volatility"] for group in before["groups"]] == ["calm", "usual", "turbulent"]


def test_every_forecast_that_is_left_out_is_counted(config):
    write_data(config.parent, {"D": BARS["D"][:-19]})
    table = forecasts([-30, -20, -2])
    table.loc[table.symbol == "C", "flags"] = "other seen"
    table["symbol"] = table.symbol.replace("NA", "unknown")
    table.loc[table.symbol == "=B", "origin"] += pd.Timedelta(hours=1)
    document = stagetune.score(config, pd.concat([table, table.assign(**table.filter(like="close_q") * 9)]))
    counts = {name: document[name] for name in ("scored", "pending", "delisted", "seen", "unmatched")}
    assert counts == {"scored": 5, "pending": 2, "delisted": 2, "seen": 3, "unmatched": 6}
    assert document["metrics"]["model"]["mae"] < 0.1
    assert len(document["warnings"]) == 4
    assert tells(document["warnings"][-1], "18 forecasts", "again")

    nothing = stagetune.score(config, forecasts([-1]))
    assert (nothing["scored"], nothing["metrics"]) == (0, {})


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "utf-16"},
        {"sep": "\t", "lineterminator": "\r\n", "date_format": "%m/%d/%Y", "index": True},
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, options):
    table = forecasts(range(-20, 0))
    table.to_csv(tmp_path / "saved.csv", **{"index": False} | options)
    table.to_parquet(tmp_path / "saved.parquet")
    saved, exact = (read_forecasts([str(tmp_path / f"saved.{kind}")], Reading()) for kind in ("csv", "parquet"))
    pd.testing.assert_frame_equal(saved, exact)
    assert list(saved.symbol.unique()) == list(BARS)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("A,2024-01-02,1.5,10,11", "line 3.*step is not a whole number"),
        ("A,2024-01-02,1,,11", "line 3.*last_close is not a number"),
        ("A,soon,1,10,11", "line 3.*origin is not a date"),
        (",2024-01-02,1,10,11", "line 3.*symbol is blank"),
        ("A,03/04/2024,1,10,11", "could be day-first or month-first"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (file := tmp_path / "bad.csv").write_text(f"symbol,origin,step,last_close,close_q50\nA,2024-01-01,1,10,11\n{row}\n")
    with pytest.raises(stagetune.InputError, match=message):
        read_forecasts([str(file)], Reading())


def test_what_cannot_be_scored_says_what_to_do(config):
    for arguments, message in (((), "--record"), ((config.parent / "data",), "no column symbol, origin, step")):
        with pytest.raises(stagetune.InputError, match=message):
            stagetune.score(config, *arguments)


def promising(change, coverage):
    versus = SimpleNamespace(change=change)
    return SimpleNamespace(number=1, metrics={"coverage_90": coverage}, versus_baseline=versus, targets={})


@pytest.mark.parametrize(
    ("made", "promised", "words"),
    [
        ({"lean": 0}, (0.0, 0.9), []),
        ({"lean": 0.01, "width": 0.015}, (0.0, 0.9), ["pinball"]),
        ({"lean": 0.01, "width": 0.015}, (0.5, 0.9), []),
        ({"lean": 0, "width": 0.004}, (0.5, 0.9), ["90% band"]),
        ({"lean": 0}, (-0.3, 0.9), ["pinball"]),
    ],
)
def test_the_record_is_held_to_what_the_test_promised(config, made, promised, words):
    plan = plan_of(config, committed=True)
    ledger = Ledger(plan.store.storage, plan.config.name)
    record(ledger, forecasts(**made), promising(*promised))
    assert ledger.entries()[0].last == datetime(2024, 12, 31)
    with current_bars(plan) as bars:
        said = drift_warning(plan.config, ledger, bars, plan.cache) or ""
    assert [word for word in ("pinball", "90% band") if word in said] == words


def test_a_table_whose_origins_are_a_bar_early_is_refused(tmp_path):
    shutil.copytree(Path(__file__).with_name("origin_a_bar_early"), tmp_path, dirs_exist_ok=True)
    with pytest.raises(stagetune.InputError, match=r"the close 1 bar later fits better.*seen the future"):
        stagetune.score(tmp_path / "config.yaml", tmp_path / "forecasts.csv")


def changed(symbol, factor, rows):
    bars = BARS[symbol].copy()
    bars.loc[bars.index[rows], PRICES] *= factor
    return {symbol: bars}


def at(table, symbol, rows):
    return (table.symbol == symbol) & table.origin.isin(CLOSES[symbol].index[rows])


def test_a_bad_print_is_neither_scored_nor_let_into_the_baselines(config):
    table = forecasts()
    sound = table[~at(table, "C", [-32, -31, -30])]
    clean = stagetune.score(config, sound)["metrics"]
    write_data(config.parent, changed("C", 100, [-30]))
    document = stagetune.score(config, table)
    assert (document["scored"], document["bad_print"]) == (6 * 58 - 3, 3)
    assert document["metrics"]["model"]["pinball"] == pytest.approx(clean["model"]["pinball"])
    for baseline in ("baseline", "volatility"):
        assert document["metrics"][baseline]["pinball"] == pytest.approx(clean[baseline]["pinball"], rel=0.005)


def test_jumps_are_listed_at_once_and_data_jumps_decides(config):
    table = forecasts()
    clean = stagetune.score(config, table)["metrics"]
    write_data(
        config.parent, changed("C", 4, slice(-20)) | changed("D", 0.1, slice(-30)) | changed("NA", 2, slice(-70))
    )
    with pytest.raises(stagetune.InputError, match=r"(?s)C on 2024-12-04.*D on 2024-11-20.*data.jumps=splits") as error:
        stagetune.score(config, table)
    assert "NA on" not in str(error.value)  # no forecast crosses it

    splits, real = (stagetune.score(config, table, [f"data.jumps={kind}"]) for kind in ("splits", "real"))
    assert splits["metrics"]["model"]["pinball"] == pytest.approx(clean["model"]["pinball"])
    assert real["metrics"]["model"]["pinball"] > 2 * clean["model"]["pinball"]
    assert splits["report"] != real["report"]


def test_a_split_before_the_forecasts_does_not_flatter_them(config):
    table = forecasts()
    clean = stagetune.score(config, table)["metrics"]
    write_data(config.parent, changed("C", 4, slice(-62)))
    for contender, metrics in stagetune.score(config, table)["metrics"].items():
        assert metrics["pinball"] == pytest.approx(clean[contender]["pinball"], rel=1e-3)


def test_in_a_file_one_wrong_last_close_is_a_correction_and_a_run_of_them_a_restatement(config):
    table = forecasts()
    prices = ["last_close", *table.filter(like="close_q")]
    table.loc[at(table, "C", slice(-40)), prices] *= 2
    table.loc[at(table, "C", [-50, -20]), prices] *= 1.3
    document = stagetune.score(config, table)
    assert_agrees(document, table[~at(table, "C", [-50, -20])], CLOSES, 40)
    assert (document["corrected"], len(document["warnings"])) == (2, 1)

    alone = stagetune.score(config, table[at(table, "C", [-20])])
    assert "C on 2024-12-04 is far from today's bar" in alone["warnings"][0]


def test_a_wrong_last_close_does_not_handicap_the_baselines(config):
    table = forecasts(lean=0)
    is_off = table.origin.isin(CLOSES["C"].index[-58::3])
    wide = {symbol: walk(260, seed, step=0.04) for seed, symbol in enumerate(BARS)}
    write_data(config.parent, wide)
    closes = {symbol: bars.set_index("timestamp").close for symbol, bars in wide.items()}
    true = np.array([closes[row.symbol][row.origin] for row in table.itertuples()])
    table = table.assign(**table.filter(like="close_q").mul(true / table.last_close, axis=0), last_close=true)
    table.loc[is_off, "last_close"] *= 1.015
    assert_agrees(stagetune.score(config, table), table, closes, 40)


def test_forecasts_of_bars_that_the_model_had_seen_are_left_out_and_said_so(config):
    document = stagetune.score(config, forecasts([-9]).assign(flags="seen"))
    assert (document["scored"], document["seen"]) == (0, 6)
    assert "pretrained" in document["warnings"][0]


def save(table, file):
    file.parent.mkdir(exist_ok=True)
    table.to_csv(file, index=False)
    return str(file)


def test_two_tables_are_compared_on_the_forecasts_that_both_have(config):
    good, bad = forecasts(lean=0), forecasts(range(-45, 0), lean=0.02)
    halved = bad.assign(**bad.filter(regex="close") / 2)  # as if made after a split
    files = [save(table, config.with_name(name)) for name, table in (("a.csv", good), ("b.csv", halved))]
    result = CliRunner().invoke(app, ["score", str(config), *files, "--json"])
    document = json.loads(result.stdout)
    assert_agrees(document, good, CLOSES, 40)
    first, second = document["tables"]
    ours, theirs = (scores_by_hand(table, CLOSES, 40)[1] for table in (forecasts(range(-45, 0), lean=0), bad))
    assert [first["metrics"]["pinball"], second["metrics"]["pinball"]] == pytest.approx(
        [ours.pinball.mean(), theirs.pinball.mean()]
    )
    assert [(each["name"], each["scored"], each["versus"]) for each in (first, second)] == [
        (files[0], 6 * 43, None),
        (files[1], 6 * 43, "worse"),
    ]
    assert second["skill"]["skill"] == pytest.approx(1 - theirs.pinball.sum() / ours.pinball.sum())
    assert second["skill"]["low"] < second["skill"]["skill"] < second["skill"]["high"] < 0
    assert f"{files[1]} is worse than {files[0]}." in Path(document["report"]).read_text()

    turned = stagetune.score(config, [bad, good, bad])["tables"]
    assert [each["versus"] for each in turned] == [None, "better", "unclear"]


def test_a_models_daily_files_are_one_record_however_they_are_named(config):
    table, rival = forecasts(range(-8, -2)), forecasts(range(-8, -2), lean=0.02)
    table = table[~at(table, "C", [-3])]
    for folder, own in (("ours", table), ("theirs", rival)):
        for origin, day in own.groupby("origin"):
            save(day, config.parent / f"{folder}/{origin:%F}.csv")
    # A symbol that had no bar is forecast again from its last, by a newer model.
    last = sorted(config.parent.glob("ours/*"))[-1]
    save(pd.concat([table[table.origin == table.origin.max()], rival[at(rival, "C", [-4])]]), last)
    save(table, config.parent / "both/a.csv"), save(rival, config.parent / "both/b.csv")

    def score(*patterns):
        return stagetune.score(config, [path for each in patterns for path in sorted(config.parent.glob(each))])

    for document in (score("ours"), score("ours/*")):
        assert_agrees(document, table, CLOSES, 40)
        assert document["tables"] == []
    for document in (score("ours", "theirs"), score("ours/*", "theirs/*"), score("both")):
        assert_agrees(document, table, CLOSES, 40)
        assert [each["scored"] for each in document["tables"]] == [35, 35]


def test_a_report_replaces_only_that_of_the_same_question(config):
    table, other = forecasts([-9]), forecasts([-8])
    questions = [(table, []), (other, []), (table, ["data.lookback=20"]), (table, ["data.adjust=false"]), (table, [])]
    reports = [stagetune.score(config, *question)["report"] for question in questions]
    assert (len(set(reports)), reports[0]) == (4, reports[-1])


def test_a_median_that_knows_the_outcome_is_doubted_though_its_last_close_is_right(config):
    table = forecasts(range(-60, -2))[["symbol", "origin", "step", "last_close"]]
    outcomes = [CLOSES[row.symbol][row.origin :].iloc[1] for row in table.itertuples()]
    assert "too good to be true" in stagetune.score(config, table.assign(close_q50=outcomes))["warnings"][0]


def with_sizes(table, range_by=1.0, volume_by=1.0):
    """With the quantiles of all of each symbol's ranges and volumes, times these factors."""
    for target, factor in (("range", range_by), ("volume", volume_by)):
        for level in LEVELS:
            usual = {symbol: np.percentile(size_of(bars, target), level) for symbol, bars in BARS.items()}
            table = table.assign(**{f"{target}_q{level:02}": factor * table.symbol.map(usual)})
    return table


def test_the_range_and_the_volume_are_scored_beside_the_close_and_a_symbol_may_lack_one(config):
    closes = forecasts(range(-60, -2))
    table = with_sizes(closes, volume_by=3)
    table.loc[table.symbol == "C", table.filter(like="volume").columns] = np.nan
    document = stagetune.score(config, save(table, config.with_name("sizes.csv")), by="symbol")

    assert_agrees(document, closes, CLOSES, 40)
    for target, own in document["targets"].items():
        assert losses_of(document, target) == pytest.approx(sizes_by_hand(table, BARS, 40, target))
        assert "hit_rate" not in own["metrics"]["model"]
        assert f"By step: {target}" in Path(document["report"]).read_text()
    assert {name: own["scored"] for name, own in document["targets"].items()} == {"range": 6 * 58, "volume": 5 * 58}
    assert document["targets"]["volume"]["versus"] == {"baseline": "worse", "statistical": "worse"}
    assert {group["symbol"] for group in document["targets"]["volume"]["groups"]} == BARS.keys() - {"C"}


@pytest.mark.parametrize("volumes_by", [4, 1])
def test_a_split_since_changes_no_score_of_the_volume_whether_or_not_it_was_restated(config, volumes_by):
    table = with_sizes(forecasts(range(-20, -2)))
    write_data(config.parent, {"C": changed("C", 0.25, slice(None))["C"].assign(volume=BARS["C"].volume * volumes_by)})
    document = stagetune.score(config, table)
    for target in ("range", "volume"):
        assert losses_of(document, target) == pytest.approx(sizes_by_hand(table, BARS, 40, target))


def test_tables_are_compared_on_each_target_that_they_share(config):
    table = forecasts()
    first, wrong, alone = stagetune.score(config, [with_sizes(table), with_sizes(table, range_by=3), table])["tables"]
    assert [each["versus"] for each in (wrong, *wrong["targets"].values())] == ["unclear", "worse", "unclear"]
    assert (list(first["targets"]), "targets" in alone) == (["range", "volume"], False)


@pytest.mark.parametrize(("volume_by", "words"), [(1, []), (2, ["volume"])])
def test_each_target_is_held_to_its_own_promise(config, volume_by, words):
    plan = plan_of(config, committed=True)
    ledger = Ledger(plan.store.storage, plan.config.name)
    version = promising(0.0, 0.9)
    version.targets = {"range": promising(0.0, 0.9), "volume": promising(0.0, 0.9)}
    record(ledger, with_sizes(forecasts(lean=0), volume_by=volume_by), version)
    with current_bars(plan) as bars:
        said = drift_warning(plan.config, ledger, bars, plan.cache) or ""
    assert [word for word in ("close", "range", "volume") if word in said] == words


def test_a_negative_size_is_refused():
    with pytest.raises(stagetune.InputError, match="range_q05 is negative"):
        read_forecasts([with_sizes(forecasts([-9])).assign(range_q05=-0.01)], Reading())


def test_a_single_forecast_is_told_of_in_the_singular(config):
    document = stagetune.score(config, forecasts([-9]).query("symbol == 'C'"))
    assert " on 1 forecast from 1 date," in str(document)


def test_rounding_in_a_median_of_no_change_calls_no_direction(config):
    table = forecasts(lean=0)
    table["close_q50"] *= 1 + np.random.default_rng(0).choice([-2e-16, 0, 3e-10], len(table))
    metrics = stagetune.score(config, table)["metrics"]["model"]
    assert (metrics["hit_rate"], metrics["ic"], metrics["rank_ic"]) == (0.5, 0, 0)
