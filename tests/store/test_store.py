import json
import os
import threading
import time
from pathlib import Path

import pytest

import stagetune
from stagetune.tasks.runtime.journal import Observer
from stagetune.training.config.select import restrict, select
from stagetune.training.registry.collector import collect
from stagetune.training.registry.verify import verify
from stagetune.training.store import leases
from stagetune.training.store.keys import CacheKey
from stagetune.training.store.records import encode
from tests.support.commands import wait_until
from tests.support.runs import Recorder, interrupted_at, plan_of, ran, run_inline, stage
from tests.support.toy import write_rows

TRAINING = "finetune-predictor"


def checkpoint_steps(toy):
    return sorted(int(path.name.split("-")[1]) for path in toy.parent.glob(".stagetune/work/*/step-*"))


def test_a_stage_cannot_read_a_setting_that_its_key_ignores(toy):
    config, reads = plan_of(toy).config, ("seed", "predictor", "!predictor.init")
    view = restrict(config, reads)
    assert view.predictor.steps == select(config, reads)["predictor.steps"] == 20
    for forbidden in (lambda: view.predictor.init, lambda: view.data.path, lambda: view.precision):
        with pytest.raises(AttributeError):
            forbidden()


def test_plan_writes_nothing(toy):
    assert {outcome.status for outcome in plan_of(toy).preview()} == {"pending"}
    assert not toy.with_name(".stagetune").exists()


def test_if_two_attempts_finish_the_first_manifest_wins(toy):
    artifacts = plan_of(toy, committed=True).store.artifacts
    cache_key = CacheKey(kind="race", version=1, settings={}, inputs={})
    outputs = [artifacts.begin(cache_key) for _ in range(2)]
    for output, text in zip(outputs, ("first", "second"), strict=True):
        (output / "result").write_text(text)
    manifests = [artifacts.publish(cache_key, 1, output, {}, []) for output in outputs]
    assert [(artifacts.open(manifest) / "result").read_text() for manifest in manifests] == ["first", "first"]
    assert not outputs[1].exists()


def test_force_trains_afresh_and_leaves_the_registered_model_its_files(toy):
    first = run_inline(toy)
    forced = run_inline(toy, force=[TRAINING])
    assert ran(forced) == [TRAINING]  # the same bytes, so nothing follows
    assert (stage(forced, TRAINING).reason, stage(forced, TRAINING).resumed_from_step) == ("forced", None)
    assert forced.model != first.model
    assert Path(first.model, "model.safetensors").exists()
    with pytest.raises(stagetune.InputError, match="no stage 'finetune'"):
        run_inline(toy, force=["finetune"])


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(toy, monkeypatch):
    monkeypatch.setattr("stagetune.training.sources.listing._CLOCK_TICK", -1)
    run_inline(toy)
    rows = toy.with_name("rows.json")
    before = rows.stat()
    rows.write_text(rows.read_text().replace("1", "2", 1))
    os.utime(rows, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert plan_of(toy).preview()[0].reason == "data: rows.json changed"


def test_data_that_changes_under_a_run_is_not_stored_under_its_old_key(toy):
    class Updater(Observer):
        def stage_started(self, *_):
            write_rows(toy.parent, 450)

    with pytest.raises(stagetune.InputError, match="changed while it was being read"):
        run_inline(toy, observers=[Updater()])
    write_rows(toy.parent)
    assert plan_of(toy).preview()[0].status == "pending"


def test_a_newer_store_is_refused(toy):
    run_inline(toy)
    (toy.parent / ".stagetune/stagetune-store.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(stagetune.InputError, match=r"(?s)format 99.*upgrade"):
        plan_of(toy)


def test_a_folder_with_other_peoples_files_is_not_taken_for_a_store(toy):
    (toy.parent / "work/thesis").mkdir(parents=True)
    with pytest.raises(stagetune.InputError, match="not a store"):
        run_inline(toy, f"runtime.store={toy.parent}")
    assert (toy.parent / "work/thesis").exists()


def test_a_lease_makes_others_wait_until_it_is_released_or_stale(toy):
    store = plan_of(toy, committed=True).store
    order, waiting = [], threading.Event()

    def second():
        with store.leases.hold("key", waiting.set):
            order.append("second")

    with store.leases.hold("key"):
        thread = threading.Thread(target=second)
        thread.start()
        assert waiting.wait(60)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]

    for age, held in ((0, True), (leases.EXPIRY_SECONDS + 1, False)):
        store.storage.write(
            "leases/key.far.json", encode(leases.Lease(machine="far", pid=1, renewed=time.time() - age))
        )
        assert store.leases.is_held("key") is held


def test_a_held_lease_is_renewed(toy, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.01)
    with plan_of(toy, committed=True).store.leases.hold("key"):
        (file,) = toy.parent.glob(".stagetune/leases/key.*")
        first = file.read_text()
        wait_until(lambda: file.read_text() != first)


def test_pruning_keeps_the_best_and_the_latest_checkpoints(toy):
    noisy = ("predictor.learning_rate=1", "predictor.schedule=constant", "runtime.checkpoint_every=1")
    result = run_inline(toy, *noisy, "retention.latest=3")
    best = int(stage(result, TRAINING).summary.split("best at step ")[1].split()[0])
    assert best < 18
    assert checkpoint_steps(toy) == [best, 18, 19, 20]
    run_inline(toy, *noisy, "retention.latest=1")
    assert checkpoint_steps(toy) == [best, 20]


def test_gc_frees_only_what_nothing_reaches(toy):
    models = [Path(run_inline(toy, f"predictor.steps={steps}").model) for steps in (5, 20, 100, 2, 3)]
    plan = plan_of(toy, "retention.models=1")
    assert plan.registry.state().champions == [1, 2, 3]

    preview = collect(plan.store, plan.config, dry_run=True)
    assert preview.retired == [1, 4]
    assert all(model.exists() for model in models)
    assert collect(plan.store, plan.config) == preview
    assert [model.exists() for model in models] == [False, True, True, False, True]
    assert verify(plan.store).problems == []
    assert ran(run_inline(toy, "predictor.steps=100")) == []


def test_gc_spares_other_names_and_work_that_can_be_resumed(toy):
    run_inline(toy, "name=other", "seed=1")
    interrupted_at(10, toy, "seed=2", "runtime.checkpoint_every=3")
    run_inline(toy, "retention.models=1")
    assert ran(run_inline(toy, "name=other", "seed=1")) == []
    assert stage(run_inline(toy, "seed=2"), TRAINING).resumed_from_step == 9


def test_gc_and_verify_are_safe_at_every_moment_of_a_live_run(toy):
    other = plan_of(toy, "retention.models=1", "retention.latest=0", "retention.best=0", committed=True)
    problems = []

    def meddle(*_):
        collect(other.store, other.config)
        problems.extend(verify(other.store).problems)

    result = run_inline(toy, "runtime.checkpoint_every=1", observers=[Recorder(meddle)])
    assert ran(result) == ["cache-data", "probe-batch-size", TRAINING, "validate"]
    assert {outcome.reason for outcome in result.stages[:4]} == {"not done before"}
    assert problems == []
    assert ran(run_inline(toy)) == []
