import io
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch


@cache
def _one_pixel():
    from PIL import Image

    Image.new("1", (1, 1)).save(picture := io.BytesIO(), "png")
    return picture.getvalue()


@contextmanager
def blank_charts():
    """Rendering takes longer than a small run's training. The two dearest of a run's charts are not even composed."""
    from stagetune.training.forecasting.scoring import panels
    from stagetune.training.forecasting.stages import report

    without_chart = patch.object(panels, "draw_groups", lambda *_: _one_pixel())
    with (
        patch("matplotlib.figure.Figure.savefig", lambda _, buffer, **__: buffer.write(_one_pixel())),
        patch.object(report, "draw_fans", lambda *_: _one_pixel()),
        patch.object(report, "skill_panels", without_chart(report.skill_panels)),
    ):
        yield
