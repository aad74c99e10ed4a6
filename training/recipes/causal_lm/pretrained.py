"""Loading through transformers, without its noise and with errors that name the fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from transformers.utils import logging

from stagetune.training.pipeline.errors import InputError


@contextmanager
def quiet() -> Iterator[None]:
    """Leaves transformers' logging as it was, since `stagetune.load` runs in users' own programs."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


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
