import pytest

from contamination.ngrams import index
from corpus.errors import CrawlmillError
from tests.support.decontamination import DEFAULT_SETTINGS, make_benchmark, make_phrase

PASSAGE = make_phrase("w", 40)


def test_the_index_is_deterministic():
    benchmarks = [
        make_benchmark([PASSAGE, make_phrase("v", 9)]),
        make_benchmark([PASSAGE], "other", characters=True),
    ]
    assert index.build_index(benchmarks, DEFAULT_SETTINGS) == index.build_index(benchmarks, DEFAULT_SETTINGS)


def test_a_user_benchmark_without_ngrams_is_rejected_by_name():
    with pytest.raises(CrawlmillError, match=r"sums has no n-grams.* 8 words.*\n.*benchmarks.sums.fields"):
        index.build_index([make_benchmark(["What is 1 plus 2?"], "sums", n=8)], DEFAULT_SETTINGS)


def test_benchmarks_above_the_word_limit_are_rejected(monkeypatch):
    monkeypatch.setattr(index, "MAX_WORD_COUNT", 39)
    with pytest.raises(CrawlmillError, match="more than 39 words"):
        index.build_index([make_benchmark([PASSAGE])], DEFAULT_SETTINGS)
