"""A DataFrame as a data file, named by its content. From there on it is data like any other."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stagetune.training.base.errors import InputError
from stagetune.training.base.filesystems import remove, replacing
from stagetune.training.files.frames import as_arrow
from stagetune.training.store.privacy import make_private
from stagetune.training.store.store import user_folder

_FILE = "series.parquet"  # bars without a symbol take their file's name, and `predict` calls such a table this
_KEPT_SECONDS = 7 * 86400


def frame_file(frame: object) -> Path:
    """Also deletes those that have not been asked for in a week."""
    if not isinstance(frame, pd.DataFrame):
        fix = "pass a table, or name files in data.path"
        raise InputError(f"this is a {type(frame).__name__}, not a pandas DataFrame", place="data", fix=fix)
    pq.write_table(as_arrow(frame).combine_chunks(), written := pa.BufferOutputStream())
    content = written.getvalue()
    make_private(root := user_folder().absolute() / "frames")
    file = root / hashlib.sha256(content).hexdigest()[:24] / _FILE
    if not file.exists():  # a file that is written again would stop a run that is reading it
        with replacing(file) as partial:
            partial.write_bytes(content)
    file.parent.touch()
    for other in root.glob(f"*/{_FILE}"):
        with suppress(FileNotFoundError):
            if other.parent.stat().st_mtime < time.time() - _KEPT_SECONDS:
                remove(other.parent)
    return file
