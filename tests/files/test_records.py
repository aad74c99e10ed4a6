import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.files import records
from stagetune.training.files.packing import in_memory
from stagetune.training.files.records import read_records

RECORDS = [{"text": f"é\u2028{'x' * number}", "value": 1234.5 * number} for number in range(40)]


def parquet():
    pq.write_table(pa.Table.from_pylist(RECORDS), stream := io.BytesIO())
    return stream.getvalue()


FORMS = {
    "list": (json.dumps(RECORDS).encode(), "x, line 1, record 40"),
    "indented": (json.dumps(RECORDS, indent=1).encode("utf-16"), "x, line 158, record 40"),
    "lines": ("\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in RECORDS).encode(), "x, line 79"),
    "parquet": (parquet(), "x, row 40"),
}


@pytest.mark.parametrize("chunk", [7, 1 << 20])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_records_come_with_their_places(monkeypatch, form, pack, chunk):
    monkeypatch.setattr(records, "_CHUNK", chunk)
    content, last_place = FORMS[form]
    places, found = zip(*read_records(in_memory("x", pack(content))), strict=True)
    assert (list(found), places[-1]) == (RECORDS, last_place)


def test_a_list_on_a_line_of_json_lines_is_one_record():
    assert [record for _, record in read_records(in_memory("x.jsonl", b'["a", "b"]\n["c"]'))] == [["a", "b"], ["c"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"a": 1}\n{"a": oops}\n{"a": 3}\n', "x, line 2: not valid JSON"),
        (b'[{"a": 1},\n{"a": 2}', "x, line 2: not valid JSON: the file ends inside the list"),
        (b'{"a": 1}\n{"a": "cut', "x, line 2: not valid JSON: unterminated string"),
        (b"[" * 100_000, "x, line 1: not valid JSON: it is nested too deeply"),
        (parquet()[:-20], "x: the Parquet file is damaged"),
    ],
    ids=range(5),
)
def test_damage_is_refused_with_its_place(content, message):
    with pytest.raises(InputError) as caught:
        list(read_records(in_memory("x", content)))
    assert str(caught.value).startswith(message)
