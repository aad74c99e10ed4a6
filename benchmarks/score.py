"""Takes the time and the peak memory of `stagetune score` on made-up forecasts, and of a large ledger's upkeep."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing import Process
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from stagetune.training.pipeline.plan import Plan

STEPS, BARS = 10, 1000
_MADE = "made.parquet"


def write_bars(folder: Path, symbols: int) -> None:
    import pandas as pd

    from benchmarks.made_up import made_up_bars

    days = pd.bdate_range("2020-01-01", periods=BARS)
    bars = pd.concat(made_up_bars(BARS, seed).assign(timestamps=days, symbol=f"S{seed:04}") for seed in range(symbols))
    bars.rename(columns={"timestamps": "origin"}).to_parquet(folder / _MADE, index=False)
    (folder / "bars.yaml").write_text("data: {path: bars.parquet}\npredictor: {init: none}\n")
    arrive(folder, BARS - 1)


def arrive(folder: Path, count: int) -> None:
    import pandas as pd

    bars = pd.read_parquet(folder / _MADE).rename(columns={"origin": "timestamps"})
    bars[bars.groupby("symbol").cumcount() < count].to_parquet(folder / "bars.parquet", index=False)


def forecasts(bars: "pd.DataFrame") -> "pd.DataFrame":
    """Of all three targets and with a signal, from each of these bars."""
    import numpy as np
    import pandas as pd

    from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES, QUANTILES

    table = bars.merge(pd.DataFrame({"step": range(1, STEPS + 1)}), "cross")
    noise = np.random.default_rng(0).normal(size=len(table))
    for level, score in zip(QUANTILES, NORMAL_SCORES, strict=True):
        table[f"close_q{level:02}"] = table["close"] * (1 + 1e-4 * noise + 0.002 * score * np.sqrt(table["step"]))
        if 1 < level < 99:
            spread = np.exp(0.01 * noise + 0.4 * score)
            table[f"range_q{level:02}"], table[f"volume_q{level:02}"] = 0.003 * spread, table["volume"] * spread
    ahead = table["origin"] + pd.to_timedelta(table["step"], "D")
    return table.assign(timestamp=ahead, last_close=table["close"], signal=noise, version=1, flags="")


def write_files(folder: Path, origins: int, kinds: list[str]) -> None:
    import pandas as pd
    import pyarrow as pa
    from pyarrow import csv

    bars = pd.read_parquet(folder / _MADE)
    table = forecasts(bars[bars["origin"].isin(bars["origin"][BARS - 1 - STEPS - origins : BARS - 1 - STEPS])])
    if "parquet" in kinds:
        table.to_parquet(folder / "forecasts.parquet", index=False)
    if "csv" in kinds:
        csv.write_csv(pa.Table.from_pandas(table), folder / "forecasts.csv")


def write_ledger(folder: Path, rows: range) -> None:
    """An entry for each day, as the schedule makes them."""
    import pandas as pd

    from stagetune.training.forecasting.commands.current import current_bars
    from stagetune.training.forecasting.commands.ledger.recording import record
    from stagetune.training.forecasting.commands.ledger.snapshots import ends_of, with_snapshots
    from stagetune.training.pipeline.scores import Comparison
    from stagetune.training.registry.registry import Version
    from stagetune.training.store.ledger import Ledger

    plan, made = _plan(folder), pd.read_parquet(folder / _MADE)
    ledger, tested = Ledger(plan.store.storage, "bars"), Comparison(probability=None, detail="", change=0)
    with current_bars(plan) as bars:
        for row in rows:
            version = Version.model_construct(number=1 + row // 60, metrics={}, versus_baseline=tested)  # type: ignore[call-arg]
            table = with_snapshots(forecasts(made[row::BARS]), ends_of(series[: row + 1] for series in bars))
            record(ledger, table, version, scheduled=True)


def check_record(folder: Path) -> None:
    """What a tick does with the ledger, apart from adding to it."""
    from stagetune.training.forecasting.commands.current import current_bars
    from stagetune.training.forecasting.commands.ledger.loading import all_rows_for
    from stagetune.training.forecasting.commands.ledger.snapshots import ends_of
    from stagetune.training.forecasting.commands.score.drift import drift_warning
    from stagetune.training.forecasting.config import forecast_config
    from stagetune.training.store.ledger import Ledger

    ledger = Ledger((plan := _plan(folder)).store.storage, "bars")
    with current_bars(plan) as bars:
        all_rows_for(ledger, ledger.entries(), ends_of(bars))
        drift_warning(forecast_config(plan.config), ledger, bars, plan.cache)


def read_as_pages_do(folder: Path) -> None:
    from stagetune.training.forecasting.commands.current import current_bars
    from stagetune.training.forecasting.commands.score.track import Track
    from stagetune.training.forecasting.config import forecast_config
    from stagetune.training.store.ledger import Ledger

    plan = _plan(folder)
    with current_bars(plan) as bars:
        track = Track(forecast_config(plan.config), Ledger(plan.store.storage, "bars"), bars, plan.cache)
        questions: dict[str, Callable[[], object]] = {
            "the whole record": lambda: track.result().document(),
            "a version's": lambda: track.result(track.versions[-1]).document(),
            "a symbol's": lambda: track.of_symbol("S0001"),
            "the newest forecasts": lambda: track.newest(bars),
        }
        for label, ask in questions.items():
            started, used = time.monotonic(), time.process_time()
            ask()
            print(f"| of which {label} | {time.monotonic() - started:.1f} | {time.process_time() - used:.1f} | |")


def _plan(folder: Path) -> "Plan":
    from stagetune.training.recipes import load_plan

    (plan := load_plan(folder / "bars.yaml", [])).commit()
    return plan


def elsewhere(function: Callable[..., None], *arguments: object) -> None:
    """Since a child's peak memory starts at its parent's."""
    (process := Process(target=function, args=arguments)).start()
    process.join()
    assert process.exitcode == 0


def measure(label: str, *words: object) -> str:
    """Returns what it printed."""
    started = time.monotonic()
    with subprocess.Popen(
        [sys.executable, *map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        assert child.stdout is not None
        printed, (_, status, usage) = child.stdout.read().decode(), os.wait4(child.pid, 0)
    assert status == 0, label
    seconds = f"{time.monotonic() - started:.1f} | {usage.ru_utime + usage.ru_stime:.1f}"
    print(f"| {label} | {seconds} | {usage.ru_maxrss / 1024:,.0f} |", flush=True)
    return printed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.score", description=__doc__)
    parser.add_argument("--symbols", type=int, default=2500)
    parser.add_argument("--origins", type=int, default=200, help=f"each has {STEPS} rows for each symbol")
    parser.add_argument(
        "--cases", nargs="+", default=["parquet", "csv", "ledger"], choices=["parquet", "csv", "ledger"]
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, count = Path(scratch), options.symbols * options.origins

        def score(label: str, *words: object) -> int:
            return int(
                json.loads(measure(label, "-m", "stagetune", "score", folder / "bars.yaml", *words, "--json"))["scored"]
            )

        def call(label: str, name: str) -> str:
            return measure(label, "-c", f"from benchmarks.score import *; {name}(Path({scratch!r}))")

        elsewhere(write_bars, folder, options.symbols)
        print(f"| {count * STEPS:,} rows | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|")
        if kinds := [kind for kind in ("parquet", "csv") if kind in options.cases]:
            elsewhere(write_files, folder, options.origins, kinds)
        for kind, by in ((kind, "symbol" if kind == "parquet" else "month") for kind in kinds):
            assert score(f"`score`, {kind}, by {by}", folder / f"forecasts.{kind}", "--by", by) == count
        if "ledger" in options.cases:
            elsewhere(write_ledger, folder, range(BARS - 1 - options.origins, BARS - 1))
            assert score("`score`, the ledger") == count - options.symbols * STEPS
            call("a tick's check, with an empty cache", "check_record")
            elsewhere(arrive, folder, BARS)
            elsewhere(write_ledger, folder, range(BARS - 1, BARS))
            call("the next day's", "check_record")
            print(call("a page's reading, with no new record", "read_as_pages_do"), end="")


if __name__ == "__main__":
    main()
