import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import stagetune
from examples.regression.model import SquaredError
from stagetune.training.engine import probe
from tests.support.commands import command_json, stages_of
from tests.support.runs import run_inline
from tests.support.toy import write_rows

MB = 2**20
MEASURE = """
import pathlib, resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
pathlib.Path(sys.argv[1]).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


def probed(result):
    return json.loads(Path(result.stages[1].path, "micro_batch.json").read_text())["predictor"]["rows"]


@pytest.fixture
def sizes_tried(monkeypatch):
    tried, batch = [], SquaredError.batch
    monkeypatch.setattr(SquaredError, "batch", lambda self, draw: tried.append(len(draw.ids)) or batch(self, draw))
    return tried


def pretend_memory(monkeypatch, sizes_tried, limit, use):
    def peak(work):
        before = len(sizes_tried)
        work()
        return 100 * MB + (use() if len(sizes_tried) > before else 0)

    monkeypatch.setattr(probe, "gauge_for", lambda *_: SimpleNamespace(limit=limit, peak=peak))


def test_the_probe_stops_at_the_global_batch(toy):
    assert probed(run_inline(toy, "predictor.batch_size=37", "predictor.steps=0")) == 37


def test_the_probe_keeps_a_margin_and_never_tries_what_would_not_fit(toy, monkeypatch, sizes_tried):
    pretend_memory(monkeypatch, sizes_tried, 200 * MB, lambda: sizes_tried[-1] * MB)
    assert probed(run_inline(toy, "predictor.batch_size=200", "predictor.steps=0")) in range(63, 71)
    assert max(sizes_tried) <= 70


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED")])
def test_the_gpus_out_of_memory_error_means_too_big(toy, monkeypatch, sizes_tried, error):
    def use():
        if sizes_tried[-1] > 20:
            raise error
        return 0

    pretend_memory(monkeypatch, sizes_tried, 200 * MB, use)
    assert 8 <= probed(run_inline(toy, "predictor.batch_size=200", "predictor.steps=0")) < 20


def test_any_other_error_is_an_error(toy, monkeypatch):
    batch = SquaredError.batch
    monkeypatch.setattr(SquaredError, "batch", lambda self, draw: batch(self, draw)[:, : 1 if len(draw.ids) > 1 else 4])
    with pytest.raises(stagetune.StagetuneError, match="probe-batch-size: RuntimeError"):
        run_inline(toy)


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's units")
@pytest.mark.slow
def test_real_memory_stays_under_the_limit(toy):
    write_rows(toy.parent, 5000)
    # Each sample needs about half a megabyte, so the whole batch would take two gigabytes.
    large = ("predictor.width=25000", "predictor.batch_size=4000", "predictor.steps=4", "runtime.device=cpu")
    refused = command_json("run", toy, *large, "runtime.memory_limit=50MB", status=2)
    floor = int(re.search(r"needs about ([\d,]+) MB", refused["error"])[1].replace(",", ""))

    limit, peak_file = floor + 300, toy.with_name("peak")
    measuring = (sys.executable, "-c", MEASURE, peak_file, sys.executable, "-m", "tests.support.faults")
    document = command_json("run", toy, *large, f"runtime.memory_limit={limit}MB", program=measuring)
    found = json.loads(Path(stages_of(document)["probe-batch-size"]["path"], "micro_batch.json").read_text())
    assert 100 < found["predictor"]["rows"] < 2000
    assert floor + 100 < int(peak_file.read_text()) / 1024 < limit
