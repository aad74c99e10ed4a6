"""The store and the data in S3, against moto's server."""

import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from werkzeug import Response

import stagetune
from stagetune.training.base.filesystems import filesystem
from stagetune.training.registry.verify import verify
from stagetune.training.store.storage import RemoteStorage
from tests.support.commands import command
from tests.support.runs import flip_a_byte, interrupted_at, plan_of, ran, run_inline, stage
from tests.support.s3 import SECRET
from tests.support.serving import serving
from tests.support.toy import write_rows

TRAINING = "finetune-predictor"


@pytest.fixture
def bucket(new_bucket):
    return new_bucket()


@pytest.fixture
def s3():
    return filesystem("s3://")[0]


@pytest.fixture
def machine(bucket, tmp_path):
    """Overrides for one of several machines that share only the bucket."""
    return lambda name: (f"runtime.store={bucket}/store", f"runtime.cache={tmp_path / name}")


def test_an_empty_machine_resumes_and_then_gets_cache_hits(toy, machine, undisturbed, bucket, s3):
    interrupted_at(10, toy, *machine("first"))
    resumed = run_inline(toy, *machine("second"))
    assert (ran(resumed), stage(resumed, TRAINING).resumed_from_step) == ([TRAINING, "validate"], 9)
    cached = run_inline(toy, *machine("third"))
    assert ran(cached) == []
    assert Path(cached.model, "model.safetensors").read_bytes() == undisturbed
    assert len(s3.glob(f"{bucket}/store/work/*/*/checkpoint.json")) <= 3
    assert not any(SECRET.encode() in s3.cat_file(path) for path in s3.find(bucket))


@pytest.mark.slow
def test_a_kill_mid_upload_is_finished_elsewhere(toy, machine, fault, undisturbed, tmp_path):
    command("run", toy, *machine("first"), env=fault("upload", "kill", after=1).environment(), status=-signal.SIGKILL)
    shutil.rmtree(tmp_path / "first")
    result = run_inline(toy, *machine("second"))
    assert stage(result, TRAINING).resumed_from_step == 20
    assert Path(result.model, "model.safetensors").read_bytes() == undisturbed


@pytest.mark.slow
def test_damage_in_the_cache_is_fetched_again_and_damage_in_the_bucket_is_rebuilt(toy, machine, undisturbed, s3):
    first = run_inline(toy, *machine("a"))
    flip_a_byte(Path(first.model, "model.safetensors"))
    again = run_inline(toy, *machine("a"))
    assert (ran(again), Path(again.model, "model.safetensors").read_bytes()) == ([], undisturbed)

    s3.pipe_file(f"{stage(first, TRAINING).path}/model.safetensors", undisturbed[::-1])
    assert verify(plan_of(toy, *machine("a")).store).problems
    assert ran(run_inline(toy, *machine("b"))) == [TRAINING]


def test_data_in_s3_is_followed_by_its_content(toy, bucket, s3):
    run_inline(toy)
    s3.put_file(str(toy.with_name("rows.json")), f"{bucket}/prices/rows.json")
    for location in ("prices", "prices/", "prices/*.json", "prices/rows.json"):
        assert ran(run_inline(toy, f"data.path={bucket}/{location}")) == []
    write_rows(toy.parent, 450)
    s3.put_file(str(toy.with_name("rows.json")), f"{bucket}/prices/rows.json")
    assert stage(run_inline(toy, f"data.path={bucket}/prices"), "cache-data").reason == "data: rows.json changed"


def test_the_first_writer_wins(toy, machine):
    storage = plan_of(toy, *machine("a"), committed=True).store.storage
    assert [storage.create("x.json", b"first"), storage.create("x.json", b"second")] == [True, False]
    assert storage.read("x.json") == b"first"


@pytest.fixture
def refusing(bucket, tmp_path, monkeypatch, s3):
    """A store whose server holds "first", and answers every write with an error in fewer words than Amazon's."""

    def storage(status, code):
        refusal = Response(f"<Error><Code>{code}</Code><Message>No.</Message></Error>", status)
        server = serving(lambda request: refusal if request.method == "PUT" else Response("first"))
        monkeypatch.setenv("AWS_ENDPOINT_URL", stack.enter_context(server))
        s3.clear_instance_cache()
        return RemoteStorage(f"{bucket}/store", tmp_path)

    with ExitStack() as stack:
        yield storage
    s3.clear_instance_cache()


def test_a_lost_race_is_known_by_its_status_alone(refusing):
    assert refusing(412, "PreconditionFailed").create("x.json", b"second") is False


def test_a_server_without_conditional_writes_is_not_blamed_on_the_network(refusing):
    with pytest.raises(stagetune.InputError, match="conditional writes"):
        refusing(501, "NotImplemented").create("x.json", b"second")


def test_a_passing_outage_is_retried(toy, machine, monkeypatch, s3):
    storage = plan_of(toy, *machine("a"), committed=True).store.storage
    failures, real = [ConnectionResetError()], s3.cat_file

    def flaky(path):
        if failures:
            raise failures.pop()
        return real(path)

    monkeypatch.setattr(s3, "cat_file", flaky)
    assert b"format" in storage.read("stagetune-store.json")
    assert not failures


def test_a_missing_bucket_is_named(toy, bucket):
    with pytest.raises(stagetune.InputError, match="create the bucket"):
        run_inline(toy, f"runtime.store={bucket}-missing/store")
