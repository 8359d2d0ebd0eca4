import pytest

from corpus.errors import CrawlmillError
from jobs.cli.mix import parse_token_count, parse_weights


@pytest.mark.parametrize(
    ("text", "expected"), [("300B", 3e11), ("1.5m", 1.5e6), ("3e11", 3e11), ("1,000", 1000), ("2_048", 2048)]
)
def test_a_token_count_may_have_a_suffix_an_exponent_or_separators(text, expected):
    assert parse_token_count(text) == expected


@pytest.mark.parametrize("text", ["1,5M", "1.5", "-1", "many"])
def test_an_invalid_token_count_is_rejected(text):
    with pytest.raises(CrawlmillError, match="not a non-negative integer"):
        parse_token_count(text)


def test_weights_may_have_spaces_around_the_equals_sign():
    assert parse_weights(["a=60", "b = 0.5"]) == {"a": 60, "b": 0.5}


@pytest.mark.parametrize("assignments", [["a"], ["5"], ["a=x"], ["a=1", "a=2"]])
def test_a_malformed_or_repeated_weight_is_rejected(assignments):
    with pytest.raises(CrawlmillError, match="--weight"):
        parse_weights(assignments)
