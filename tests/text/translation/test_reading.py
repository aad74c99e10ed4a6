import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import in_memory
from stagetune.training.text.translation.config import Reading
from stagetune.training.text.translation.data.pairs import PairReader

PAIRS = [
    ('"Grüße", sagte er.', '"Greetings," he said.'),
    ("Nein, danke; später.", "No, thanks; later."),
    ('"Schön."', '"Nice."'),
    ("NA", "null"),
    ('Ein 5" großes Rad', 'A 5" wheel'),
]
GERMAN, ENGLISH = ("".join(f"{pair[side]}\n" for pair in PAIRS) for side in range(2))
TRANSLATIONS = [{"id": number, "translation": {"de": de, "en": en}} for number, (de, en) in enumerate(PAIRS)]


def file(name, content):
    return in_memory(name, content.encode() if isinstance(content, str) else content)


def read(*entries, warnings=None, **settings):
    """Each entry is a dict of files, as one item in the list `data.path`."""
    reader = PairReader(Reading(**settings), ([] if warnings is None else warnings).append)
    return list(reader.read([[file(*item) for item in entry.items()] for entry in entries]))


def table(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def raw(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet(records, schema=None):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records, schema), buffer)
    return buffer.getvalue()


ONE_FILE = {
    "raw.tsv": raw(PAIRS),
    "raw-with-header.txt": raw([("German", "English"), *PAIRS]),
    "numbered.tsv": raw([(str(100 + n), de, f"s{n}", en) for n, (de, en) in enumerate(PAIRS)]),
    "pandas.tsv": table([("", "de", "en"), *((n, *pair) for n, pair in enumerate(PAIRS))], delimiter="\t"),
    "excel-unicode.txt": table(PAIRS, delimiter="\t").encode("utf-16"),
    "plain.csv": table(PAIRS),
    "all-quoted.csv": table([("de", "en"), *PAIRS], quoting=csv.QUOTE_ALL),
    "roles.csv": table([("note", " Target ", "Source"), *(("a note", en, de) for de, en in PAIRS)]),
    "unknown-names.csv": table([("Nr", "Vorne", "Hinten"), *((n, *pair) for n, pair in enumerate(PAIRS))]),
    "excel.csv": ("sep=;\r\nMy sentences;\r\n;\r\n" + table([("de", "en"), *PAIRS], delimiter=";")).encode("cp1252"),
    "joined.csv": "\ufeff" + table([("de", "en"), *PAIRS[:2]]) + "\ufeff" + table([("de", "en"), *PAIRS[2:]]),
    "packed.tsv.gz": gzip.compress(raw(PAIRS).encode()),
    "hub.jsonl": jsonl(TRANSLATIONS),
    "flat.jsonl": jsonl({"tgt": en, "score": 0.5, "src": de} for de, en in PAIRS),
    "lists.jsonl": jsonl(PAIRS),
    "list.json": json.dumps(TRANSLATIONS, indent=2),
    "hub.parquet": parquet(TRANSLATIONS),
    "map.parquet": parquet(TRANSLATIONS, pa.schema({"translation": pa.map_(pa.string(), pa.string())})),
}


@pytest.mark.parametrize("name", ONE_FILE)
def test_every_form_gives_the_same_pairs(name):
    assert read({name: ONE_FILE[name]}) == PAIRS


def test_aligned_files_may_differ_in_encoding_line_ends_and_blank_tails():
    german, english = GERMAN.replace("\n", "\r\n").encode("cp1252"), (ENGLISH + "\n\n").encode("utf-16")
    assert read({"a.de": german}, {"a.en": english}) == PAIRS


def test_only_a_line_end_ends_an_aligned_line():
    german = "eins\tzwei\ndrei\u2028vier\x0cfünf\nsechs\n"
    assert read({"a.de": german}, {"a.en": "1\n2\n3"}) == [("eins zwei", "1"), ("drei vier fünf", "2"), ("sechs", "3")]


@pytest.mark.parametrize(
    ("german", "english", "place"),
    [
        ("eins\rhalb\nzwei\ndrei\n", "one\ntwo\nthree\rhalf\n", "a.de, line 1"),
        ("eins\nzwei\ndrei\n\n", "one\ntwo\rhalf\nthree\n", "a.en, line 2"),
        ("eins\r\r\nzwei\r\ndrei\r\n", "one\r\ntwo\r\r\nthree\r\n", "a.de, line 1"),
    ],
)
def test_a_stray_carriage_return_never_shifts_the_pairs(german, english, place):
    with pytest.raises(InputError, match="lone carriage return") as caught:
        read({"a.de": german}, {"a.en": english})
    assert caught.value.place == place


@pytest.mark.parametrize(("german", "english"), [("\r", "\n"), ("\r", "\r\n"), ("\r\r\n", "\r\r\n")])
def test_carriage_returns_that_leave_no_doubt_end_lines(german, english):
    assert read({"a.de": GERMAN.replace("\n", german) + "\n"}, {"a.en": ENGLISH.replace("\n", english)}) == PAIRS


def test_unequal_files_are_refused_with_both_counts():
    with pytest.raises(InputError, match=r"a\.de has 5 and a\.en has 6"):
        read({"a.de": GERMAN}, {"a.en": ENGLISH + "one more\n"})


def test_an_empty_side_is_counted_and_shifts_nothing():
    reader = PairReader(Reading(), pytest.fail)
    pairs = reader.read([[file("a.de", "eins\n\ndrei\nvier\n")], [file("a.en", "one\ntwo\nthree\n\n")]])
    assert list(pairs) == [("eins", "one"), ("drei", "three")]
    assert reader.empty == 2


def test_two_tables_of_equal_length_are_not_taken_for_aligned_files():
    assert read({"part1.txt": raw(PAIRS[:2])}, {"part2.txt": raw(PAIRS[2:4])}) == PAIRS[:4]


def test_a_folder_of_aligned_files_is_paired_by_language():
    folder = {"a.de": GERMAN, "a.en": ENGLISH, "a.fr": GERMAN, "b.de.txt": "ja", "b.en.txt": "yes"}
    assert read(folder, source="en", target="de") == [*((en, de) for de, en in PAIRS), ("yes", "ja")]


def test_later_files_keep_the_first_ones_direction():
    reader = PairReader(Reading(), pytest.fail)
    assert list(reader.read([[file("train.de", GERMAN)], [file("train.en", ENGLISH)]])) == PAIRS
    assert list(reader.read([[file("val.en", ENGLISH)], [file("val.de", GERMAN)]])) == PAIRS
    assert list(reader.read([[file("test.jsonl", jsonl({"en": en, "de": de} for de, en in PAIRS))]])) == PAIRS


def test_columns_are_chosen_by_name_or_number():
    content = table([("fr", "de", "en"), *(("oui", *pair) for pair in PAIRS)])
    assert read({"a.csv": content}, source="DE", target=3) == PAIRS
    assert read({"a.tsv": raw([("Vorne", "Hinten"), *PAIRS])}, header=True) == PAIRS
    assert read({"a.tsv": "it\tno\n"}, header=False) == [("it", "no")]


def test_a_guess_among_unnamed_columns_is_announced():
    warnings, content = [], "Hi.\t嗨。\tCC-BY 2.0 (France)\nRun.\t你用跑的。\tCC-BY 2.0 (France)\n".encode("gbk")
    assert read({"cmn.txt": content}, warnings=warnings) == [("Hi.", "嗨。"), ("Run.", "你用跑的。")]
    assert "read 1 and 2" in warnings[0]


def test_a_direction_taken_from_the_order_of_keys_is_announced():
    warnings, content = [], jsonl([{"en": "alone"}, {"de": "ja", "en": "yes"}])
    assert read({"a.jsonl": content}, warnings=warnings) == [("ja", "yes")]
    assert read({"a.jsonl": content}, warnings=warnings, source="en") == [("yes", "ja")]
    assert [warning[:20] for warning in warnings] == ["Translating de to en"]


def test_an_open_quote_in_a_corpus_swallows_no_line():
    pairs = [('"Komm her.', '"Come here.'), ("Jetzt.", "Now."), ('Bitte."', 'Please."')]
    assert read({"a.tsv": raw(pairs)}) == pairs


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_a_quoted_cell_may_span_lines(name, delimiter):
    content = table([("eins\nzwei", "one two"), ("drei", "three"), ("vier", "four")], delimiter=delimiter)
    assert read({name: content})[:2] == [("eins zwei", "one two"), ("drei", "three")]


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"a.de": GERMAN}, {}, "a.de: it has no columns to pair"),
        ({"a.de": GERMAN, "a.en": ENGLISH}, {}, "cannot tell which of these files are sources"),
        ({"a.csv": "de,en\nja,yes\nNein, danke,No\n"}, {}, "a.csv, line 3: the row has 3 cells"),
        ({"a.tsv": "ja\tyes\nnein\tdanke\tno\nso\tthus\n"}, {}, "a.tsv, line 2: the row has 3 cells"),
        ({"a.csv": 'de,en\nja,yes\n"nein,no\nso,thus\n'}, {}, "a.csv, line 3: the quotes"),
        ({"a.csv": "de,en,fr\nja,yes,oui\n"}, {}, "any of the columns de, en, fr"),
        ({"a.csv": "de,en\nja,yes\n"}, {"source": "fr"}, "data.source is fr, but the columns are de, en"),
        ({"a.csv": "de,en\nja,yes\n"}, {"target": 3}, "data.target is 3"),
        ({"a.csv": "de,en\nja,yes\n"}, {"source": "de", "target": 1}, "the same column"),
        ({"a.csv": "de,en\n"}, {}, "no rows"),
        ({"a.csv": ""}, {}, "the file is empty"),
        ({"a.csv": "id,en\n1,yes\n2,no\n"}, {}, "not two columns"),
        ({"a.jsonl": '{"de": "ja", "en": "yes"}\n{"de": "so", "en": ["thus"]}'}, {}, "line 2: expected a sentence"),
        ({"a.jsonl": '{"de": "ja", "en": "yes"}\n"so"'}, {}, "line 2: this is not a sentence pair"),
        ({"a.jsonl": '{"de": "ja", "en": "yes"}\n{"text": "so"}'}, {}, "line 2: the record has neither de nor en"),
        ({"a.jsonl": '{"de": "ja", "en": "\\ud83d"}'}, {}, "line 1: the text holds half"),
        ({"a.jsonl": '{"text": "ja"}'}, {}, "not two columns"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_place(files, settings, message):
    with pytest.raises(InputError, match=message) as caught:
        read(files, **settings)
    assert caught.value.fix


@pytest.mark.parametrize("labels", ["deu\teng", "news"])
def test_columns_of_recurring_labels_are_neither_a_header_nor_the_sentences(labels):
    pairs = [(f"Satz Nummer {number}", f"Sentence number {number}") for number in range(30)]
    assert read({"a.tsv": "".join(f"{labels}\t{de}\t{en}\n" for de, en in pairs)}) == pairs
