"""The real gcsfs, against a stand-in for the few calls of Google's JSON API that it makes."""

import hashlib
import json
import re
from pathlib import Path

import fsspec
import pytest
from werkzeug import Response

from stagetune import InputError
from stagetune.training.sources.listing import list_files
from stagetune.training.store.storage import RemoteStorage
from tests.support.runs import ran, run_inline
from tests.support.serving import serving


def as_json(content, status=200):
    return Response(json.dumps(content), status, mimetype="application/json")


def error(status):
    return as_json({"error": {"code": status, "message": "No."}}, status)


class Bucket:
    def __init__(self):
        self.objects = {}
        self.refusal = None

    def answer(self, request):
        name = request.path.partition("/b/bucket/o/")[2]
        if self.refusal:
            return error(self.refusal)
        if request.method == "POST":
            return self._upload(request)
        if not name:
            return self._list(request.args.get("prefix", ""), request.args.get("delimiter"))
        if name not in self.objects:
            return error(404)
        if request.method == "DELETE":
            del self.objects[name]
            return Response(status=204)
        if request.args.get("alt") == "media":
            return Response(self.objects[name]).make_conditional(request, True, len(self.objects[name]))
        return as_json(self._describe(name))

    def _upload(self, request):
        boundary = request.mimetype_params["boundary"].encode()
        parts = re.split(rb"\n?--" + boundary, request.get_data())[1:3]
        details, content = (part.partition(b"\n\n")[2] for part in parts)
        name = json.loads(details)["name"]
        if request.args.get("ifGenerationMatch") == "0" and name in self.objects:
            return error(412)
        self.objects[name] = content
        return as_json(self._describe(name))

    def _list(self, prefix, delimiter):
        rests = [name.removeprefix(prefix) for name in sorted(self.objects) if name.startswith(prefix)]
        files = [self._describe(prefix + rest) for rest in rests if not delimiter or "/" not in rest]
        folders = {f"{prefix}{rest.partition('/')[0]}/" for rest in rests if delimiter and "/" in rest}
        return as_json({"kind": "storage#objects", "items": files, "prefixes": sorted(folders)})

    def _describe(self, name):
        content = self.objects[name]
        return {"bucket": "bucket", "name": name, "size": len(content), "etag": hashlib.sha256(content).hexdigest()}


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # it would ask for the bucket's type over gRPC
    with serving((bucket := Bucket()).answer) as url:
        monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "project": "test", "endpoint_url": url})
        yield bucket


def test_another_machine_gets_cache_hits(toy, bucket, tmp_path, undisturbed):
    run_inline(toy, "runtime.store=gs://bucket/store", f"runtime.cache={tmp_path}/first")
    cached = run_inline(toy, "runtime.store=gs://bucket/store", f"runtime.cache={tmp_path}/second")
    assert (ran(cached), Path(cached.model, "model.safetensors").read_bytes()) == ([], undisturbed)


def test_the_loser_of_a_race_sees_what_won(bucket, tmp_path):
    storage = RemoteStorage("gs://bucket/store", tmp_path)
    assert storage.create("events/1.json", b"ours")
    assert storage.children("events") == ["1.json"]
    bucket.objects["store/events/2.json"] = b"theirs"
    assert not storage.create("events/2.json", b"ours")
    assert storage.children("events") == ["1.json", "2.json"]


@pytest.mark.parametrize("url", ["gs://bucket/prices/A.csv", "simplecache::gs://bucket/prices/A.csv"])
def test_data_that_changes_is_seen_although_the_host_program_has_listed_it(bucket, url):
    bucket.objects["prices/A.csv"] = b"1"
    fsspec.filesystem("gs").ls("bucket/prices")
    bucket.objects["prices/A.csv"] = b"22"
    assert [file.size for file in list_files(url)] == [2]


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_blamed_on_the_credentials(bucket, tmp_path, status):
    bucket.refusal = status
    with pytest.raises(InputError, match="check the credentials"):
        RemoteStorage("gs://bucket/store", tmp_path).write("x.json", b"{}")
