"""Measures Stagetune beside each of its peers, one benchmark after another. Leave the machine idle meanwhile.

Each also runs alone, with options of its own: python -m benchmarks.NAME --help
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--upstream", type=Path, help="a checkout of shiyu-coder/Kronos, for kronos_speed")
    parser.add_argument("--bars", type=Path, help="real price files, for precision and the forecasts' skill")
    given = parser.parse_args()
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks = {
            "kronos_speed": ["--upstream", given.upstream] if given.upstream else "--upstream PATH",
            "many_forecasts": [],
            "served": [],
            "causal_lm_speed": [],
            "chat_speed": [],
            "rerun": [],
            "start_up": [],
            "scaling": [],
            "score": [],
            "covariates": [],
            "pages": [],
            "ingest": [scratch],
            "volatility": [given.bars] if given.bars else "--bars PATH",
            "tails": [given.bars] if given.bars else "--bars PATH",
            "forecast_skill": [given.bars] if given.bars else "--bars PATH",
            "forecast_peers": [given.bars] if given.bars else "--bars PATH",
            "risk": [given.bars] if given.bars else [],
            "precision": [given.bars] if given.bars else "--bars PATH",
        }
        for name, arguments in benchmarks.items():
            print(f"\n## {name}\n", flush=True)
            if isinstance(arguments, str):
                print(f"Not run: it needs {arguments}.")
            elif subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=False).returncode:
                failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
