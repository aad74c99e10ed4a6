"""Ties a process's life to its parent's, so that kill -9 of the parent leaves no orphan. Linux only."""

import ctypes
import platform
import signal
import sys
from collections.abc import Callable

from stagetune.training.base.errors import InputError

if platform.system() == "Windows":  # here, because whatever trains or serves imports this module
    raise InputError(
        "training needs Linux or macOS, for their signals, and this is Windows",
        fix="install WSL (`wsl --install`), and install and run Stagetune inside it",
    )

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
"""Each asks a job to checkpoint and stop. SIGUSR1 is for Slurm, whose srun turns the other two into SIGKILL."""

_PR_SET_PDEATHSIG = 1


def signal_on_parent_death(number: int) -> Callable[[], object]:
    """A function for the child to call. It loads nothing, so it is safe between fork and exec."""
    if sys.platform != "linux":
        return lambda: None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(number))
