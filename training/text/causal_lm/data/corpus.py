"""The cache-data stage: each source's text, split, in one Parquet file a split."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, TypeAdapter

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import SplitName
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.config import CausalLMConfig, Data
from stagetune.training.text.causal_lm.data.documents import DocumentReader
from stagetune.training.text.causal_lm.data.files import HELD_OUT_FILES, source_names
from stagetune.training.text.causal_lm.data.pieces import Piece, cut, split_pieces
from stagetune.training.text.data_files import Files, Overlap
from stagetune.training.text.fingerprints import Fingerprints, Marks, text_marks
from stagetune.training.text.leaks import Screen
from stagetune.training.text.splits import HELD_OUT, SPLITS

PASSAGE_LENGTH = 1000
_STRETCHES = 16
_TELLING_LINE = 20  # characters; shorter lines recur by chance
_INDEX = "corpus.json"
_ROW_GROUP_CHARACTERS = 1 << 22
_SCHEMA = pa.schema([("text", pa.string()), ("first", pa.bool_()), ("last", pa.bool_())])


class Part(BaseModel):
    """One split of one source."""

    source: str
    split: SplitName
    stem: str
    """Its file's name. Not the source's, which may differ from another only in case."""

    documents: int = 0
    characters: int = 0
    chats: bool = False


_PARTS = TypeAdapter(list[Part])


class Tally:
    """Reads the files, counting what goes into each part."""

    def __init__(self, data: Data, files: Files) -> None:
        self.reader = DocumentReader.for_data(data)
        self._shares = data.split.shares()
        self._files = files
        self._parts: dict[tuple[str, SplitName], Part] = {}
        self.sources = source_names(files)
        self._overlap = Overlap(files, "lines")

    @property
    def chats(self) -> bool:
        return self.reader.found == "chat"

    @property
    def parts(self) -> list[Part]:
        return sorted(self._parts.values(), key=lambda part: (part.source, SPLITS.index(part.split)))

    def pieces(self, checked: bool = True) -> Iterator[tuple[Part, Piece]]:
        """Unless `checked`, a held-out split may come out empty."""
        given = [split for split in HELD_OUT if split in self._files]
        reader = self.reader.afresh()  # its findings are counted below
        for split in given:
            for _, piece in split_pieces(reader, self._files[split], {}):
                self._note_overlap(split, piece, reader)
        for role, source in self.sources.items():
            for split, piece in split_pieces(self.reader, self._files[role], self._shares):
                if given and split == "train":
                    self._note_overlap(split, piece, self.reader)
                yield self._count(source, split, piece), piece
        owner = HELD_OUT_FILES if len(self.sources) > 1 else next(iter(self.sources.values()))
        for split in given:
            for _, piece in split_pieces(self.reader, self._files[split], {}):
                yield self._count(owner, split, piece), piece
        self._require_training_text()
        if checked:
            self._require_held_out_text()

    def warnings(self) -> list[str]:
        empty = [
            f"no document of {source} fell into the {split} split; raise data.split.{split} to score it"
            for source in self.sources.values()
            for split in SPLITS
            if self._shares.get(split) and (source, split) not in self._parts
        ]
        return [*self.reader.warnings(), *self._overlap.warnings(), *empty]

    def _note_overlap(self, split: SplitName, piece: Piece, reader: DocumentReader) -> None:
        """Text goes by line, since a held-out file may be an excerpt of a training document."""
        if reader.found == "chat":
            self._overlap.unit = "prompts"
            self._overlap.add(split, Chat.from_json(piece.text).identity)
            return
        for line in map(str.strip, piece.text.split("\n")):
            if len(line) >= _TELLING_LINE:
                self._overlap.add(split, line)

    def _count(self, source: str, split: SplitName, piece: Piece) -> Part:
        if (source, split) not in self._parts:
            stem = f"{len(self._parts)}-{split}"
            self._parts[source, split] = Part(source=source, split=split, stem=stem, chats=self.chats)
        part = self._parts[source, split]
        part.documents += piece.last
        part.characters += len(piece.text)
        return part

    def _require_training_text(self) -> None:
        for source in self.sources.values():
            if (source, "train") not in self._parts:
                fix = "check that its files are not empty, and that data.text_field names the text"
                fix = "check that its chats have answers, and that their prompts differ" if self.chats else fix
                raise InputError(f"the source '{source}' has no text to train on", place="data.path", fix=fix)

    def _require_held_out_text(self) -> None:
        for split in ("validation", "test") if "test" in self._files else ("validation",):
            if not any(part.split == split for part in self.parts):
                cause = f"the {split} split has no text"
                if split in self._shares:
                    whole = "chats, and those with the same prompt stay together" if self.chats else "documents"
                    cause += f": there are too few to hold any out ({sum(it.documents for it in self.parts):,} {whole})"
                fix = "add data, raise its share, or name files that hold text"
                raise InputError(cause, place=f"data.split.{split}", fix=fix)


class _PartWriter:
    def __init__(self, path: Path) -> None:
        self._file = pq.ParquetWriter(path, _SCHEMA, compression="zstd", use_dictionary=False, write_statistics=False)
        self._held: list[Piece] = []
        self._characters = 0

    def add(self, piece: Piece) -> None:
        self._held.append(piece)
        self._characters += len(piece.text)
        if self._characters >= _ROW_GROUP_CHARACTERS:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._file.close()

    def _flush(self) -> None:
        if self._held:
            self._file.write_table(pa.table(list(map(list, zip(*self._held, strict=True))), schema=_SCHEMA))
        self._held, self._characters = [], 0


def cache_data(job: Job[CausalLMConfig]) -> None:
    tally = Tally(job.config.data, job.files)
    size, read = sum(file.size for files in job.files.values() for file in files), 0
    with ExitStack() as stack:
        writers: dict[str, _PartWriter] = {}
        for part, piece in tally.pieces():
            if part.stem not in writers:
                writers[part.stem] = _PartWriter(job.output / f"{part.stem}.parquet")
                stack.callback(writers[part.stem].close)
            writers[part.stem].add(piece)
            before, read = read, read + len(piece.text)
            if read >> 20 > before >> 20:
                job.progress(min(read, size), size, "reading")  # roughly: a character is not a byte
    (job.output / _INDEX).write_bytes(_PARTS.dump_json(tally.parts, indent=1))
    job.progress(size, size, "fingerprinting")
    Fingerprints.of(job.output, marks).write(job.output)
    for warning in tally.warnings():
        job.warn(warning)
    if left_out := +tally.reader.left_out:
        job.log("Fields left out of the chats: " + ", ".join(f"{name} ({count:,})" for name, count in left_out.items()))
    held_out = sum(part.characters for part in tally.parts if part.split != "train")
    amount = f"{sum(part.documents for part in tally.parts):,} chats" if tally.chats else f"{read:,} characters"
    job.note(summary=f"{amount}, {held_out / read:.0%} held out", repairs=dict(tally.reader.repairs))


class Corpus:
    """The output of cache-data."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parts = _PARTS.validate_json((folder / _INDEX).read_bytes())
        self.chats = self._parts[0].chats

    def parts(self, *splits: SplitName) -> list[Part]:
        return [part for part in self._parts if part.split in splits]

    def card_fields(self) -> dict[str, Any]:
        """For a model of these chats: the system message that all of them have, if they do."""
        if not self.chats:
            return {}
        systems = (Chat.from_json(text).system for text in self.texts("train"))
        first = next(systems)
        return {"chat": True, "system": first if first and all(it == first for it in systems) else None}

    def batches(self, part: Part) -> Iterator[list[Piece]]:
        """A few million characters at a time."""
        with pq.ParquetFile(self._folder / f"{part.stem}.parquet") as file:
            for group in range(file.num_row_groups):
                columns: list[Any] = file.read_row_group(group, use_threads=False).columns
                yield list(map(Piece, *(column.to_pylist() for column in columns)))

    def texts(self, split: SplitName) -> Iterator[str]:
        return (piece.text for part in self.parts(split) for batch in self.batches(part) for piece in batch)

    def training_sample(self, characters: int) -> Iterator[str]:
        """About that much, in equal shares from the sources."""
        parts = self.parts("train")
        return (passage.text for part in parts for passage in self.passages(part, characters // len(parts)))

    def passages(self, part: Part, characters: int) -> Iterator[Piece]:
        """The whole part in short passages or, if it is too long, about `characters` in evenly spaced stretches.

        A passage that follows a gap counts as the start of a document. A chat is one passage.
        """
        stretches = min(_STRETCHES, max(1, characters // (4 * PASSAGE_LENGTH)))
        position, after_gap = 0, False
        for batch in self.batches(part):
            for piece in batch:
                for passage in [piece] if part.chats else cut([piece.text], PASSAGE_LENGTH, piece.first, piece.last):
                    wanted = position * stretches % part.characters < characters
                    if wanted:
                        yield passage._replace(first=passage.first or after_gap)
                    position, after_gap = position + len(passage.text), not wanted


def marks(folder: Path, split: SplitName) -> Iterator[Marks]:
    corpus = Corpus(folder)
    return (Chat.from_json(text).marks() if corpus.chats else text_marks(text) for text in corpus.texts(split))


class _Passage(NamedTuple):
    position: int
    piece: Piece
    marks: Marks


class Unseen:
    """Held-out passages that no contender has learnt from."""

    def __init__(self, job: Job[Any], split: Literal["validation", "test"]) -> None:
        self._corpus = Corpus(job.inputs["text"])
        self.screen: Screen[_Passage] = Screen(job, job.inputs["text"], split, lambda passage: passage.marks)

    def for_scoring(self, part: Part, characters: int) -> list[Piece]:
        return list(_rejoined(filter(self.screen.keeps, self._passages(part, characters))))

    def for_choosing(self, part: Part) -> Iterator[Piece]:
        return _rejoined(self.screen.for_choosing(lambda: self._passages(part, part.characters)))

    def _passages(self, part: Part, characters: int) -> Iterator[_Passage]:
        pieces = chain([Piece("", True, True)], self._corpus.passages(part, characters))
        for position, (before, piece) in enumerate(pairwise(pieces)):
            is_scrap = not piece.first and len(piece.text) < PASSAGE_LENGTH // 2  # too short to be told by itself
            text = before.text * is_scrap + piece.text
            yield _Passage(position, piece, Chat.from_json(text).marks() if part.chats else text_marks(text))


def _rejoined(passages: Iterable[_Passage]) -> Iterator[Piece]:
    """A passage that follows a gap counts as the start of a document."""
    expected = 0
    for position, piece, _ in passages:
        yield piece._replace(first=piece.first or position != expected)
        expected = position + 1
