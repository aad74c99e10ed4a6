"""Points Prefect's client at a server, and asks whether it is there."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
from prefect import settings
from prefect.client.orchestration import get_client

_PATIENCE_SECONDS = 10


@contextmanager
def prefect_settings(**values: Any) -> Iterator[None]:
    """For this process and this block only: no profile is written."""
    with settings.temporary_settings({getattr(settings, name): value for name, value in values.items()}):
        yield


def problem_with(url: str) -> str | None:
    """Why this server cannot be used, if it cannot."""
    try:
        at_url = prefect_settings(PREFECT_API_URL=url, PREFECT_CLIENT_MAX_RETRIES=0)
        with at_url, get_client({"timeout": _PATIENCE_SECONDS}, sync_client=True) as client:
            client.hello()
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        if status == httpx.codes.FORBIDDEN:
            return "is another account's, or does not accept PREFECT_API_KEY"
        if status == httpx.codes.UNAUTHORIZED:
            return "wants a password (PREFECT_API_AUTH_STRING) or a key (PREFECT_API_KEY)"
        return f"answers with HTTP status {status}"
    except Exception:
        return "does not answer"
    return None
