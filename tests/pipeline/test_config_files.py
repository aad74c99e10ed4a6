"""Config files as editors save them, and files that are not configs."""

import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.config.document import line_of, read_document
from stagetune.training.pipeline.loading import load_config
from stagetune.training.recipes import RECIPES

TEXT = "# 日线数据\ndata:\n  path: 行情/股票.csv  # here\n  lookback: 20\nseed: 3\n"
SETTINGS = {"data": {"path": "行情/股票.csv", "lookback": 20}, "seed": 3}


def saved(tmp_path, content):
    file = tmp_path / "配置 1.yaml"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "gbk")),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \t\n"),
        TEXT.replace("  #", "\t#"),
        TEXT.replace(": ", ":\t"),
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, content):
    document, text = read_document(saved(tmp_path, content))
    assert document == SETTINGS
    assert line_of(text, ["data", "lookback"]) == 4


def test_paths_need_not_be_ascii(tmp_path):
    config = load_config(RECIPES, saved(tmp_path, "data: {path: données/été.csv}".encode("cp1252")))[1]
    assert (config.name, config.data.path) == ("配置 1", str(tmp_path / "données/été.csv"))


def test_a_name_may_be_blank_or_have_its_accents_apart(tmp_path):
    for written, name in [("", "配置 1"), ("e\u0301te\u0301", "été")]:
        assert load_config(RECIPES, saved(tmp_path, f"name: {written}\n{TEXT}"))[1].name == name


def test_a_merge_may_be_overruled_and_merged_again(tmp_path):
    document, _ = read_document(saved(tmp_path, "a: &a {x: 1}\nb: {c: &c {<<: *a, x: 2}}\nd: {<<: *c}\n"))
    assert document["b"]["c"] == document["d"] == {"x": 2}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("data:\n  path: a\n  path: b\n", "line 3: the key 'path' is repeated (first on line 2)"),
        ("data: {path: a}\nseed: 1\n'data': {}\n", "line 3: the key 'data' is repeated"),
        (LAUGHS, "over 20,000 values"),
        ("a: &a [*a]\n", "line 1: an alias refers to the section that holds it"),
        ("a: " + "[" * 200 + "]" * 200, "nested more than 32 deep"),
        ("#" * 300_000, "too large for a config"),
        ("a: !!python/object/apply:os.getcwd []\n", "line 1: could not determine a constructor"),
        ("a: !!int x\n", "a value cannot be read"),
        ("a: 1\nb: \x07\n", "line 2: there is a control character"),
        ('path: "C:\\data\\prices"\n', "forward slashes"),
        ("data:\n  path: a\n\tlookback: 2\n", "line 3"),
        (b"\x00\x01\x00\x00\x02" * 9, "not a text file"),
        (TEXT.replace("  ", "\t"), "line 3"),
        (TEXT.replace("  ", "\u00a0\u00a0"), "line 3: the indent is not of plain spaces"),
        (TEXT.replace(": ", "："), "line 4"),
        (TEXT.replace("# 日线数据", "```yaml") + "```\n", "line 1"),
        (TEXT + "\x1a", "line 6: there is a control character"),
    ],
    ids=range(17),
)
def test_a_faulty_config_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(InputError) as caught:
        read_document(saved(tmp_path, content))
    assert message in str(caught.value)
    assert "配置 1.yaml" in caught.value.place
