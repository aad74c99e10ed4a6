import shutil

import pytest

from tests.forecasting.live.schedule import arrive, schedule


@pytest.fixture
def config(small_run, tmp_path):
    shutil.copytree(small_run[0].parent, tmp_path, dirs_exist_ok=True)
    config = schedule(tmp_path / "bars.yaml")
    arrive(config, 320)
    return config
