from pathlib import Path

import pytest

from stagetune.training.text.translation.recipe import RECIPE
from tests.support.runs import run_inline


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's config, and its run. No test may add to its store."""
    config = RECIPE.write_demo(tmp_path_factory.mktemp("translation-demo"))
    return config, run_inline(config, "runtime.micro_batch=64", "predictor.validate_every=999")


@pytest.fixture
def model(demo):
    return Path(demo[1].model)
