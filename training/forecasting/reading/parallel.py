"""Parses many files on every core. Other processes only fill the parse cache, so they decide no result and no error."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

import pyarrow as pa

from stagetune.training.forecasting.reading.parse_cache import Parser, ParseUnit
from stagetune.training.forecasting.reading.spill import Parsed

FILES_A_PROCESS = 500
"""About as many as are parsed while a process starts. Fewer would not repay it."""


def parse_on_every_core(
    parser: Parser, wanted: Sequence[ParseUnit], progress: Callable[[int, int], None]
) -> list[Parsed]:
    # By name, since a file that is listed twice must not have two writers.
    new = list({unit.name: unit for unit in wanted if not parser.has_seen(unit)}.values())
    count = min(pa.cpu_count(), len(new) // FILES_A_PROCESS)
    if count < 2:
        return parser.parse(wanted, progress)
    early, shared = new[:FILES_A_PROCESS], new[FILES_A_PROCESS:]
    own = early + shared[::count]
    with ExitStack() as stack:
        others = [_start(stack, parser, shared[number::count]) for number in range(1, count)]
        if parser.fill_cache(own, lambda done: progress(done, len(own))):
            for other in others:
                while other.poll() is None:
                    progress(len(own), len(own))
                    with suppress(subprocess.TimeoutExpired):
                        other.wait(1)
    return parser.parse(wanted, progress)


def _start(stack: ExitStack, parser: Parser, share: Sequence[ParseUnit]) -> "subprocess.Popen[bytes]":
    """Not through multiprocessing, which would fork a process that has threads, or run a user's script again."""
    with tempfile.TemporaryFile() as orders:
        pickle.dump((os.getpid(), parser, share), orders)
        orders.seek(0)
        command = [sys.executable, "-P", "-m", __name__]
        process = stack.enter_context(subprocess.Popen(command, stdin=orders, stderr=subprocess.DEVNULL))
    stack.callback(process.kill)
    return process


def main() -> None:
    parent, parser, share = pickle.load(sys.stdin.buffer)

    def end_with_the_parent(_: int) -> None:
        if os.getppid() != parent:
            sys.exit()

    pa.set_cpu_count(1)
    parser.fill_cache(share, end_with_the_parent)


if __name__ == "__main__":
    main()
