"""Which files belong to which split."""

from stagetune.training.files.records import holds_records
from stagetune.training.sources.listing import list_files
from stagetune.training.sources.source import SourceFile
from stagetune.training.text.data_files import Entries, select_files
from stagetune.training.text.grapher.config import Data


def find_files(data: Data) -> dict[str, Entries]:
    return select_files({"train": data.path}, data.split, _data_at)


def _data_at(location: str) -> list[SourceFile]:
    listed = list_files(location)
    return listed if len(listed) == 1 else [file for file in listed if holds_records(file)]
