"""A bare signal whose origins are early is refused with the shift that fits, and an honest one never is."""

import numpy as np
import pytest
from typer.testing import CliRunner

import stagetune
from stagetune import InputError
from stagetune.cli.main import app
from tests.forecasting.backtest.support import bars, gapping, signals, trade
from tests.forecasting.made_up import write_config, write_data

FRAMES = {f"S{seed}": gapping(seed, gap=0.005) for seed in range(8)}
RULES = {
    "reversal": lambda frame: -frame["close"].pct_change(),
    "momentum": lambda frame: frame["close"].pct_change(40),
    "crossing": lambda frame: frame["close"].ewm(span=12).mean() - frame["close"].ewm(span=26).mean(),
}


def early(rule, count):
    return signals(FRAMES, lambda frame: RULES[rule](frame).shift(-count))


@pytest.mark.parametrize("rule", RULES)
def test_the_refusal_names_the_shift_that_makes_the_signal_honest(rule):
    for count, shift in ((1, "1 bar later"), (3, "3 bars later")):
        with pytest.raises(InputError) as error:
            trade(FRAMES, early(rule, count))
        assert shift in error.value.fix
    assert abs(trade(FRAMES, early(rule, 0)).ours.gross_return) < 0.5


def test_so_it_does_for_a_signal_that_is_dated_at_the_start_of_its_week():
    table = signals(FRAMES, lambda frame: frame["close"].pct_change(5).shift(-5))
    with pytest.raises(InputError) as error:
        trade(FRAMES, table[table["origin"].dt.day_of_week == 4])
    assert "one row" in error.value.fix


def test_real_skill_is_not_refused():
    rng = np.random.default_rng(0)

    def skilled(frame):  # a correlation of 0.2 with the next bar, under much momentum
        coming = (frame["close"] / frame["open"] - 1).shift(-1)
        return coming + rng.normal(0, 0.05, len(frame)) + frame["close"].pct_change(5)

    assert trade(FRAMES, signals(FRAMES, skilled), top=2).ranking.correlations().mean() > 0.1


def test_nor_is_a_reversal_of_prices_that_bounce_or_knowledge_of_the_gap():
    closes = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, (8, 122)))
    bouncing = {f"S{number}": bars(own[:-1], own[1:]) for number, own in enumerate(closes)}
    assert trade(bouncing, signals(bouncing, RULES["reversal"])).ranking.correlations().mean() > 0.3
    gaps = signals(FRAMES, lambda frame: frame["open"].shift(-1) / frame["close"])
    assert abs(trade(FRAMES, gaps).ours.gross_return) < 0.5


@pytest.mark.usefixtures("without_plots")
def test_no_figure_is_printed_unless_the_signal_is_trusted(tmp_path):
    write_data(tmp_path, FRAMES)
    config, table = write_config(tmp_path), early("reversal", 1).assign(signal=lambda table: -table["signal"])
    table.to_csv(file := tmp_path / "early.csv", index=False)
    for command, options, is_refused in (
        ("backtest", [], True),
        ("score", [], True),
        ("backtest", ["--trust-signal"], False),
    ):
        done = CliRunner().invoke(app, [command, str(config), str(file), "--json", *options])
        assert (done.exit_code != 0, "return" in done.stdout) == (is_refused, not is_refused)
    trusted = stagetune.backtest(config, table, trust_signal=True)
    assert trusted["gross_return"] > 2
    assert "too good to be true" in " ".join(trusted["warnings"])
