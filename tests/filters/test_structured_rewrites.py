"""A filter that rewrites a structured record's text leaves its fields in agreement with that text."""

import re

import pytest

from corpus import schema
from corpus.json_values import serialize_json
from corpus.readers.record_text import pop_text
from corpus.structured_records import restore_record
from filters.heuristics.rule_filter import RuleFilter
from filters.heuristics.settings import RuleSettings
from filters.structured_rewrites import realign_fields
from filters.user_steps import create_callable_step


def apply_filter(document_filter, record):
    """Return the restored fields, or the drop reason. A plain document with the same text is the control."""
    text = pop_text(record, list(record))
    metadata = [None, serialize_json(record)]
    documents = schema.build_batch(schema.DOCUMENTS, 2, origin="a:0", text=text, metadata=metadata)
    result = realign_fields(document_filter, documents, document_filter.filter_batch(documents))
    control, structured = result.documents.to_pylist()
    assert result.reasons[0].as_py() is None
    assert structured["text"].split() == control["text"].split()
    return result.reasons[1].as_py() or restore_record(structured["text"], structured["metadata"])[0]


@pytest.mark.parametrize(
    ("rewrite_text", "expected"),
    [
        (str.upper, {"a": "ONE\n\nKEY\nEND", "b": 42, "c": "TWO\n"}),
        (str.strip, {"a": "one\n\nkey\nend", "b": 42, "c": "two"}),
        (lambda text: " ".join(text.split()), {"a": "one key end", "b": 42, "c": "two"}),
        (lambda text: re.sub(r"key\nend|\d", "#", text), {"a": "one\n\n#", "b": "##", "c": "two\n"}),
        (lambda text: text.replace("two", ""), "fields_lost"),
        (lambda text: text[:5], "fields_lost"),
        (lambda text: f"Title\n{text}", "fields_lost"),
    ],
)
def test_a_user_step_rewrites_each_field_or_drops_the_record(rewrite_text, expected):
    step = create_callable_step(lambda batch: {"text": list(map(rewrite_text, batch["text"].to_pylist()))})
    assert apply_filter(step, {"a": "one\n\nkey\nend", "b": 42, "c": "two\n"}) == expected


def test_c4_removes_lines_from_each_field():
    rule_filter = RuleFilter(RuleSettings(use=["c4"]))
    question = "What is the longest river in the world?"
    answer = "\n".join(f"This is sentence {number} of the answer." for number in range(5))
    record = {"question": f"Menu\n{question}", "answer": f"{answer}[1]\n\nShare"}
    assert apply_filter(rule_filter, record) == {"question": question, "answer": answer}
    assert apply_filter(rule_filter, {"question": "Menu", "answer": answer}) == "fields_lost"
