"""Bars that arrive, and ticks that forecast from them."""

from unittest.mock import patch

import pandas as pd
import yaml
from typer.testing import CliRunner

from stagetune.cli.main import app
from stagetune.flows.forecast import pipeline
from stagetune.tasks.runtime.drivers.forecast import LiveForecast
from stagetune.training.forecasting.commands.ledger.loading import recorded
from stagetune.training.store.ledger import Ledger
from tests.forecasting.made_up import walk, write_data
from tests.support.runs import plan_of

PRICES = ["open", "high", "low", "close"]
BARS = {"AAA": walk(320, seed=1), "BBB": walk(320, seed=2)}


def arrive(config, rows, symbols=BARS):
    write_data(config.parent, {symbol: BARS[symbol][:rows] for symbol in symbols})
    return str(BARS["AAA"].timestamp[rows - 1].date())


def tick(config, *overrides):
    """As if the made-up bars were today's."""
    live = LiveForecast(config, overrides)
    with patch("stagetune.tasks.forecast.stale_feed", return_value=None):
        live.execute(pipeline)
    return live.document()


def ledger_of(config):
    return Ledger(plan_of(config).store.storage, "bars")


def kept(config):
    """Every stored row, doubles included."""
    ledger = ledger_of(config)
    return pd.concat(recorded(ledger, [entry]) for entry in ledger.entries())


def sent(config):
    return sorted((config.parent / "out").glob("*.csv"))


def predict_and_record(config, *options, bars="data"):
    return CliRunner().invoke(app, ["predict", str(config), str(config.parent / bars), "--record", *options])


def schedule(config, **sections):
    forecast = {"cron": "0 17 * * *", "output": "out"}
    settings = yaml.safe_load(config.read_text()) | {"promote": {"refit": True}, "forecast": forecast} | sections
    config.write_text(yaml.safe_dump(settings))
    return config
