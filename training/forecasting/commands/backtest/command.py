"""`stagetune backtest`."""

from typing import Any

import pandas as pd

from stagetune.training.base.redaction import redact_all
from stagetune.training.config.select import select
from stagetune.training.files.spreadsheet import as_text
from stagetune.training.forecasting.commands.backtest.backtest import Backtest
from stagetune.training.forecasting.commands.backtest.report import backtest_page
from stagetune.training.forecasting.commands.backtest.strategy import Options
from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.tables.matching import matched
from stagetune.training.forecasting.commands.tables.reading import read_tables
from stagetune.training.forecasting.config import forecast_config
from stagetune.training.forecasting.reading.settings import READING_KEYS
from stagetune.training.pipeline.plan import Plan
from stagetune.training.report.archive import Archive
from stagetune.training.report.layout import Page
from stagetune.training.report.page import REPORT_FILE

_FILES = {"positions": "positions.csv", "equity": "equity.csv", "signal": "signal.parquet", "report": REPORT_FILE}
_CONTENTS = {
    _FILES["positions"]: "the weights after each trade",
    _FILES["equity"]: "the returns so far at each close",
    _FILES["signal"]: "the signal that was ranked, as Qlib takes it",
}


def run_backtest(plan: Plan, forecasts: str | pd.DataFrame, options: Options) -> tuple[dict[str, Any], Page]:
    """Keeps the report and its tables in the store. Returns the command's JSON, and the page."""
    config = forecast_config(plan.config)
    tables = read_tables([forecasts], config.data, signals=True)
    with current_bars(plan) as bars:
        test = Backtest(matched(tables, bars), bars, options)

    trading = {
        "top": test.rule.top,
        "bottom": test.rule.bottom,
        "rebalance": test.rebalance,
        "cost_bps": options.cost_bps,
        "borrow_bps": options.borrow_bps,
    }
    table = forecasts if isinstance(forecasts, str) else "a DataFrame"
    given = redact_all({"table": table, **trading, **select(config, ["data.path", *READING_KEYS])})
    page, positions, signal = backtest_page(config.name, test, given, _CONTENTS), test.positions(), test.signal()
    files = {
        _FILES["positions"]: positions.assign(symbol=positions["symbol"].map(as_text)).to_csv(index=False).encode(),
        _FILES["equity"]: test.equity().to_csv(index=False).encode(),
        _FILES["signal"]: signal.to_parquet(),
    }
    plan.commit()
    question = [given, plan.data_digest, int(pd.util.hash_pandas_object(signal).sum())]
    folder = Archive(plan.store.storage, config.name).keep("backtest", question, page, files)
    document = {
        "name": config.name,
        **trading,
        **test.ours.model_dump(mode="json"),
        "benchmark_return": test.theirs.net_return,
        "benchmark": test.theirs.model_dump(mode="json"),
        "chance_of_edge": test.chance_of_edge,
        "break_even_bps": test.break_even_bps,
        "monthly_returns": test.monthly_returns,
        "quantile_returns": test.ranking.by_quantile(),
        "unfilled": test.portfolio.unfilled,
        "delayed": test.portfolio.delayed,
        "delisted": test.portfolio.delisted,
        "verdict": [callout.headline for callout in page.callouts],
        "warnings": list(page.warnings),
    }
    return document | {key: str(folder / file) for key, file in _FILES.items()}, page
