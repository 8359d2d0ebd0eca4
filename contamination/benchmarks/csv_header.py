"""Detection of a custom benchmark's CSV file whose first row is an example instead of a header."""

import itertools
import re
from collections.abc import Collection

from contamination.benchmarks import fields
from contamination.benchmarks.fields import Record
from corpus.readers.records import read_records

SAMPLE_ROW_COUNT = 200
MAX_NAME_WORDS = 2  # in a column name that is recognized as a passage's or a question's
MIN_SENTENCE_WORDS = 5
NUMBER = re.compile(r"[+-]?\d[\d.,]*")


def infer_missing_header(url: str, requested_fields: Collection[str]) -> list[str] | None:
    """Return the names `column_1`, `column_2`, ... if the file has no header row, else None."""
    records = list(itertools.islice(read_records(url, expected_fields=requested_fields), SAMPLE_ROW_COUNT))
    names = list(dict.fromkeys(name for record in records for name in record))
    if any(name in requested_fields or _is_question_name(name) for name in names):
        return None
    if not any(_resembles_value(name, records) for name in names):
        return None
    return [f"column_{number}" for number in range(1, len(names) + 1)]


def _is_question_name(name: str) -> bool:
    return len(name.split()) <= MAX_NAME_WORDS and "?" not in name and fields.is_passage_or_question(name)


def _resembles_value(name: str, records: list[Record]) -> bool:
    """Return whether the first row's cell `name` is a sentence, a number, or like the cells below it."""
    word_count = len(name.split())
    if word_count >= MIN_SENTENCE_WORDS or name.endswith(("?", "？", ".", "。")) or NUMBER.fullmatch(name):
        return True
    values = [record.get(name, "").strip() for record in records]
    has_value_length = word_count > MAX_NAME_WORDS and any(len(value) <= len(name) for value in values)
    return has_value_length or name in values
