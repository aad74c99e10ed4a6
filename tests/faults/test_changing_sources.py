"""Whatever a stage reads may be replaced during a run. Nothing made from the new bytes may keep the old key."""

import hashlib
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import stagetune
from stagetune.training.sources import hub
from tests.support.runs import Interruption, Recorder, flip_a_byte, launch_inline, plan_of, run_inline, stage
from tests.support.toy import write_rows

TRAINING = "finetune-predictor"


def weights(result):
    return Path(result.model, "model.safetensors").read_bytes()


@pytest.fixture
def start(toy):
    """A starting model's folder, the settings that use it, a way to swap its weights, and what it should give."""
    one, other = (run_inline(toy, f"name=start{seed}", f"seed={seed}") for seed in (1, 2))
    folder = shutil.copytree(one.model, toy.parent / "start")
    overrides = (f"predictor.init={folder}", "runtime.checkpoint_every=2")
    return SimpleNamespace(
        overrides=overrides,
        replace=lambda: (folder / "model.safetensors").write_bytes(weights(other)),
        restore=lambda: (folder / "model.safetensors").write_bytes(weights(one)),
        expected=weights(run_inline(toy, *overrides, f"runtime.store={toy.parent}/elsewhere")),
    )


@pytest.mark.parametrize("moment", ["in an earlier stage", "as it starts", "and back", "before an interruption"])
def test_weights_replaced_during_a_run_leave_nothing_under_the_old_key(toy, start, moment):
    def launcher(spec, emit):
        def meddle(event):
            if event["kind"] == "step" and moment == "and back":
                start.restore()
            if event["kind"] == "step" and moment == "before an interruption" and event["step"] == 9:
                raise Interruption
            emit(event)

        if spec.stage == TRAINING:
            start.replace()
        launch_inline(spec, meddle)

    class Earlier(Recorder):
        def stage_finished(self, outcome):
            if moment == "in an earlier stage":
                start.replace()

    with pytest.raises(stagetune.InputError, match=r"start/model\.safetensors: it changed"):
        run_inline(toy, *start.overrides, launcher=launcher, observers=[Earlier()])
    start.restore()
    result = run_inline(toy, *start.overrides)
    assert (stage(result, TRAINING).resumed_from_step, weights(result)) == (None, start.expected)


def test_weights_replaced_once_they_have_been_read_cost_no_checkpoint(toy, start):
    meddler = Recorder(lambda _, event: event["kind"] == "step" and event["step"] == 5 and start.replace())
    with pytest.raises(stagetune.InputError, match="it changed"):
        run_inline(toy, *start.overrides, observers=[meddler])
    start.restore()
    result = run_inline(toy, *start.overrides)
    assert (stage(result, TRAINING).resumed_from_step, weights(result)) == (20, start.expected)


def test_a_parent_that_changes_between_two_stages_is_not_trained_from(toy):
    parent = Path(run_inline(toy, "warm_start=true").model)
    write_rows(toy.parent, 450)

    class Meddler(Recorder):
        def stage_finished(self, outcome):
            if outcome.name == "probe-batch-size" and not self.of_kind("done"):
                self.events.append({"kind": "done"})
                flip_a_byte(parent / "model.safetensors")

    result = run_inline(toy, "warm_start=true", observers=[Meddler()])
    assert plan_of(toy).registry.version(result.version).parent is None


def test_a_hub_models_cached_weights_are_checked(tmp_path, monkeypatch):
    (blob := tmp_path / hashlib.sha256(b"the weights").hexdigest()).write_bytes(b"the weights")
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.safetensors").symlink_to(blob)
    monkeypatch.setattr(hub, "_commit", lambda *_: "0" * 40)
    monkeypatch.setattr(hub, "_download", lambda *_: snapshot)
    source = hub.hub_source("some/model", "predictor.init")
    assert source.folder() == snapshot
    blob.write_bytes(b"other weights")
    with pytest.raises(stagetune.InputError, match="not what the Hub sent"):
        source.folder()
