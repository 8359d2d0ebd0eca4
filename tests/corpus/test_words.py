import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus.words import hash_words
from tests.support import reference_words

TEXTS = st.lists(
    st.text("abAB1 \n.-_'’\u00ad\u00a0\u200béÉßﬁＡ½中文がｶไทย한글مرﷺ😀\ufe0f≠İΣς", max_size=30), max_size=5
)


def hash_text(text, **options):
    return hash_words(pa.array([text]), **options).hashes.tolist()


@given(TEXTS, st.booleans(), st.booleans())
def test_hashes_are_equal_exactly_when_the_reference_words_are(texts, characters, positions):
    sliced_texts = pa.array(["skipped", *texts], pa.string())[1:]
    result = hash_words(sliced_texts, positions, characters)
    expected = [reference_words.split_words(text, characters) for text in texts]
    assert [len(words) for words in expected] == list(result.offsets[1:] - result.offsets[:-1])
    all_words = [word for words in expected for word in words]
    distinct_pairs = set(zip(all_words, result.hashes.tolist(), strict=True))
    assert len(distinct_pairs) == len(set(all_words)) == len(set(result.hashes))


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("f(a,b)", "F(a, b)"),
        ("don't stop", "DON’T\u00a0— stop"),
        ("hyphen", "hy\u00adphen"),
        ("abc 123", "ＡＢＣ\u3000１２３"),
        ("café が 한글", "cafe\u0301 か\u3099 \u1112\u1161\u11ab\u1100\u1173\u11af"),
        ("straße", "STRASSE"),
        ("中文字", "中 文，字"),
    ],
)
def test_normalization_variants_have_equal_hashes(text, variant):
    assert hash_text(text) == hash_text(variant) != []


def test_positions_are_byte_offsets_in_the_original_text():
    text = "« Héllo », it’s 中文!"
    result = hash_words(pa.array(["first", text]), positions=True)
    spans = zip(result.starts[1:], result.ends[1:], strict=True)
    assert [text.encode()[start:end].decode() for start, end in spans] == ["Héllo", "it’s", "中", "文"]


def test_a_text_may_expand_to_more_words_than_bytes():
    assert len(hash_text("ﷺ " * 1000, characters=True)) == 15_000
