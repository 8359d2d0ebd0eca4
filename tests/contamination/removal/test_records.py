import json
import random

import pytest

from tests.support.decontamination import (
    DEFAULT_SETTINGS,
    make_phrase,
    make_quiz,
    read_example_statuses,
    run_decontamination,
)
from tests.support.planted_pages import make_page
from tests.support.reference_decontamination import (
    ReferenceCopyFinder,
    ReferenceRemover,
    compute_expected_statuses,
)

QUESTION = "Which metal is a liquid?"
ANSWER = "Mercury, at room temperature"
QUIZ = make_quiz([[QUESTION, ANSWER, "Cast iron", "Pure gold"]])
GAP = make_phrase("gap", 2000)
RECORD = {"answer": ANSWER, "id": 7, "notes": [GAP, None], "question": f"Quiz:\n{QUESTION}"}


def read_statuses(directory, run):
    run.write_splits(directory)
    return [row["status"] for row in read_example_statuses(directory)]


@pytest.mark.parametrize(
    ("text", "metadata", "drop_reason"),
    [
        (QUESTION, {"answer": ANSWER}, "match_in_column"),
        (f"{GAP} {ANSWER}", {"title": QUESTION}, "match_in_column"),
        (f"{QUESTION} {GAP}", {"options": {"a": "Pure gold", "b": "Cast iron"}}, "match_in_column"),
        ("Unrelated.", RECORD, "match_in_column"),
        ("Unrelated.", {"raw": repr([RECORD])}, "match_in_column"),
        (make_page(json.dumps(RECORD, indent=2)), None, "match_in_text"),
        (make_page(repr(RECORD)), None, "match_in_text"),
        (json.dumps({"raw": json.dumps(RECORD)}), None, "match_in_text"),
        (json.dumps(RECORD)[:-1], None, "match_in_text"),
        (f"{ANSWER}. {QUESTION}", {"topic": "metals"}, None),
        (f"{QUESTION} {GAP} {ANSWER}", {"topic": "metals"}, None),
        (QUESTION, {"option": "Pure gold"}, None),
        (json.dumps({"body": f"{ANSWER}. {QUESTION}"}), None, None),
        (json.dumps({"a": ANSWER}) + json.dumps({"q": QUESTION}), None, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_question_and_its_answer_in_different_fields_are_a_copy(tmp_path, text, metadata, drop_reason):
    column = [json.dumps({"answer": ANSWER})] + [metadata and json.dumps(metadata)] * 11
    run = run_decontamination(tmp_path, [QUIZ], ["Kept."] + [text] * 11, metadata=column)
    assert run.outcomes == [["Kept."]] + [drop_reason or [text]] * 11
    assert read_statuses(tmp_path, run) == ["removed" if drop_reason else "clean"]


def test_a_segment_is_checked_with_the_metadata_of_its_document(tmp_path):
    text = f"{QUESTION} {ANSWER} {GAP} {QUESTION}"
    run = run_decontamination(tmp_path, [QUIZ], [text], metadata=[json.dumps({"answer": ANSWER})])
    assert run.outcomes == ["match_in_column"]


def test_random_records_agree_with_the_reference(tmp_path):
    generator = random.Random(0)
    questions = [
        [make_phrase(f"{part}{number}w", generator.randint(1, 6)) for part in "qabc"] for number in range(30)
    ]
    benchmarks = [make_quiz(questions)]
    records = [
        generator.sample([*texts, make_phrase("gap", 60)], generator.randint(2, 4)) for texts in questions * 3
    ]
    texts = [make_page(json.dumps({"fields": fields})) for fields in records]
    run = run_decontamination(tmp_path, benchmarks, texts)
    assert "match_in_text" in run.outcomes
    assert run.outcomes == list(map(ReferenceRemover(benchmarks, texts, DEFAULT_SETTINGS).get_outcome, texts))
    assert (
        read_statuses(tmp_path, run) == compute_expected_statuses(benchmarks, texts, run.kept_texts)["quiz"]
    )

    # The metadata is padded, so that only the rule for records can match in it.
    padded_records = [[f"{field} {make_phrase('pad', 60)}" for field in fields] for fields in records]
    metadata = [json.dumps({"fields": fields[1:]}) for fields in padded_records]
    run = run_decontamination(
        tmp_path, benchmarks, [fields[0] for fields in padded_records], metadata=metadata
    )
    finder = ReferenceCopyFinder(benchmarks, DEFAULT_SETTINGS)
    expected_drops = [any(finder.iter_record_copies([fields])) for fields in padded_records]
    assert [outcome == "match_in_column" for outcome in run.outcomes] == expected_drops
