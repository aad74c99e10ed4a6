"""Made-up files in the forms of public bug reports, each with its right values in `cases/expected.json`."""

import json
from pathlib import Path

import pytest

from tests.forecasting.reading.support import inspected, read, refusal

CASES = Path(__file__).with_name("cases")
EXPECTED = json.loads((CASES / "expected.json").read_text())
COMPUSTAT = {"open": "prcod", "high": "prchd", "low": "prcld", "close": "prccd"}
SETTINGS = {
    "compustat.csv": {"columns": COMPUSTAT},
    "crsp_negative.csv": {"columns": {"high": "ASKHI", "low": "BIDLO", "close": "PRC"}},
    "jquants_v1.csv": {"adjust": True},
    "moex_history.csv": {"encoding": "cp1251"},
    "refinitiv.csv": {"columns": {"close": "TRDPRC_1"}},
    "tiingo_daily_ny.csv": {"timezone": "America/New_York"},
    "tushare_adj_factor.csv": {"adjust": True},
}


@pytest.mark.parametrize(("name", "settings"), [*((name, {}) for name in EXPECTED), *SETTINGS.items()])
def test_a_case_gives_its_right_values(name, settings):
    series = inspected(CASES / name, **settings)["series"]
    first, last = series[0]["first"], series[0]["last"]
    assert EXPECTED[name] == {
        "symbols": [each["symbol"] for each in series],
        "rows": sum(each["rows"] for each in series),
        "first": [first["timestamp"], first["close"]],
        "last": [last["timestamp"], last["close"], last["volume"]],
    }


def test_no_placeholder_is_left():
    for name in ("crsp_negative.csv", "close_only_days.csv"):
        assert (read(CASES / name)[["open", "high", "low", "close"]] > 40).all(axis=None)


@pytest.mark.parametrize(
    ("name", "cause"), [("close_only_wide.csv", "closes alone"), ("bybit_trades.csv", "trades, not bars")]
)
def test_what_is_not_bars_is_named(name, cause):
    assert cause in refusal(CASES / name)
