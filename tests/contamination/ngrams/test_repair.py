import html
import html.entities

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contamination.ngrams.repair import hash_repaired_words
from corpus.words import hash_words

WORDS = [
    "it’s",
    "café",
    "“naïve”",
    "R&D",
    "Straße",
    "œuvre",
    "где",
    "中文",
    "ελιά",
    "λ",
    "—",
    "😀",
    "a<b",
    "l'été",
]


def encode_numeric_references(text):
    return html.escape(text).encode("ascii", "xmlcharrefreplace").decode()


def encode_named_references(text):
    names = html.entities.codepoint2name
    return "".join(
        f"&{names[ord(character)]};" if ord(character) in names else character for character in text
    )


def decode_as_latin_1(text):
    return text.encode().decode("latin-1")


def decode_as_windows_1252(text):
    return "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in text.encode())


ENCODERS = [encode_numeric_references, encode_named_references, decode_as_latin_1, decode_as_windows_1252]


def list_hashes(text):
    return hash_words(pa.array([text])).hashes.tolist()


def list_repaired_hashes(text):
    return hash_repaired_words(pa.array([text]), False).hashes.tolist()


@given(st.lists(st.sampled_from(WORDS), max_size=8), st.lists(st.sampled_from(ENCODERS), max_size=2))
def test_encoded_text_has_the_original_words_at_its_own_offsets(words, encoders):
    original = " ".join(words)
    text = original
    for encode in encoders:
        text = encode(text)
    repaired = hash_repaired_words(pa.array(["&amp;", None, text, "plain"])[1:], False, positions=True)
    assert repaired.hashes.tolist() == list_hashes(f"{original} plain")
    for word_hash, start, end in list(zip(repaired.hashes, repaired.starts, repaired.ends, strict=True))[:-1]:
        assert list_repaired_hashes(text.encode()[start:end].decode()) == [word_hash]


@pytest.mark.parametrize(
    ("text", "original"),
    [
        ("he said â€œyesâ€ twice", "he said “yes” twice"),
        ("â€œyesâ€\ufffd", "“yes”"),
        ("tenÂ miles", "ten miles"),
        ("et voilÃ", "et voilà"),
        ("don&#39t", "don't"),
    ],
)
def test_a_sequence_without_its_last_character_is_decoded(text, original):
    assert list_repaired_hashes(text) == list_hashes(original)


@pytest.mark.parametrize(
    "text",
    [
        "JOSÉ’S bar",
        "l’été\xa0» dit-il",
        "„Spaß“",
        "IRMÃ DE",
        "“PERÚ”",
        "a&b; &unknown; x&copy=1",
        "&#; &;",
        "é“”",
    ],
)
def test_correct_text_that_resembles_an_encoding_is_unchanged(text):
    assert list_repaired_hashes(text) == list_hashes(text)


@given(st.text("&#;x1279dDaâ€ÃÂ©í\xa0\x80ô¿ ", max_size=20))
def test_arbitrary_text_has_word_offsets_on_character_boundaries(text):
    words = hash_repaired_words(pa.array([text]), False, positions=True)
    for start, end in zip(words.starts, words.ends, strict=True):
        assert text.encode()[start:end].decode() in text
