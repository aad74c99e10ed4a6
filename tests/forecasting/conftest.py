from pathlib import Path

import pytest

from tests.forecasting.case import CASE
from tests.support.charts import blank_charts
from tests.support.runs import run_inline


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """The config of the shared test case, and its finished run. Do not change its store."""
    config = CASE.write(tmp_path_factory.mktemp("kronos"))
    with blank_charts():
        return config, run_inline(config)


@pytest.fixture
def small_model(small_run):
    return Path(small_run[1].model)
