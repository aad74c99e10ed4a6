import pytest

from stagetune.training.forecasting.recipe import Forecasting
from stagetune.training.pipeline.parts import Findings


@pytest.fixture(scope="module")
def undrawn_runs():
    """Drawing each run's own report is most of a tiny sweep's or replay's time, and is tested elsewhere."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Forecasting, "findings", lambda *_: Findings())
        patch.setattr("stagetune.training.report.page.loss_curves", lambda *_: None)
        yield
