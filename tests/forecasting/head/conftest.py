import shutil

import pytest

from tests.forecasting.head.support import MARKET, write_without_backbone
from tests.support.charts import blank_charts
from tests.support.runs import run_inline


@pytest.fixture(scope="session")
def market_run(tmp_path_factory):
    """The config and the refitted run of a head that has learnt what company tells. Do not change its store."""
    head = {"steps": 120, "batch_size": 128, "validate_every": 40}
    config = write_without_backbone(
        tmp_path_factory.mktemp("market"),
        MARKET,
        precision="fp32",
        head=head,
        validate={"origins": 2000},
        promote={"refit": True},
    )
    with blank_charts():
        return config, run_inline(config)


@pytest.fixture
def config(market_run, tmp_path):
    """A copy, with its store."""
    return shutil.copytree(market_run[0].parent, tmp_path / "copy") / market_run[0].name
