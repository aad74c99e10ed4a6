"""A JSON list of rows or records, as the text table that it stands for."""

import csv
import io
from contextlib import nullcontext
from typing import IO

from stagetune.training.files.packing import Member
from stagetune.training.files.records import read_records
from stagetune.training.forecasting.bars.containers.delimited import Delimited
from stagetune.training.pipeline.errors import InputError


def json_table(name: str, stream: IO[bytes], encoding: str | None) -> Delimited:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t")
    names: list[str] = []
    for place, record in read_records(Member(name, 0, lambda: nullcontext(stream)), encoding):
        if isinstance(record, dict):
            if not names:
                writer.writerow(names := list(record))
            writer.writerow(map(record.get, names))
        elif isinstance(record, list):
            writer.writerow(record)
        else:
            raise InputError("this is neither a row nor a record", place=place, fix="correct or remove it")
    return Delimited(name, io.BytesIO(text.getvalue().encode(errors="replace")), "utf-8")
