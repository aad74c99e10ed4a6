from pathlib import Path

import pytest

from tests.support.faults import Fault
from tests.support.runs import run_inline
from tests.support.s3 import s3_server
from tests.support.toy import write_toy

# A fixed micro-batch skips the probe, so that a run is one torchrun job.
RUNTIME = "runtime: {micro_batch: 4, checkpoint_every: 3}\n"


@pytest.fixture
def toy(tmp_path):
    return write_toy(tmp_path, RUNTIME)


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The weights of a one-process run that nothing happened to."""
    result = run_inline(write_toy(tmp_path_factory.mktemp("twin"), RUNTIME))
    return Path(result.model, "model.safetensors").read_bytes()


@pytest.fixture
def fault(tmp_path):
    return lambda at, do, **details: Fault(at, do, str(tmp_path / "fired"), **details)


@pytest.fixture(scope="module")
def new_bucket():
    with s3_server() as make:
        yield make
