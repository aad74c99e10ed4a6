"""Loading through transformers, without its noise and with errors that name the fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from stagetune.training.base.errors import InputError
from stagetune.training.engine.quiet import quiet


@contextmanager
def loading(what: str, place: str) -> Iterator[None]:
    try:
        with quiet():
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # transformers, tokenizers and safetensors share no class of errors
        if "allocate" in str(error):  # torch has run out of memory: the files are not at fault
            raise
        if "trust_remote_code" in str(error):
            raise InputError(
                f"the {what} comes with code of its own, which is not run unless you allow it",
                place=place,
                fix="read that code; then set predictor.trust_remote_code=true (for predict, --trust-remote-code)",
            ) from None
        reason = " ".join(str(error).split())[:300]
        raise InputError(
            f"transformers cannot load the {what}: {reason}",
            place=place,
            fix=f"name a complete folder or a Hub id of a {what}",
        ) from error
