import shutil
from datetime import datetime

import pytest

from stagetune.training.store.ledger import Entry, Ledger
from stagetune.training.store.storage import LocalStorage

FOLDER = "names/bars/ledger"


class Counting(LocalStorage):
    reads = 0

    def read(self, path):
        self.reads += 1
        return super().read(path)


def add(root, versions):
    ledger, day = Ledger(LocalStorage(root), "bars"), datetime(2024, 1, 1)
    for version in versions:
        ledger.add(lambda _, version=version: (Entry(version=version, first=day, last=day), b"table"))


def opened(root):
    """The versions that a new reader finds, and how many files it reads for them."""
    ledger = Ledger(storage := Counting(root), "bars")
    return [entry.version for entry in ledger.entries()], storage.reads


@pytest.fixture
def root(tmp_path):
    add(tmp_path, range(205))
    return tmp_path


def test_a_reader_takes_one_file_for_each_hundred_entries(root):
    assert opened(root) == (list(range(205)), 2 + 5)


@pytest.mark.parametrize("harm", [shutil.rmtree, lambda folder: (folder / "000100.json").write_text("{")])
def test_bundles_that_are_missing_or_damaged_lose_nothing_and_come_back(root, harm):
    harm(root / FOLDER / "bundles")
    assert opened(root)[0] == list(range(205))
    add(root, [205])
    assert opened(root) == (list(range(206)), 2 + 6)


def test_a_damaged_entry_is_read_from_its_bundle_and_still_reported_by_verify(root):
    (root / FOLDER / "000007.json").write_text("{")
    assert opened(root)[0] == list(range(205))
    (problem,) = Ledger(LocalStorage(root), "bars").verify()
    assert "000007.json" in problem


def test_a_bundle_does_not_bring_back_entries_that_were_removed(root):
    for number in range(199, 206):
        (root / FOLDER / f"{number:06d}.json").unlink()
    add(root, [1000, 1001])
    assert opened(root)[0] == [*range(198), 1000, 1001]
