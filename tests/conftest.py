import compileall
import gc
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

import stagetune  # noqa: F401  (switches the libraries' telemetry off before any of them loads)
from tests.support.charts import blank_charts
from tests.support.paths import ROOT

# Tests run side by side, and some compare bytes, which depend on the number of threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTHONPATH"] = f"{ROOT}:{ROOT}/tests/support/site"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in [name for name in os.environ if name.startswith(("PREFECT_API_", "COMET_API_"))]:
    del os.environ[name]

gc.set_threshold(50_000)  # as the command line does

MEMORY = Path("/dev/shm")
ROOM = 8 << 30


def pytest_sessionstart():
    if "PYTEST_XDIST_WORKER" in os.environ:
        return
    # The store syncs every file that it writes, which on a disk is a sixth of a small run.
    if _has_room_in_memory() and "TMPDIR" not in os.environ:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(MEMORY))
    # Under PYTHONDONTWRITEBYTECODE, which many containers set, every process would compile the source again.
    for folder in ("stagetune", "deployments", "flows", "tasks", "training"):
        compileall.compile_dir(ROOT / folder, quiet=2)


def _has_room_in_memory():
    return MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > ROOM and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a trained demo or a fixture of their module go to one worker, so that it is made once."""
    for item in items:
        if "demo" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-demo"))
        elif _shares_a_fixture(item) and not any(map(item.get_closest_marker, ("xdist_group", "slow"))):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-{item.path.stem}"))


def _shares_a_fixture(item):
    return any(found[-1].scope == "module" for found in item._fixtureinfo.name2fixturedefs.values())


def pytest_collection_finish():
    gc.freeze()  # what has been imported lives for ever, and each search of it takes a second


@pytest.fixture(autouse=True, scope="session")
def _own_home(tmp_path_factory):
    """No test sees or touches the developer's Prefect profile, running server or caches."""
    home = tmp_path_factory.mktemp("home")
    os.environ["PREFECT_HOME"] = str(home / "prefect")
    os.environ["STAGETUNE_HOME"] = str(home / "stagetune")


@pytest.fixture(autouse=True)
def _charts_only_when_marked(request):
    """Shared fixtures and other processes render theirs."""
    with nullcontext() if request.node.get_closest_marker("charts") else blank_charts():
        yield


@pytest.fixture
def toy(tmp_path):
    from tests.support.toy import write_toy

    return write_toy(tmp_path)
