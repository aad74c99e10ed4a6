"""Scores from pieces and from the cache are those of the whole table, and only what has changed is worked on."""

import json

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.ledger.recording import record
from stagetune.training.forecasting.commands.score import sources
from stagetune.training.forecasting.commands.score.track import Track
from stagetune.training.forecasting.commands.tables import spill
from stagetune.training.store.ledger import Ledger
from tests.forecasting.live.by_hand import scores_by_hand
from tests.forecasting.live.test_score import BARS, CLOSES, changed, forecasts, promising, save, with_sizes
from tests.forecasting.made_up import write_config, write_data
from tests.support.runs import flip_a_byte, plan_of

DAYS = CLOSES["C"].index


@pytest.fixture
def config(tmp_path):
    write_data(tmp_path, BARS)
    return write_config(tmp_path, data={"lookback": 12, "horizon": 2}, predictor={"init": "none"})


def with_signal(table):
    """It knows a little of the return from the next open. Returns that too."""
    bars = {symbol: own.set_index("timestamp") for symbol, own in BARS.items()}
    after = [bars[row.symbol][row.origin :].iloc[1 : row.step + 1] for row in table.itertuples()]
    returns = np.array([own.close.iloc[-1] / own.open.iloc[0] - 1 if len(own) else 0 for own in after])
    return table.assign(signal=returns + np.random.default_rng(0).normal(0, 0.02, len(table))), returns


def numbers(document, *left_out):
    flat = pd.json_normalize(json.loads(json.dumps(document))).iloc[0].drop([*left_out], errors="ignore")
    lists = {name: numbers(dict(enumerate(own))) for name, own in flat.items() if isinstance(own, list)}
    return flat.drop(list(lists)).to_dict() | {
        f"{name}.{key}": it for name, own in lists.items() for key, it in own.items()
    }


def test_the_signals_rank_ic_is_that_of_the_returns_from_the_next_open(config):
    gapped = {symbol: bars.assign(open=(bars.open + bars.close) / 2) for symbol, bars in BARS.items()}
    write_data(config.parent, gapped)
    table, _ = with_signal(forecasts(range(-45, -2)))
    closes, opens = (
        pd.concat({s: own.set_index("timestamp")[name] for s, own in gapped.items()}, axis=1)
        for name in ("close", "open")
    )
    signals = table[table.step == 2].pivot(index="origin", columns="symbol", values="signal")
    by_hand = signals.rank(axis=1).corrwith((closes.shift(-2) / opens.shift(-1)).rank(axis=1), axis=1).dropna()
    ranking = stagetune.score(config, table)["ranking"]
    assert (ranking["step"], ranking["dates"], ranking["rank_ic"]) == (2, 43, pytest.approx(by_hand.mean()))
    assert 0 < ranking["interval"][0] < ranking["rank_ic"] < ranking["interval"][1]
    assert "ranking" not in stagetune.score(config, table.assign(signal=np.nan))


def test_a_backtest_trades_the_signal_of_a_table_that_has_medians_too(config):
    table = with_sizes(with_signal(forecasts(range(-12, -2)))[0])
    traded = pd.read_parquet(stagetune.backtest(config, table, top=2, rebalance=2)["signal"])["score"]
    given = table[table.step == 2].set_index(["origin", "symbol"]).signal
    assert len(traded) > 0
    assert traded.tolist() == pytest.approx(given[traded.index].tolist())


@pytest.mark.parametrize(("rows", "by"), [(500, "step"), (150, "symbol"), (300, "volatility")])
def test_pieces_give_the_scores_of_the_whole(config, monkeypatch, rows, by):
    """With 150, a symbol's rows are cut too."""
    ours = with_sizes(with_signal(forecasts(range(-45, 0)))[0]).sample(frac=1, random_state=0)
    ours.loc[ours.symbol < "D", ours.filter(like="volume").columns] = np.nan
    files = [save(ours, config.with_name("ours.csv")), save(forecasts(lean=0.02), config.with_name("theirs.csv"))]
    whole = stagetune.score(config, files, by=by)
    monkeypatch.setattr(spill, "PIECE_ROWS", rows)
    monkeypatch.setattr(sources, "_SAMPLED_ROWS", rows)
    assert numbers(stagetune.score(config, files, by=by)) == pytest.approx(numbers(whole))
    assert [table["versus"] for table in whole["tables"]] == [None, "worse"]


def test_a_spill_keeps_every_row_and_the_order_of_equal_keys(monkeypatch):
    monkeypatch.setattr(spill, "PIECE_ROWS", 50)
    rng, kept = np.random.default_rng(0), spill.Spill(["name", "time"])
    table = pd.DataFrame({"name": rng.choice([*"abcdefé", *"z" * 9], 600), "time": rng.integers(40, size=600)})
    kept.add(table.reset_index())
    pieces = list(kept)
    assert max(map(len, pieces)) <= 100
    back = pd.concat(piece.sort_values(["name", "time"], kind="stable") for piece in pieces)
    assert back["index"].tolist() == table.sort_values(["name", "time"], kind="stable").index.tolist()


class Recorded:
    """Nine weeks of records in periods of a week, by two versions."""

    def __init__(self, config, monkeypatch):
        monkeypatch.setattr("stagetune.training.forecasting.commands.score.periods._MOST_BARS", 7)
        self.config, self.table = config, with_sizes(with_signal(forecasts(range(-45, 0)))[0])
        self.ledger = Ledger(plan_of(config, committed=True).store.storage, "bars")
        for first in range(-45, -1, 4):
            self.add(DAYS[first : first + 4])

    def add(self, days):
        version = promising(0.0, 0.9)
        version.number = 1 + (days[0] >= DAYS[-21])
        record(self.ledger, self.table[self.table.origin.isin(days)], version)

    def track(self):
        """Also notes which entries were read for it."""
        plan = plan_of(self.config)
        ledger, self.read = Ledger(plan.store.storage, "bars"), set()
        ledger.table = lambda entry: self.read.add(ledger.entries().index(entry)) or Ledger.table(ledger, entry)
        with current_bars(plan) as bars:
            return Track(plan.config, ledger, bars, plan.cache)

    def assert_current(self, rel=1e-6):
        ours, whole = numbers(self.track().result().document()), numbers(stagetune.score(self.config))
        assert {"scored", "ranking.rank_ic", "targets.volume.skill.statistical.low"} <= ours.keys()
        whole = {name: whole[name] for name in ours if not isinstance(ours[name], str)}
        assert {name: ours[name] for name in whole} == pytest.approx(whole, rel=rel, abs=rel)


@pytest.fixture
def recorded(config, monkeypatch):
    write_data(config.parent, {symbol: bars[:-1] for symbol, bars in BARS.items()})
    return Recorded(config, monkeypatch)


def test_the_cache_follows_new_records_and_corrections_and_reads_no_others(recorded, config):
    recorded.track()
    assert len(recorded.read) == 11
    recorded.track()
    assert recorded.read == set()

    write_data(config.parent, BARS)
    recorded.add(DAYS[-1:])
    recorded.assert_current()
    assert recorded.read <= {9, 10, 11}

    split = changed("C", 0.25, slice(None))["C"].round({"close": 3}).assign(volume=BARS["C"].volume * 4)
    write_data(config.parent, {"C": split})
    recorded.track()
    assert recorded.read == set()

    write_data(config.parent, {"C": BARS["C"]} | changed("D", 1.004, [-38]))
    recorded.assert_current(rel=2e-3)  # the statistical model looks further back than a period's marks
    assert {1, 2} <= recorded.read < set(range(9))


def test_a_version_and_a_symbol_have_records_of_their_own(recorded, config):
    track, table = recorded.track(), recorded.table[recorded.table.origin < DAYS[-1]]
    rows = scores_by_hand(table, {symbol: closes[:-1] for symbol, closes in CLOSES.items()}, 12)[1]
    assert track.versions == [1, 2]
    assert track.cards(2)[0].metrics["model"]["pinball"] == pytest.approx(rows[rows.origin >= DAYS[-21]].pinball.mean())

    sums, symbols = rows.groupby("symbol")[["pinball", "walk"]].sum(), track.symbols().set_index("symbol")
    assert symbols.close_skill.to_dict() == pytest.approx((1 - sums.pinball / sums.walk).to_dict())
    cards, own = track.of_symbol("NA")
    assert [card.versus["baseline"].skill for card in cards] == pytest.approx(
        symbols.loc["NA"].filter(like="skill").tolist()
    )
    assert own.status.tolist() == ["scored"] * 42 + ["pending"] * 2
    assert own.outcome[:42].tolist() == pytest.approx(CLOSES["NA"][-43:-1].tolist())
    assert track.of_symbol("unknown")[0] == []
    with current_bars(plan_of(config)) as bars:
        assert set(track.newest(bars).origin) == {DAYS[-2]}


def test_a_restored_record_and_a_damaged_cache_are_scored_again(recorded, config):
    file = config.parent / f".stagetune/names/bars/ledger/tables/{recorded.ledger.entries()[3].table}.parquet"
    sound = file.read_bytes()
    flip_a_byte(file)
    assert recorded.track().result().census.counts["scored"] == 6 * 38
    file.write_bytes(sound)
    min(config.parent.glob(".stagetune/cache/names/bars/track/*.origins.parquet")).unlink()
    recorded.assert_current()
