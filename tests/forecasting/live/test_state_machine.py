"""Runs, new and corrected bars, rollbacks, records, ticks and gc in a seeded order, with the same checks after each.

The ledger is held against a plain model of what it should contain, which knows when each bar was wrong.
"""

import random
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import stagetune
from stagetune.cli.main import app
from stagetune.training.forecasting.commands.ledger.loading import recorded
from stagetune.training.forecasting.commands.score.status import LEFT_OUT
from stagetune.training.forecasting.folder import load_card
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.locate import locate_model
from stagetune.training.registry.verify import verify
from tests.forecasting.case import CASE
from tests.forecasting.live.schedule import PRICES, ledger_of, predict_and_record, schedule, sent, tick
from tests.forecasting.made_up import walk, write_data
from tests.support.runs import interrupted_at, plan_of, run_inline

TRUE_BARS = {"AAA": walk(600, seed=1), "BBB": walk(600, seed=2)}
DAYS = TRUE_BARS["AAA"].timestamp
HORIZON = 2
DECK = {
    "new_bars": 7,
    "wrong_bar": 4,
    "correction": 3,
    "restatement": 2,
    "tick": 8,
    "tick_until": 1,
    "record": 4,
    "record_raw": 1,
    "run": 1,
    "run_that_promotes": 2,
    "run_until": 2,
    "run_without_refit": 1,
    "run_interrupted": 1,
    "rollback": 1,
    "gc": 2,
    "score": 1,
}


@dataclass(frozen=True)
class Made:
    slip: float
    last_close: float
    version: int
    is_seen: bool


class Machine:
    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.config = schedule(CASE.write(folder), retention={"models": 1})
        self.rows, self.scale, self.slip = (dict.fromkeys(TRUE_BARS, start) for start in (200, 1.0, 1.0))
        self.standing, self.last_sent, self.last_kept = {}, {}, {}
        self.files, self.learnt = {}, None
        self.write()
        self.run()

    def bars(self, symbol):
        bars = TRUE_BARS[symbol][: self.rows[symbol]].copy()
        bars[PRICES] *= self.scale[symbol]
        bars.loc[bars.index[-1], ["high", "close"]] *= self.slip[symbol]
        return bars.round(dict.fromkeys(PRICES, 4))

    def write(self):
        write_data(self.config.parent, {symbol: self.bars(symbol) for symbol in TRUE_BARS})

    def some_symbol(self):
        return self.random.choice(list(TRUE_BARS))

    def earlier_row(self):
        return min(self.rows.values()) - self.random.choice([2, 3, 40])

    def command(self, *words):
        return CliRunner().invoke(app, [*words, str(self.config)])

    def slip_at(self, symbol, row):
        return self.slip[symbol] if row == self.rows[symbol] - 1 else 1

    def expect(self, symbol, row, is_tick):
        """Whether a forecast from that bar should be added."""
        key, slip = (symbol, row), self.slip_at(symbol, row)
        old, is_seen = self.standing.get(key), DAYS[row] < self.used
        is_open = row == self.rows[symbol] - 1 and (not is_seen or not old or old.is_seen)
        stands = not old or (is_open and old.slip != slip)
        if stands:
            self.standing[key] = Made(slip, self.bars(symbol).close[row], self.version, is_seen)
        is_added = (self.last_sent.get(key), self.last_kept.get(key)) != (slip, slip) if is_tick else stands
        if is_added:
            self.last_kept[key] = slip
            self.last_sent |= {key: slip} if is_tick else {}
        return is_added

    def new_bars(self):
        newest = max(self.rows.values()) + self.random.choice([1, 1, 2, 9])
        for symbol in self.random.choice([TRUE_BARS, TRUE_BARS, [self.some_symbol()]]):
            self.rows[symbol], self.slip[symbol] = newest, 1.0
        self.write()

    def wrong_bar(self):
        self.slip[self.some_symbol()] = self.random.choice([1.15, 1.3])
        self.write()

    def correction(self):
        self.slip = dict.fromkeys(TRUE_BARS, 1.0)
        self.write()

    def restatement(self):
        self.scale[self.some_symbol()] *= self.random.choice([0.5, 0.99, 3])
        self.write()

    def tick(self):
        due = sum(self.expect(symbol, rows - 1, is_tick=True) for symbol, rows in self.rows.items())
        assert tick(self.config)["recorded"] == due
        if due:
            file = pd.read_csv(sent(self.config)[-1])
            assert file.symbol.tolist() == [symbol for symbol in TRUE_BARS for _ in range(HORIZON)]

    def tick_until(self):
        row = self.earlier_row()
        due = sum(self.expect(symbol, row, is_tick=True) for symbol in TRUE_BARS)
        assert tick(self.config, f"data.until={DAYS[row]:%F}")["recorded"] == due

    def record(self):
        new = sum(self.expect(symbol, rows - 1, is_tick=False) for symbol, rows in self.rows.items())
        assert f"Recorded {new} forecast" in predict_and_record(self.config).stderr

    def record_raw(self):
        assert isinstance(predict_and_record(self.config, "--raw").exception, stagetune.InputError)

    def run(self, *overrides):
        run_inline(self.config, f"warm_start={self.random.random() < 0.3}", *overrides)

    def run_that_promotes(self, *overrides):
        self.run("promote.confidence=0.001", f"seed={self.random.randrange(1000)}", *overrides)

    def run_until(self):
        self.random.choice([self.run, self.run_that_promotes])(f"data.until={DAYS[self.earlier_row()]:%F}")

    def run_without_refit(self):
        self.random.choice([self.run, self.run_that_promotes])("promote.refit=false")

    def run_interrupted(self):
        interrupted_at(5, self.config, f"seed={1000 + self.random.randrange(10**6)}")

    def rollback(self):
        is_possible = plan_of(self.config).registry.state().rollback_target is not None
        assert (self.command("models", "rollback").exit_code == 0) == is_possible
        self.learnt = None if is_possible else self.learnt

    def gc(self):
        assert self.command("store", "gc").exit_code == 0

    def score(self):
        if not self.standing:
            return
        document = stagetune.score(self.config)
        arrived = [
            made.slip == 1
            for (symbol, row), made in self.standing.items()
            if row + HORIZON < self.rows[symbol] and not made.is_seen
        ]
        assert (document["scored"], document["corrected"]) == (sum(arrived), len(arrived) - sum(arrived))
        assert sum(document[name] for name in ("scored", *LEFT_OUT)) == len(self.standing)

    def check_the_served_model(self):
        assert verify(plan_of(self.config).store).problems == []
        found = locate_model(RECIPES, self.config)
        assert found.warning is None
        assert np.isfinite(stagetune.load(self.config).predict(self.bars("AAA"), raw=True, paths=2).close).all()
        lineage = load_card(found.folder).lineage
        assert self.learnt is None or lineage.trained_until >= self.learnt
        self.learnt, self.used, self.version = lineage.trained_until, lineage.used_until, found.version.number

    def check_the_record(self):
        files = {file: file.read_bytes() for file in self.config.parent.glob(".stagetune/names/bars/ledger/**/*.*")}
        assert self.files.items() <= files.items()
        self.files, ledger = files, ledger_of(self.config)
        rows = recorded(ledger, ledger.entries()).itertuples()
        assert sorted((row.symbol, row.origin, row.step, row.last_close, row.version) for row in rows) == sorted(
            (symbol, DAYS[row], step + 1, made.last_close, made.version)
            for (symbol, row), made in self.standing.items()
            for step in range(HORIZON)
        )


def play(folder, seed, decks):
    machine = Machine(folder, seed)
    machine.check_the_served_model()
    first = machine.learnt
    steps = [name for name, count in DECK.items() for _ in range(count * decks)]
    machine.random.shuffle(steps)
    for number, step in enumerate([*steps, "new_bars", "correction", "run", "score"]):
        print(number, step)  # shown if it fails
        getattr(machine, step)()
        machine.check_the_served_model()
        machine.check_the_record()
    assert machine.learnt > first
    return machine


def test_a_short_history(tmp_path):
    machine = play(tmp_path, seed=0, decks=1)
    ledger = ledger_of(machine.config)
    assert recorded(ledger, ledger.entries()).revision.max() > 0  # so the seed reaches a replacement
    assert len(plan_of(machine.config).registry.state().retired) > 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 9))
def test_a_long_history(tmp_path, seed):
    play(tmp_path, seed, decks=2)
