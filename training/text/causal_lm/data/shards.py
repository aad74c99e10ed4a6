"""A stream of tokens on disk, in NumPy shards that are memory-mapped when read."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter

from stagetune.training.pipeline.scores import SplitName

SHARD_TOKENS = 1 << 24
_INDEX = "streams.json"
_OPEN_SHARDS = 32  # each holds a file descriptor


class Stream(BaseModel):
    """The tokens of one split of one source, with an end-of-text token after each document."""

    source: str
    split: SplitName
    stem: str
    shard_tokens: int
    tokens: int = 0

    def shard(self, folder: Path, number: int) -> Path:
        return folder / f"{self.stem}-{number:05d}.npy"


_STREAMS = TypeAdapter(list[Stream])


def write_streams(folder: Path, streams: list[Stream]) -> None:
    (folder / _INDEX).write_bytes(_STREAMS.dump_json(streams, indent=1))


def read_streams(folder: Path, split: SplitName) -> list[Stream]:
    return [stream for stream in _STREAMS.validate_json((folder / _INDEX).read_bytes()) if stream.split == split]


def write_shards(folder: Path, stream: Stream, runs: Iterable[NDArray[np.int64]], vocabulary: int) -> None:
    """Fills an empty stream, and counts its tokens."""
    shard = np.empty(stream.shard_tokens, np.uint16 if vocabulary <= 1 << 16 else np.uint32)
    for tokens in runs:
        while len(tokens):
            number, filled = divmod(stream.tokens, len(shard))
            taken, tokens = np.split(tokens, [len(shard) - filled])
            shard[filled : filled + len(taken)] = taken
            stream.tokens += len(taken)
            if filled + len(taken) == len(shard):
                np.save(stream.shard(folder, number), shard)
    number, filled = divmod(stream.tokens, len(shard))
    if filled:
        np.save(stream.shard(folder, number), shard[:filled])


class ShardReader:
    def __init__(self, folder: Path, stream: Stream) -> None:
        self.stream = stream
        self._folder = folder
        self._shard = lru_cache(_OPEN_SHARDS)(self._open)

    def read(self, start: int, count: int) -> NDArray[np.int64]:
        """The stream is a ring: its last token ends a document, so its first may follow. Nothing needs padding."""
        tokens = np.empty(count, np.int64)
        filled = 0
        while filled < count:
            number, offset = divmod((start + filled) % self.stream.tokens, self.stream.shard_tokens)
            run = self._shard(number)[offset : offset + count - filled]
            tokens[filled : filled + len(run)] = run
            filled += len(run)
        return tokens

    def _open(self, number: int) -> NDArray[Any]:
        return np.asarray(np.load(self.stream.shard(self._folder, number), mmap_mode="r"))
