"""What ranks send each other arrives as it was, and is never a pickle."""

import pickle
from collections import Counter, namedtuple
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from stagetune import StagetuneError
from stagetune.training.engine.wire import decode, encode

PLAIN = [
    None,
    [True, 2**70, 0.1 + 0.2, -0.0, float("nan"), float("-inf"), "é\n\ud800", b"\n\x00"],
    {((0, 1), (2, 4)): {"in": 0.5}, 3: [], None: {7}},
    ["list", ["array", 3]],
    (["a"], Counter(loss=-1.5, weight=0)),
    [np.float32(0.1), np.float64(0.1), np.int64(3), np.datetime64("2020-01-02", "us")],
    [np.arange(6, dtype=np.float32).reshape(2, 3).T, np.empty((0, 2)), np.array(["a", "bc"]), np.array(1.0)],
    [torch.arange(6, dtype=torch.bfloat16).view(2, 3).T, torch.tensor(1)],
]


@pytest.mark.parametrize("value", PLAIN)
def test_plain_data_arrives_as_it_was(value):
    assert repr(decode(encode(value))) == repr(value)


def test_a_table_arrives_as_it_was():
    times = pd.date_range("2020-01-01", periods=2, unit="us")
    table = pd.DataFrame({"symbol": ["A", "B"], "origin": times, "step": [1, 2], "close": [0.1, np.nan]})
    table = table.assign(version=pd.array([1, None], "Int64"), until=times.tz_localize("Asia/Tokyo"), flags="")
    pd.testing.assert_frame_equal(decode(encode([table, 1]))[0], table, check_exact=True)


@pytest.mark.parametrize("value", [Path(), np.array([None]), namedtuple("Pair", "a b")(1, 2)])
def test_anything_else_is_refused_by_name(value):
    with pytest.raises(StagetuneError, match=f"plain data only, and this is a {type(value).__name__}"):
        encode({"nested": [value]})


def test_a_pickle_is_not_read():
    np.save(objects := BytesIO(), np.array([None]))
    for message in (pickle.dumps([1]), b'["array", %d]\n%b' % (objects.tell(), objects.getvalue())):
        with pytest.raises(ValueError):
            decode(message)
