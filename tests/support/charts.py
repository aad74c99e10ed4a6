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
    """Charts are composed but not rendered, which would take longer than a small run's training."""
    with patch("matplotlib.figure.Figure.savefig", lambda _, buffer, **__: buffer.write(_one_pixel())):
        yield
