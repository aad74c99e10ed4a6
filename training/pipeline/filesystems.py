"""Opening fsspec URLs the one way that is safe beside other writers."""

from typing import Any

from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.redaction import redact

_S3_PROTOCOLS = ("s3", "s3a")


def filesystem(url: str) -> tuple[Any, str]:
    """The file system for a URL, and the path within it."""
    import fsspec

    protocol = url.partition("://")[0]
    # A cached listing would hide what other machines have written.
    options: dict[str, Any] = {"use_listings_cache": False} if protocol in _S3_PROTOCOLS else {}
    try:
        remote, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        fix = "install the s3 extra: pip install '.[s3]'" if protocol in _S3_PROTOCOLS else str(error)
        raise InputError(f"{protocol}:// needs a package that is not installed", place=redact(url), fix=fix) from None
    except ValueError as error:
        raise InputError(redact(str(error)), place=redact(url), fix="use a path or an fsspec URL") from None
    return remote, path
