"""The real Comet library, writing archives or talking to a stand-in on loopback."""

import gzip
import json
import socket
import zipfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from stagetune.flows.sequential_finetune import pipeline
from stagetune.tasks.runtime.comet import tracking
from stagetune.tasks.runtime.drivers.finetune import prepare
from stagetune.tasks.runtime.journal import Observer
from stagetune.training.base.errors import InputError
from stagetune.training.report.curves import METRICS_FILE
from stagetune.training.store.storage import files_below
from tests.service.harness import web_server, write_config
from tests.support.runs import run_of, stage
from tests.support.toy import Toy
from tests.text.translation import case as translation

SECRET = "planted-s3cret-4711"
OFFLINE = "tracking.comet.offline=true"


@pytest.fixture(autouse=True)
def _own_comet_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("COMET_API_KEY", SECRET)
    monkeypatch.chdir(tmp_path)


def tracked(config, *overrides, observers=()):
    run = run_of(config, *overrides, observers=observers)
    run.journal.observers.insert(0, tracking.CometTracker(run.journal, run.config.tracking.comet))
    run.execute(pipeline)
    return run


class Archive:
    def __init__(self, file):
        with zipfile.ZipFile(file) as archive:
            self.content = b"".join(map(archive.read, archive.namelist()))
            self.experiment = json.loads(archive.read("experiment.json"))
            self._messages = [json.loads(line) for line in archive.read("messages.json").splitlines()]
        self.kinds = {message["type"] for message in self._messages}

    def payloads(self, key):
        return [message["payload"][key] for message in self._messages if key in message["payload"]]

    def metric(self, name):
        return {row["step"]: row["metricValue"] for row in self.payloads("metric") if row["metricName"] == name}


def archives(folder):
    found = map(Archive, (folder / "comet-offline").glob("*.zip"))
    return sorted(found, key=lambda archive: archive.experiment["start_time"])


def stored_losses(run):
    rows = map(json.loads, Path(stage(run.result(), "finetune-predictor").path, METRICS_FILE).read_text().splitlines())
    return {row["step"]: row["metrics"]["loss"] for row in rows if row["kind"] == "step"}


def test_an_archive_holds_the_whole_run_and_no_secret(toy):
    name = f"name=with-{SECRET}"
    tags = "tracking.comet.tags=[nightly, 'https://me:hunter2hunter2@host.example/']"
    run = tracked(toy, OFFLINE, "tracking.comet.log_model=true", "tracking.comet.project=p", tags, name)
    (archive,) = archives(toy.parent)

    assert archive.metric("train/loss") == stored_losses(run)
    for metric in ("learning_rate", "grad_norm", "samples_per_second"):
        assert len(archive.metric(f"train/{metric}")) == 20
    assert {0, 20} <= archive.metric("validation/loss").keys()
    assert list(archive.metric("model/loss").values()) == [run.result().metrics["model"]["loss"]]
    assert {row["paramName"]: row["paramValue"] for row in archive.payloads("param")}["predictor.steps"] == 20
    assert {"nightly", Toy.name, "finetune-predictor", "promoted"} <= set(archive.experiment["tags"])
    assert archive.experiment["project_name"] == "p"
    assert "Loss curves" in archive.payloads("htmlOverride")[0]
    assert any(file["fileName"].endswith(".safetensors") for file in archive.payloads("additional_params"))

    assert SECRET.encode() not in archive.content
    assert b"hunter2" not in archive.content
    assert len(archive.kinds) == 5, archive.kinds  # and so no code, output, git patch or details of the machine
    assert run.result().warnings == []

    tracked(toy, OFFLINE, "tracking.comet.project=p", name)
    assert len(archives(toy.parent)) == 1


def test_a_text_model_goes_to_a_private_archive_without_its_fingerprints(tmp_path):
    run = tracked(translation.write(tmp_path), OFFLINE, "tracking.comet.log_model=true", "predictor.steps=1")
    logged = {file["fileName"] for archive in archives(tmp_path) for file in archive.payloads("additional_params")}
    model = files_below(Path(run.result().model))
    assert model.keys() - logged == {"fingerprints.json"}
    assert (tmp_path / "comet-offline").stat().st_mode & 0o077 == 0
    assert (tmp_path / "comet-offline/.gitignore").read_text() == "*\n"


@pytest.mark.slow
def test_one_experiment_is_kept_across_resumes_and_gets_the_scores(toy):
    class StopAtStep12(Observer):
        def event(self, stage, event):
            if event["kind"] == "step" and event["step"] == 12:
                raise KeyboardInterrupt

    class StopAtValidate(Observer):
        def stage_started(self, stage, work, reason):
            if stage == "validate":
                raise KeyboardInterrupt

    for stop in (StopAtStep12(), StopAtValidate()):
        with pytest.raises(KeyboardInterrupt):
            tracked(toy, OFFLINE, "runtime.checkpoint_every=5", observers=[stop])
    run = tracked(toy, OFFLINE)
    tracked(toy, OFFLINE, "predictor.learning_rate=0.01")

    before, after, scored, another = archives(toy.parent)
    keys = [archive.experiment["offline_id"] for archive in (before, after, scored, another)]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert min(after.metric("train/loss")) > 1
    assert before.metric("train/loss") | after.metric("train/loss") == stored_losses(run)
    assert scored.metric("model/loss")


def test_online_the_metrics_reach_the_server(toy, monkeypatch):
    received = {}

    def answer(path, body):
        with suppress(gzip.BadGzipFile):
            body = gzip.decompress(body)
        received[path] = received.get(path, b"") + body
        return {"runId": "1", "version": "9.9.9", "is_alive_beat_duration_millis": 10000}

    monkeypatch.setattr(tracking, "_PATIENCE_SECONDS", 300)
    with web_server(answer) as url:
        monkeypatch.setenv("COMET_URL_OVERRIDE", f"{url}/clientlib/")
        run = tracked(toy, "tracking.comet.workspace=team")
    assert run.result().warnings == []
    assert json.JSONDecoder().raw_decode(received["/clientlib/logger/add/run"].decode())[0]["teamName"] == "team"
    assert received["/clientlib/batch/logger/experiment/metric"].count(b'"train/loss"') == 20
    assert b"predictor.steps" in received["/clientlib/batch/logger/experiment/parameter"]
    assert archives(toy.parent) == []


@pytest.mark.parametrize(("steps_a_second", "offline"), [(2, False), (200, False), (200, True)])
def test_only_steps_too_quick_for_comets_rate_limit_are_thinned(toy, monkeypatch, steps_a_second, offline):
    run = run_of(toy, f"tracking.comet.offline={offline}")
    clock, sent, total = SimpleNamespace(now=0.0), [], 150 * steps_a_second
    monkeypatch.setattr(tracking, "time", SimpleNamespace(monotonic=lambda: clock.now), raising=False)
    tracker = tracking.CometTracker(run.journal, run.plan.config.tracking.comet)
    monkeypatch.setattr(tracker, "_write", lambda stage, work, entry: sent.append((clock.now, entry)))
    tracker.stage_started("finetune-predictor", "work", "")
    for step in range(1, total + 1):
        clock.now, event = step / steps_a_second, {"step": step, "metrics": dict.fromkeys("abcdefgh", 1.0)}
        tracker.event("finetune-predictor", event | {"kind": "step", "total": total})
        tracker.event("finetune-predictor", event | {"kind": "validation"})

    steps = [entry["step"] for _, entry in sent if "train/a" in entry["metrics"]]
    if offline or steps_a_second == 2:
        assert len(sent) == 2 * total
    else:
        assert max(sum(8 for at, _ in sent if start <= at <= start + 60) for start in range(90)) < 12_000
        assert max(later - earlier for earlier, later in pairwise(steps)) < steps_a_second
    assert steps[-1] == total


def test_in_an_outage_the_run_ends_and_leaves_an_archive(toy, monkeypatch):
    monkeypatch.setattr(tracking, "_PATIENCE_SECONDS", 3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("COMET_URL_OVERRIDE", f"http://127.0.0.1:{silent.getsockname()[1]}/clientlib/")
        run = tracked(toy, "tracking.comet.project=p")
    (warning,) = run.result().warnings
    assert f"comet upload {toy.parent}/comet-offline/*.zip" in warning
    assert run.result().promoted
    assert archives(toy.parent)[0].metric("train/loss") == stored_losses(run)


def test_a_folder_that_cannot_be_written_is_a_warning(toy):
    result = tracked(toy, OFFLINE, f"tracking.comet.offline_folder={toy}/below-a-file").result()
    assert result.promoted
    assert "No Comet archive could be written" in result.warnings[0]


def test_a_missing_key_is_reported_before_any_work(tmp_path, monkeypatch):
    monkeypatch.delenv("COMET_API_KEY")
    config = write_config(tmp_path, tracking={"comet": {}})
    with pytest.raises(InputError, match="set COMET_API_KEY"):
        prepare(config, [], [])
    assert not (tmp_path / ".stagetune").exists()

    (tmp_path / ".comet.config").write_text("[comet]\napi_key = from-comet-login\n")
    assert isinstance(prepare(config, [], []).journal.observers[0], tracking.CometTracker)
