import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stagetune.training.text.grapher.words import find_words, sentence_ends, spelled_out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("John F. Kennedy's U.S. tour, 1,000 km.", "John F. Kennedy 's U.S. tour , 1,000 km ."),
        ("Dr. O'Neill of AT&T (Winston-Salem)", "Dr. O'Neill of AT&T ( Winston-Salem )"),
        ("Zoe\u0308 😀\u00a0दिल्ली", "Zoe\u0308 😀 दिल्ली"),
        ("IBM在北京。", "IBM 在 北 京 。"),
    ],
)
def test_words(text, words):
    assert [text[start:end] for start, end in find_words(text, {"Dr."})] == words.split()


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text("aB1.'s-é中😀\u0301 \n"))
def test_no_visible_character_is_lost_or_repeated(text):
    assert "".join(text[start:end] for start, end in find_words(text)) == "".join(text.split())


def test_sentences_end_after_their_closing_marks():
    text = "She left ! ” He stayed , etc . and slept . Then"
    assert list(sentence_ends(text.split())) == [4, 12, 13]


def test_type_names_become_words():
    assert spelled_out("OrgBased_In") == ["org", "based", "in"]
    assert spelled_out("/people/place_lived") == ["people", "place", "lived"]
