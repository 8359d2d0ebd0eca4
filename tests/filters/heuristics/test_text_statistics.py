import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from filters.heuristics.text_statistics import compute_text_statistics, get_lines, sum_by_document


@given(st.lists(st.text("ab1.#…é한😀 \u00a0\r\n", max_size=60), max_size=5), st.booleans())
def test_statistics_match_python_string_methods(texts, split_punctuation):
    column = pa.array(texts, pa.string())
    statistics = compute_text_statistics(column, split_punctuation)
    lines = [line.strip() for text in texts for line in text.split("\n") if line.strip()]
    assert get_lines(column, statistics).to_pylist() == lines
    assert statistics.line_lengths.tolist() == [len(line) for line in lines]
    assert statistics.line_word_counts.tolist() == [len(line.split()) for line in lines]
    assert statistics.line_max_word_lengths.tolist() == [max(map(len, line.split())) for line in lines]
    assert statistics.character_counts.tolist() == [len(text) for text in texts]
    assert statistics.ellipsis_counts.tolist() == [text.count("...") + text.count("…") for text in texts]
    assert statistics.hash_sign_counts.tolist() == [text.count("#") for text in texts]
    word_characters = sum_by_document(statistics.word_lengths, statistics.word_offsets)
    assert word_characters.tolist() == [len("".join(text.split())) for text in texts]
    if not split_punctuation:
        assert statistics.word_lengths.tolist() == [len(word) for line in lines for word in line.split()]


def test_punctuation_is_split_off_except_inside_numbers_and_urls():
    text = "“Well-known,” it's 3.5 (or 1,000)... see https://a.org/b-c"
    separated_text = "“ Well - known , ” it 's 3.5 ( or 1,000 ) ... see https://a.org/b-c"
    actual = compute_text_statistics(pa.array([text]), split_punctuation=True)
    expected = compute_text_statistics(pa.array([separated_text]), split_punctuation=False)
    assert actual.word_hashes.tolist() == expected.word_hashes.tolist()
