import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pyarrow as pa
import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.files import packing, text
from stagetune.training.files.packing import in_memory
from stagetune.training.files.spreadsheet import as_text, from_text
from stagetune.training.files.text import open_text

CHINESE, GERMAN = "日期,开盘\n大秦铁路,2\n", "Größe,Eröffnung\nCrème brûlée – 5 €\n"


def read(content, **options):
    with open_text(in_memory("x.txt", content), **options) as stream:
        return stream.read()


def refusal(content, **options):
    with pytest.raises(InputError) as caught:
        read(content, **options)
    return str(caught.value)


def zipped(*contents):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"{number}.txt", content)
    return stream.getvalue()


def tarred(content):
    stream, entry = io.BytesIO(), tarfile.TarInfo("./a.txt")
    entry.size = len(content)
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


PACKERS = [gzip.compress, bz2.compress, lzma.compress, zipped, tarred, lambda b: pa.compress(b, "zstd", asbytes=True)]


@pytest.mark.parametrize("pack", PACKERS)
def test_packing_is_recognised_and_damage_is_refused(pack):
    lines = "".join(f"{number}\n" for number in range(3000))
    packed = pack(lines.encode())
    assert read(packed) == lines
    assert refusal(packed[: len(packed) // 2]).startswith("x.txt: cannot be read")


@pytest.mark.parametrize("block", [1 << 20, 1024, 1025])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("words", "encoding"),
    [(CHINESE, "gbk"), (GERMAN, "cp1252"), ("informação\n", "cp1252"), ("A股\n", "gbk")]
    + [(CHINESE + GERMAN, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")],
)
def test_text_is_decoded_wherever_the_blocks_end(monkeypatch, words, encoding, ending, block):
    monkeypatch.setattr(text, "_BLOCK", block)
    content = "plain\n" * 170 + words
    assert read(content.replace("\n", ending).encode(encoding)) == content


def test_a_named_encoding_settles_all_but_a_byte_order_mark():
    words = "first\nΗμερομηνία\n"
    for encoding in ("cp1253", "utf-8-sig", "utf-16"):
        assert read(words.encode(encoding), encoding="cp1253") == words
    assert "there is no encoding 'klingon'" in refusal(b"a", encoding="klingon")


ROWS = "".join(f"2024-01-02,10.{number},11.2,9.8,10.5,{977 * number}\n" for number in range(400))
NAMES = {
    "cp1252": ["Eröffnung", "it’s", "año", "£", "12,5 €", "Nestlé", "Água", "Münchener Rück", "Open €,High €"],
    "gbk": ["A股", "贵州茅台", "*ST长生", "3.2万", "股票代码", "我们", '"元"\t"开盘"'],
    "utf-8": ["£", "25°C", "→", "股票代码", "Ã©", "😀", "\x1b[1mé\x1b[0m"],
    "euc_kr": ["날짜,시가,고가,저가,종가"],
    "shift_jis": ["日付,始値,高値,安値,終値", "これは日本語のテキストです"],
}


@pytest.mark.parametrize(("encoding", "word"), [(name, word) for name in NAMES for word in NAMES[name]])
def test_one_word_among_numbers_tells_the_encoding(encoding, word):
    for content in (word, f"{word}\n{ROWS}", f"{ROWS}{word}\n", ROWS.replace("\n", f",{word}\n")):
        assert read(content.encode(encoding)) == content


@pytest.mark.parametrize("shift", range(4))
@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_the_sample_may_end_inside_a_character(encoding, shift):
    content = "a" * shift + "大秦铁路今天开盘" * 5000
    assert read(content.encode(encoding)) == content


@pytest.mark.parametrize("pack", PACKERS)
def test_a_packed_file_can_be_read_again(pack):
    with packing.open_bytes(in_memory("x", pack(ROWS.encode()))) as stream:
        assert stream.read() == ROWS.encode()
        stream.seek(0)
        assert stream.read() == ROWS.encode()


def test_damage_in_utf8_is_not_taken_for_another_encoding():
    assert refusal((GERMAN * 3).encode() + b"a\xffb\n").startswith("x.txt, line 7: byte 0xFF is not utf-8")


def test_limits(monkeypatch):
    assert refusal(b"a\n" + b"b" * (3 << 20), longest_line=2 << 20).startswith("x.txt, line 2: the line is longer")
    assert "holds 2 files" in refusal(zipped(b"a", b"b"))
    monkeypatch.setattr(packing, "ALWAYS_UNPACKS", 1 << 20)
    for pack in (gzip.compress, zipped):
        assert "over 200 times its size" in refusal(pack(b"\n" * (4 << 20)))


@pytest.mark.parametrize("cell", ["=1+1", "+cmd", "-A1", "@SUM(A1)", " =1", "\tx", "＝1"])
def test_a_formula_is_defused_and_comes_back(cell):
    assert as_text(cell) == f"'{cell}"
    assert from_text(as_text(cell)) == cell


@pytest.mark.parametrize("cell", ["AAPL", "-1.5", "GC=F", "'quoted", ""])
def test_other_text_is_left_alone(cell):
    assert as_text(cell) == from_text(cell) == cell
