"""An S3 server on loopback."""

import logging
import uuid
from contextlib import contextmanager

import pytest

SECRET = "planted-s3-secret-key"


@contextmanager
def s3_server():
    """Points this process and its children at the server, and yields a function that makes a bucket."""
    import s3fs
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()

    def new_bucket():
        name = f"b{uuid.uuid4().hex[:10]}"
        s3fs.S3FileSystem(skip_instance_cache=True).call_s3("create_bucket", Bucket=name)
        return f"s3://{name}"

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            yield new_bucket
        finally:
            s3fs.S3FileSystem.clear_instance_cache()
            server.stop()
