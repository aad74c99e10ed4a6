"""Several processes parse many files, and change neither the result nor the error."""

import shutil

import psutil
import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.reading import parallel, parse_cache
from tests.forecasting.reading.support import as_csv, made_up, write
from tests.forecasting.reading.test_cache import run


@pytest.fixture
def folder(tmp_path):
    for seed, symbol in enumerate("ABCDEF"):
        write(tmp_path / f"data/{symbol}.csv", as_csv(made_up(seed=seed)))
    return tmp_path


def use_two_processes(monkeypatch):
    monkeypatch.setattr(parallel, "FILES_A_PROCESS", 2)
    monkeypatch.setattr(parallel.pa, "cpu_count", lambda: 2)


def test_two_processes_share_the_files_and_write_the_same_bytes(folder, monkeypatch):
    alone, _ = run(folder)
    shutil.rmtree(folder / "cache")
    use_two_processes(monkeypatch)
    read_here, read = [], parse_cache._read_tables
    monkeypatch.setattr(
        parse_cache, "_read_tables", lambda unit, *rest: read_here.append(unit.name) or read(unit, *rest)
    )
    shared, events = run(folder)
    assert (shared, read_here) == (alone, ["A.csv", "B.csv", "C.csv", "E.csv"])
    assert "log" not in events  # none was left from an earlier run


def test_the_first_broken_file_is_named_whoever_met_it(folder, monkeypatch):
    use_two_processes(monkeypatch)
    for symbol in "DE":
        (folder / f"data/{symbol}.csv").write_text("")
    with pytest.raises(InputError, match=r"D\.csv: the file is empty"):
        run(folder)
    assert not [child for child in psutil.Process().children() if parallel.__name__ in child.cmdline()]
