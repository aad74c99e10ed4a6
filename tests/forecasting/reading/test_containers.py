"""Every kind of file gives the same bars, and files are named and joined by their paths."""

import bz2
import gzip
import io
import os
import pickle
import sys
import tarfile
import threading
import zipfile
from decimal import Decimal
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pandas as pd
import pytest

from tests.forecasting.reading.support import (
    COLUMNS,
    HEADER,
    as_csv,
    assert_same,
    inspected,
    made_up,
    read,
    read_bars,
    refusal,
    repairs,
    write,
)

BARS, OTHER = made_up(40, "h"), made_up(40, "h", seed=1)


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def workbook(**sheets):
    stream = io.BytesIO()
    with pd.ExcelWriter(stream) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, startrow=2, startcol=1, index=frame.columns.nlevels > 1)
    return stream.getvalue()


def feather(frame):
    frame.to_feather(stream := io.BytesIO())
    return stream.getvalue()


SPLIT = BARS.assign(timestamp=BARS.timestamp.dt.date, time=BARS.timestamp.dt.time)
CONTAINERS = {
    "x.csv.gz": lambda: gzip.compress(as_csv(BARS).encode()),
    "x.CSV.bz2": lambda: bz2.compress(as_csv(BARS).encode()),
    "x": lambda: as_csv(BARS),
    "x.xls": lambda: as_csv(BARS).replace(",", "\t"),  # as Chinese brokers' programs write
    "x.zip": lambda: zipped({"x.csv": as_csv(BARS), "__MACOSX/._x.csv": "\0\0\0", "README.txt": "Hello"}),
    "x.parquet": lambda: BARS.to_parquet(),
    "index.parquet": lambda: BARS.set_index("timestamp").rename_axis(None).to_parquet(),
    "zoned.parquet": lambda: BARS.assign(timestamp=BARS.timestamp.dt.tz_localize("Asia/Tokyo")).to_parquet(),
    "text.parquet": lambda: BARS.astype(str).to_parquet(),
    "decimal.parquet": lambda: BARS.assign(close=[Decimal(f"{close:.2f}") for close in BARS.close]).to_parquet(),
    "split.parquet": lambda: SPLIT.to_parquet(),
    "epoch.parquet.gz": lambda: gzip.compress(BARS.assign(timestamp=BARS.timestamp.astype("int64")).to_parquet()),
    "x.feather": lambda: feather(BARS),
    "x.xlsx": lambda: workbook(Cover=pd.DataFrame({"About": ["Prices"]}), Prices=BARS),
    "split.xlsx": lambda: workbook(Prices=SPLIT),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_gives_the_bars(tmp_path, name):
    found = read(write(tmp_path / name, CONTAINERS[name]()))
    assert_same(found, BARS)
    assert set(found.symbol) == {name.partition(".")[0]}


@pytest.mark.parametrize("name", ["x.csv.gz", "x.zip", "x.parquet", "x.feather", "x.xlsx"])
def test_a_file_cut_short_is_refused(tmp_path, name):
    content = CONTAINERS[name]()
    assert refusal(write(tmp_path / name, content[: len(content) // 2])).startswith(name)


def assert_both(found, first="A", second="B"):
    assert_same(found[found.symbol == first], BARS)
    assert_same(found[found.symbol == second], OTHER)


def test_archives_and_workbooks_hold_several_symbols(tmp_path):
    inner = zipped({"B.csv": as_csv(OTHER)})
    assert_both(read(write(tmp_path / "all.zip", zipped({"daily/A.csv": as_csv(BARS), "B.zip": inner}))))
    assert_both(read(write(tmp_path / "all.xlsx", workbook(A=BARS, B=OTHER))))


def test_a_wide_frame_is_read_from_any_container(tmp_path):
    wide = pd.concat({"A": BARS.set_index("timestamp"), "B": OTHER.set_index("timestamp")}, axis=1, sort=True)
    for frame in (wide, wide.swaplevel(axis=1).sort_index(axis=1)):
        assert_both(read_bars(frame))
        assert_both(read(write(tmp_path / "x.parquet", frame.to_parquet())))
        assert_both(read(write(tmp_path / "x.csv", frame.to_csv())))
        assert_both(read(write(tmp_path / "x.xlsx", workbook(Prices=frame))))


def test_a_frame_follows_the_same_rules():
    frame = BARS.rename(columns=str.title).set_index("Timestamp")[::-1].astype({"Close": object})
    frame.iloc[0, 3] = "n/a"
    told = []
    found = read_bars(frame, tell=told.append)
    assert_same(found, BARS[:-1])
    assert set(found.symbol) == {"series"}
    assert told[0].startswith("Bars with a blank price, time or symbol: 1")
    long = pd.concat({"A": BARS.set_index("timestamp"), "B": OTHER.set_index("timestamp")}, names=["ticker"])
    assert_both(read_bars(long))


def test_a_url_and_standard_input(monkeypatch):
    fsspec.filesystem("memory").pipe({"/bars/A.csv": as_csv(BARS).encode(), "/bars/B.parquet": OTHER.to_parquet()})
    assert_both(read("memory://bars"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(as_csv(BARS).encode())))
    assert_same(read_bars("-"), BARS)


def test_a_web_server_that_serves_no_ranges(tmp_path):
    write(tmp_path / "x.parquet", BARS.assign(padding=[os.urandom(200_000) for _ in BARS.index]).to_parquet())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert_same(read(f"http://127.0.0.1:{server.server_port}/x.parquet"), BARS)
        finally:
            server.shutdown()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("name", ["train_data.pkl", "disguised.csv"])
def test_a_pickle_is_not_loaded_without_trust(tmp_path, name):
    assert "data.trust_pickle" in refusal(write(tmp_path / name, pickle.dumps(Trap(tmp_path / "ran"))))
    assert not (tmp_path / "ran").exists()


def test_upstreams_pickles_lose_their_overlap(tmp_path):
    def frame(bars):
        return bars.rename(columns={"timestamp": "datetime", "volume": "vol"}).set_index("datetime").assign(amt=7.0)

    for name, part in {"train": slice(0, 25), "val": slice(15, 35), "test": slice(30, 40)}.items():
        content = {"A": frame(BARS[part]), "B": frame(OTHER[part]), "C": frame(BARS[:0])}
        write(tmp_path / f"{name}_data.pkl", pickle.dumps(content))
    found = read(tmp_path, trust_pickle=True)
    assert_both(found)
    assert set(found.amount) == {7}
    assert repairs(tmp_path, trust_pickle=True) == {"duplicate_timestamps": 30}


def write_qlib(folder):
    bars = made_up(30)
    write(folder / "calendars/day.txt", "".join(f"{time:%Y-%m-%d}\n" for time in bars.timestamp))
    write(folder / "calendars/day_future.txt", "2030-01-01\n")
    write(folder / "instruments/all.txt", "SH600000\t2024-02-05\t2024-03-15\n")
    for symbol, first in (("sh600000", 0), ("sz000001", 10)):
        for field in [*COLUMNS[1:], "factor"]:
            values = np.array([first, *bars.get(field, bars.open)[first:]], "<f4")
            values[3] = np.nan  # suspended
            write(folder / f"features/{symbol}/{field}.day.bin", values.tobytes())
    return bars.astype(dict.fromkeys(COLUMNS[1:], "float32"))


def test_a_qlib_folder_packed_or_not(tmp_path):
    bars = write_qlib(tmp_path / "qlib")
    with tarfile.open(tmp_path / "qlib.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "qlib", "qlib_bin")
    for path in ("qlib", "qlib.tar.gz"):
        found = read(tmp_path / path)
        assert_same(found[found.symbol == "SH600000"], bars.drop(2))
        assert_same(found[found.symbol == "SZ000001"], bars[10:].drop(12))


def test_a_qlib_folder_that_does_not_add_up_is_refused(tmp_path):
    write_qlib(tmp_path)
    write(tmp_path / "features/sh600000/close.1min.bin", b"")
    assert "FOLDER/**/*day.*" in refusal(tmp_path)
    assert len(read(tmp_path / "**/*day.*")) == 48
    write(tmp_path / "calendars/day.txt", "2024-02-05\n")
    assert "do not fit calendars/day.txt" in refusal(tmp_path / "**/*day.*")


JANUARY, FEBRUARY = made_up(20, "D", "2021-01-05"), made_up(20, "D", "2021-02-05")


@pytest.mark.parametrize(
    ("first", "second", "symbols"),
    [
        ("BTCUSDT-1d-2021-01.csv", "BTCUSDT-1d-2021-02.csv", ["BTCUSDT"]),
        ("DAT_ASCII_EURUSD_M1_202101.csv", "DAT_ASCII_EURUSD_M1_202102.csv", ["DAT_ASCII_EURUSD"]),
        ("ACME_2021-01-05_2021-01-24.csv", "ACME_2021-02-05_2021-02-24.csv", ["ACME"]),
        ("ACME_Jan2021.csv", "ACME_Feb2021.csv", ["ACME"]),
        ("ACME_2021_1.csv", "ACME_2021_2.csv", ["ACME"]),
        ("ACME.csv", "ACME (1).csv", ["ACME"]),
        ("ACME/2021-01.csv", "ACME/2021-02.csv", ["ACME"]),
        ("ACME/2021/01.csv", "ACME/2021/02.csv", ["ACME"]),
        ("2021-01/ACME.csv", "2021-02/ACME.csv", ["ACME"]),
        ("symbol=ACME/part-0.csv", "symbol=ACME/part-1.csv", ["ACME"]),
        ("2021-01.csv", "2021-02.csv", ["series"]),
        ("A/data.csv", "B/data.csv", ["A", "B"]),
        ("nyse/A.csv", "lse/A.csv", ["lse/A", "nyse/A"]),
        ("TW_2002.csv", "TW_2006.csv", ["TW_2002", "TW_2006"]),
        ("200012.SZ.csv", "600000.SH.csv", ["200012.SZ", "600000.SH"]),
        ("CL_2021-06.csv", "CL_2021-09.csv", ["CL_2021-06", "CL_2021-09"]),
        ("BTC-1h-2021-01.csv", "BTC-1d-2021-02.csv", ["BTC-1d", "BTC-1h"]),
        ("GC=F.csv", "BRK.B.csv", ["BRK.B", "GC=F"]),
    ],
)
def test_files_are_joined_by_their_names(tmp_path, first, second, symbols):
    write(tmp_path / first, as_csv(JANUARY))
    write(tmp_path / second, as_csv(FEBRUARY))
    found = read(tmp_path)
    assert (found.symbol.unique().tolist(), len(found)) == (symbols, 40)


def test_what_is_not_data_is_passed_over_and_listed(tmp_path):
    files = {"A.csv": as_csv(BARS), "README.md": "#", "run.yaml": "a: 1", "A.zip.CHECKSUM": "0", "GONE.csv": HEADER}
    files["forecast.csv"] = BARS.assign(close_q05=1).to_csv()
    for name, content in files.items():
        write(tmp_path / name, content)
    document = inspected(tmp_path)
    assert (document["symbols"], document["rows"]) == (1, 40)
    assert set(document["passed_over"]) == set(files) - {"A.csv"}


def test_an_endless_line_is_refused(tmp_path):
    assert "line 2: the line is longer than 4 MB" in refusal(write(tmp_path / "x.csv", HEADER + "1" * (5 << 20)))
