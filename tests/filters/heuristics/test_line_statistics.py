import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from filters.heuristics.c4 import apply_c4_rules
from filters.heuristics.line_statistics import select_lines
from filters.heuristics.settings import C4Settings
from filters.heuristics.text_statistics import compute_text_statistics, get_lines

FRAGMENTS = ["word", "é,", ".", " ", "\x1f", "\x85", "\u00a0", "\u200b", "\n", "[1]", "javascript"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)


@given(st.lists(TEXTS, min_size=1, max_size=4), st.booleans())
def test_updated_statistics_equal_those_of_the_edited_texts(texts, split_punctuation):
    column = pa.array(texts, pa.string())
    statistics = compute_text_statistics(column, split_punctuation)
    settings = C4Settings(min_line_words=1, final_punctuation=False)
    result = apply_c4_rules(statistics, get_lines(column, statistics), np.ones(len(texts), bool), settings)
    actual = select_lines(statistics, result.selection, split_punctuation)
    expected = compute_text_statistics(result.texts, split_punctuation)
    for name, values in actual._asdict().items():
        assert values.tolist() == getattr(expected, name).tolist(), name
