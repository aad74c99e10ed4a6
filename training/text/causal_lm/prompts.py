"""The INPUT of `predict`: a prompt as typed, or files of prompts."""

import os
import re
import sys

from stagetune.training.files.output import protect_inputs
from stagetune.training.files.packing import Readable, in_memory
from stagetune.training.files.text import encoding_if_needed, open_text
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.recipe import PredictRequest
from stagetune.training.pipeline.redaction import redact
from stagetune.training.pipeline.sources.listing import list_files
from stagetune.training.text.causal_lm.config import Data
from stagetune.training.text.causal_lm.data.documents import DocumentReader

# A mistyped file name must be an error, not a prompt.
_LIKE_A_FILE = re.compile(r"\w+://\S+|\S*\.(txt|md|jsonl?|ndjson|parquet|pq|csv|gz|bz2|xz|zst|zip)", re.IGNORECASE)


def read_prompts(request: PredictRequest) -> list[str]:
    typed = request.input
    files: list[Readable]
    if typed == "-":
        files = [in_memory("standard input", sys.stdin.buffer.read())]
    elif os.path.exists(typed) or _LIKE_A_FILE.fullmatch(typed):  # noqa: PTH110 (Path fails on a long prompt)
        protect_inputs(request.output, listed := list_files(typed))
        files = list(listed)
    else:
        return [typed]
    fields = request.data.get("text_field") or Data.model_fields["text_field"].default
    wanted = ["prompt", *([fields] if isinstance(fields, str) else fields)]
    prompts: list[str] = []
    for file in files:
        reader = DocumentReader(wanted, encoding_if_needed(file, request.data.get("encoding")))
        if reader.has_records(file):
            prompts += reader.texts(file)
        else:
            with open_text(file, reader.encoding) as lines:
                prompts += (line.removesuffix("\n") for line in lines if line.strip())
    if not prompts:
        raise InputError("there are no prompts", place=redact(typed), fix="write one prompt a line")
    request.tell(f"Prompts read from {files[0].name if typed == '-' else redact(typed)}: {len(prompts):,}")
    return prompts
