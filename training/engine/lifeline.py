"""Ties a process's life to its parent's, so that kill -9 of the parent leaves no orphan. Linux only."""

import ctypes
import signal
import sys
from collections.abc import Callable

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
"""Each asks a job to checkpoint and stop. SIGUSR1 is for Slurm, whose srun turns the other two into SIGKILL."""

_PR_SET_PDEATHSIG = 1


def signal_on_parent_death(number: int) -> Callable[[], object]:
    """A function for the child to call. It loads nothing, so it is safe between fork and exec."""
    if sys.platform != "linux":
        return lambda: None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(number))
