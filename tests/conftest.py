import os

import pytest

import stagetune  # noqa: F401  (switches the libraries' telemetry off before any of them loads)
from tests.support.paths import ROOT

# Tests run side by side, and some compare bytes, which depend on the number of threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTHONPATH"] = str(ROOT)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in [name for name in os.environ if name.startswith(("PREFECT_API_", "COMET_API_"))]:
    del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that share a trained demo go to one worker, so that it is trained once."""
    for item in items:
        if "demo" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-demo"))


@pytest.fixture(autouse=True, scope="session")
def _own_home(tmp_path_factory):
    """No test sees or touches the developer's Prefect profile, running server or caches."""
    home = tmp_path_factory.mktemp("home")
    os.environ["PREFECT_HOME"] = str(home / "prefect")
    os.environ["STAGETUNE_HOME"] = str(home / "stagetune")


@pytest.fixture
def toy(tmp_path):
    from tests.support.toy import write_toy

    return write_toy(tmp_path)
