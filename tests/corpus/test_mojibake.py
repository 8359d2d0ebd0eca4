import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus.mojibake import find_mojibake_candidates, may_contain_mojibake, repair_mojibake


@pytest.mark.parametrize(
    ("text", "codec"),
    [
        ("It’s a naïve idea", "cp1252"),
        ("It’s a naïve idea", "latin-1"),
        ("It’s a naïve idea", "cp1251"),
        ("It’s a naïve idea", "mac-roman"),
        ("Мост был закрыт", "latin-1"),
        ("Мост был закрыт", "cp1251"),
        ("今天天气很好", "latin-1"),
        ("Thanks 😀", "cp1252"),
    ],
)
def test_mojibake_is_repaired_and_other_lines_are_unchanged(text, codec):
    assert repair_mojibake(f"«Été»\n{text.encode().decode(codec)}\n") == f"«Été»\n{text}\n"


def test_text_that_was_decoded_wrongly_twice_is_repaired():
    assert repair_mojibake("cafÃƒÂ© au lait") == "café au lait"


@pytest.mark.parametrize(
    "text", ["", "&amp; ﬁ “quoted”\r\n", "„Der Spaß“", "«\xa0café\xa0»", "IRMÃ E MAÇÃ", "PŘÍŠTÍ", "2×½"]
)
def test_correct_text_is_unchanged(text):
    assert repair_mojibake(text) == text


@given(st.lists(st.none() | st.text("a \nÃâé€™©\x92Р°вЂ", max_size=6)))
def test_the_batch_check_equals_the_string_check(texts):
    expected = [index for index, text in enumerate(texts) if text and may_contain_mojibake(text)]
    assert find_mojibake_candidates(pa.array(texts, pa.string())) == expected
