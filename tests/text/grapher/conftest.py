import pytest

from stagetune.training.text.grapher.recipe import RECIPE
from tests.support.runs import run_inline

QUICK = ("predictor.steps=200", "predictor.validate_every=100", "runtime.micro_batch=8")


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's config, and the result of a shortened run of it."""
    config = RECIPE.write_demo(tmp_path_factory.mktemp("demo"))
    return config, run_inline(config, *QUICK)
