"""What the collector must leave alone, and that it works when it is most needed."""

import time
from pathlib import Path

import pytest

from stagetune.training.registry.collector import collect
from stagetune.training.registry.verify import verify
from stagetune.training.store import leases
from stagetune.training.store.records import encode
from tests.support.disk import disk_full_after
from tests.support.runs import interrupted_at, plan_of, ran, run_inline

DAY = 86400


def test_only_what_the_store_wrote_is_deleted(toy):
    here = f"runtime.store={toy.parent}"
    run_inline(toy, here)
    names = ["work/thesis.txt", "work/2024-1/notes/a.txt", "artifacts/plots/fan.png", "artifacts/plots/old/fan.png"]
    names += ["leases/flat.pdf", "leases/car.json", "leases/2023/flat.pdf", "names/list.txt", "cache/jobs/cv.txt"]
    names += ["cache/store/work/a.txt", f"artifacts/runs/{'a' * 24}/mine.txt", f"artifacts/runs/{'b' * 24}"]
    mine = [toy.parent / name for name in names] + [next(toy.parent.glob("work/*-1")) / "notes.txt"]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    assert ran(run_inline(toy, here)) == []
    assert [path for path in mine if not path.exists()] == []
    assert verify(plan_of(toy, here).store).problems == []


@pytest.mark.parametrize("ending", ["stopped", "killed", "without a trace"])
def test_unfinished_work_is_kept_for_a_week_from_its_stop(toy, monkeypatch, ending):
    interrupted_at(10, toy, "runtime.checkpoint_every=3")
    plan, now = plan_of(toy), time.time()
    (record,) = plan.runs.newest_first()
    changes = {"started": now - 8 * DAY} | ({} if ending == "stopped" else {"stopped": None})
    plan.runs.save(record.model_copy(update=changes))
    if ending == "killed":
        lease = leases.Lease(machine="far", pid=1, renewed=now)
        plan.store.storage.write(f"leases/{record.lease}.0123abcd.json", encode(lease))

    def checkpoints_after(days):
        monkeypatch.setattr(time, "time", lambda: now + days * DAY)
        collect(plan.store, plan.config)
        return list(toy.parent.glob(".stagetune/work/*/step-*"))

    assert checkpoints_after(6)
    assert bool(checkpoints_after(8)) == (ending == "without a trace")  # whose week began when it was first seen
    assert not checkpoints_after(14)


def test_gc_makes_room_on_a_disk_where_not_one_byte_can_be_written(toy):
    run_inline(toy)
    stray = Path(run_inline(toy, "predictor.steps=2").model).with_name("0123456789ab")
    stray.mkdir()
    (stray / "half").write_bytes(bytes(1000))
    plan = plan_of(toy)
    with disk_full_after(0):
        with plan.store.leases.hold("something"):
            assert plan.store.leases.live() == {"something"}
        assert collect(plan.store, plan.config).size == 1000
    assert not list(toy.parent.glob(".stagetune/leases/*"))


def test_versions_are_retired_once_there_is_room_to_say_so(toy, monkeypatch):
    models = [Path(run_inline(toy, f"predictor.steps={steps}").model) for steps in (20, 2, 3)]
    plan = plan_of(toy, "retention.models=1")
    create = plan.store.storage.create

    def create_if_there_is_room(*arguments):
        if models[1].exists():
            raise OSError(28, "No space left on device")
        return create(*arguments)

    monkeypatch.setattr(plan.store.storage, "create", create_if_there_is_room)
    assert collect(plan.store, plan.config).retired == [2]
    assert [model.exists() for model in models] == [True, False, True]
    assert verify(plan.store).problems == []
