import pytest

from stagetune.training.forecasting.commands.backtest import report


@pytest.fixture
def without_plots(monkeypatch):
    """Drawing takes most of a small back-test's time."""
    for name in ("draw_equity", "draw_risk", "draw_quantiles"):
        monkeypatch.setattr(report, name, lambda *_: b"")
