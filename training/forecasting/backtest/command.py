"""`stagetune backtest`."""

from typing import Any

import pandas as pd

from stagetune.training.files.spreadsheet import as_text
from stagetune.training.forecasting.backtest.backtest import Backtest, check_options
from stagetune.training.forecasting.backtest.report import backtest_page
from stagetune.training.forecasting.config import forecast_config
from stagetune.training.forecasting.live.current import current_bars
from stagetune.training.forecasting.live.tables import read_forecasts
from stagetune.training.pipeline.plan import Plan
from stagetune.training.report.archive import Archive
from stagetune.training.report.layout import Page
from stagetune.training.report.page import REPORT_FILE

_FILES = {"positions": "positions.csv", "equity": "equity.csv", "signal": "signal.parquet", "report": REPORT_FILE}


def run_backtest(
    plan: Plan, forecasts: str | pd.DataFrame, top: int | None, rebalance: int | None, cost_bps: float
) -> tuple[dict[str, Any], Page]:
    """Keeps the report and its tables in the store. Returns the command's JSON, and the page."""
    config = forecast_config(plan.config)
    check_options(top, rebalance, cost_bps)
    table = read_forecasts([forecasts], config.data)
    with current_bars(plan) as bars:
        test = Backtest(table, bars, top, rebalance, cost_bps)

    page, positions = backtest_page(config.name, test), test.positions()
    files = {
        _FILES["positions"]: positions.assign(symbol=positions["symbol"].map(as_text)).to_csv(index=False).encode(),
        _FILES["equity"]: test.equity().to_csv(index=False).encode(),
        _FILES["signal"]: test.signal.to_frame().to_parquet(),
    }
    settings = {"top": test.top, "rebalance": test.rebalance, "cost_bps": cost_bps}
    plan.commit()
    question = [settings, int(pd.util.hash_pandas_object(test.signal).sum())]
    folder = Archive(plan.store.storage, config.name).keep("backtest", question, page, files)
    document = {
        "name": config.name,
        **settings,
        **test.ours.model_dump(mode="json"),
        "benchmark_return": test.theirs.net_return,
        "benchmark": test.theirs.model_dump(mode="json"),
        "chance_of_edge": test.chance_of_edge,
        "break_even_bps": test.break_even_bps,
        "unfilled": test.portfolio.unfilled,
        "delisted": test.portfolio.delisted,
        "verdict": [callout.headline for callout in page.callouts],
        "warnings": test.warnings,
    }
    return document | {key: str(folder / file) for key, file in _FILES.items()}, page
