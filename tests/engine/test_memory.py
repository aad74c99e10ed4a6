"""What becomes of freed memory."""

import json
import platform
import sys

import pytest

from tests.support.commands import command

KEPT_MEGABYTES = """
import psutil
from stagetune.training.engine.memory import keeping_freed_memory

def after_a_batch():
    blocks = [b"x" * (16 << 20) for _ in range(20)]
    del blocks
    return psutil.Process().memory_info().rss >> 20

start = psutil.Process().memory_info().rss >> 20
with keeping_freed_memory():
    inside = after_a_batch()
print([inside - start, after_a_batch() - start])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told to keep memory")
def test_memory_is_kept_between_batches_and_not_afterwards():
    inside, afterwards = json.loads(command("-c", KEPT_MEGABYTES, program=[sys.executable]).stdout)
    assert inside > 300
    assert afterwards < 100
