"""Acting as another account on this machine, which takes root."""

import os
import subprocess
import sys

import pytest

NOBODY = 65534

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another account")

# The interpreter may lie where that account cannot read, so it changes over once its imports are done.
_PREAMBLE = f"""
import encodings.idna, http.client, os, socket, sys
os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})
"""


def as_nobody(script, *arguments):
    """What the script prints. It has http.client, os, socket and sys."""
    command = [sys.executable, "-c", _PREAMBLE + script, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout
