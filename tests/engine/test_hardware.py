"""The probe's key, on a machine whose nvidia-smi is a stand-in."""

import sys

import pytest

from stagetune.training.config import hardware
from stagetune.training.config.schema import Runtime

SMALL, LARGE = "T4, 15360 MiB", "A100, 81920 MiB"
NVIDIA_SMI = """
import sys
fields = sys.argv[1].removeprefix("--query-gpu=").split(",")
for card, uuid in zip({cards}, ["GPU-aa11", "GPU-aa22", "GPU-bb33"]):
    known = dict(zip(["name", "memory.total", "uuid"], [*card.split(", "), uuid]))
    print(", ".join(known[field] for field in fields))
"""


@pytest.fixture
def key_with(tmp_path, monkeypatch):
    def forget():
        for remembered in filter(lambda it: hasattr(it, "cache_clear"), vars(hardware).values()):
            remembered.cache_clear()

    def key(visible, cards=(SMALL, SMALL, LARGE)):
        (tmp_path / "nvidia-smi").write_text(f"#!{sys.executable}{NVIDIA_SMI.format(cards=cards)}")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return hardware.describe(Runtime())

    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(hardware, "version", lambda _: "2.13.0")
    forget()
    yield key
    forget()


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("2", [LARGE]),
        ("2, 0", [LARGE, SMALL]),
        ("GPU-bb,GPU-aa22", [LARGE, SMALL]),
        ("MIG-12ab", ["MIG-12ab"]),
        ("2,-1,0", [LARGE]),
        ("2,3", [LARGE]),
        ("GPU-aa", []),
        ("NoDevFiles", []),
        ("", []),
    ],
)
def test_the_key_names_the_visible_gpus(key_with, visible, expected):
    key = key_with(visible)
    assert key["hardware"] == ("; ".join(expected) or hardware.processor())
    assert key["runtime.processes"] == max(1, len(expected))


def test_cards_of_one_kind_share_a_probe(key_with):
    assert key_with("0", [SMALL] * 3) == key_with("2", [SMALL] * 3)


def test_mixed_cards_share_none_since_cuda_may_put_the_fastest_first(key_with):
    assert key_with("0") != key_with("1")
