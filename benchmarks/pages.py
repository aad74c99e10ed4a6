"""Times the pages of a config with many symbols and a long record."""

import argparse
import tempfile
import time
from pathlib import Path

from starlette.testclient import TestClient

import stagetune
from benchmarks.score import BARS, arrive, write_bars, write_ledger
from stagetune.deployments.pages.app import pages_app

PATHS = ("", "?q=s00&sort=-close_skill", "/symbols/S0001", "/forecast.json", "/forecast.csv", "/record")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pages", description=__doc__)
    parser.add_argument("--symbols", type=int, default=3000)
    parser.add_argument("--origins", type=int, default=500, help="days of records")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        config = (folder := Path(scratch)) / "bars.yaml"
        write_bars(folder, 2)
        stagetune.run(config, ["head.steps=0", "promote.refit=false"])  # the pages need a version
        write_bars(folder, options.symbols)
        write_ledger(folder, range(BARS - 1 - options.origins, BARS - 1))
        pages = TestClient(pages_app({"bars": str(config)}, folder / "cache", None, patience=3600))

        def measure(label: str, path: str) -> None:
            started, used = time.monotonic(), time.process_time()
            size = len(pages.get(f"/stagetune/bars{path}").raise_for_status().content)
            seconds = f"{time.monotonic() - started:.2f} | {time.process_time() - used:.2f}"
            print(f"| {label} | {seconds} | {size / 1024:,.0f} |", flush=True)

        print("| Request | Seconds | CPU seconds | KB |\n|---|---|---|---|")
        measure("the first, with an empty cache", "")
        arrive(folder, BARS)
        write_ledger(folder, range(BARS - 1, BARS))
        measure("the first after a new day's forecasts", "")
        for path in PATHS:
            measure(f"`bars{path}`", path)


if __name__ == "__main__":
    main()
