import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.files.delimited import find_delimiter, read_rows
from stagetune.training.files.packing import in_memory
from tests.forecasting.reading.support import read_bars

LIMIT = r"columns, and at most 50,000 are read"


@pytest.mark.parametrize(
    ("before", "filler"),
    [
        *(("", filler) for filler in (",", ";", "\t", " x")),
        ("date,open,high,low,close\n" + "2024-01-02,1,2,1,2\n" * 500, ","),
    ],
    ids=["commas", "semicolons", "tabs", "spaces", "far down"],
)
def test_a_price_file_with_too_many_columns_is_refused(tmp_path, before, filler):
    line = ("2024-01-03,1,2,1,2" if before else "date,open,high,low,close") + filler * 60_000
    (tmp_path / "a.csv").write_text(f"{before}{line}\n2024-01-04,1,2,1,2\n")
    with pytest.raises(InputError, match=rf"a\.csv, line {502 if before else 1}: 60,00\d {LIMIT}"):
        read_bars(str(tmp_path / "a.csv"))


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.txt", "\t")])
def test_so_is_a_table_of_text(name, delimiter):
    file = in_memory(name, f"de{delimiter * 60_000}en\nja{delimiter}yes\n".encode())
    with pytest.raises(InputError, match=LIMIT):
        list(read_rows(file, find_delimiter(file, None), None))
