import logging
import threading
from contextlib import contextmanager

from werkzeug import Request
from werkzeug.serving import make_server


@contextmanager
def serving(answer):
    """A web server on loopback. `answer` turns a request into a response. Yields its URL."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, Request.application(answer), threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
