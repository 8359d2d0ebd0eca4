import json
import urllib.parse

import pytest

from contamination.settings import DecontaminationSettings
from filters.pii import mask_pii
from filters.settings import MaskSettings
from tests.support.decontamination import make_phrase, make_quiz, read_example_statuses, run_decontamination
from tests.support.planted_pages import make_page
from tests.support.reference_decontamination import ReferenceRemover

QUESTION = 'Who wrote\n"Zoë’s\tgarden" in \\text{Lent}?'
ANSWER = "Anna Berg"
QUIZ = make_quiz([[QUESTION, ANSWER]])
MESSAGES = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}]


def mask_texts(texts):
    return mask_pii(texts, MaskSettings())[0]


def read_status(directory, run):
    run.write_splits(directory)
    return read_example_statuses(directory)[-1]


@pytest.mark.parametrize("text", ["Unrelated text.", make_page(f"{QUESTION} {ANSWER}")])
@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("metadata", json.dumps({"messages": MESSAGES}, ensure_ascii=False)),
        ("metadata", json.dumps({"raw": json.dumps(MESSAGES), "broken": "{\ud800", "flag": None})),
        ("metadata", json.dumps({"raw": repr(f"Quiz:\n{QUESTION}\n{ANSWER}")})),
        ("metadata", json.dumps({"raw": "data: " + json.dumps(f"Quiz:\n{QUESTION}\n{ANSWER}")})),
        ("metadata", json.dumps({"link": "/?q=" + urllib.parse.quote(f"{QUESTION} {ANSWER}")})),
        ("url", "https://example.org/?q=" + urllib.parse.quote(f"{QUESTION} {ANSWER}")),
    ],
)
def test_a_match_in_another_column_drops_the_document(tmp_path, text, column, value):
    run = run_decontamination(tmp_path, [QUIZ], ["Kept.", text], **{column: [None, value]})
    assert run.outcomes == [["Kept."], "match_in_column"]
    assert {(cut["id"], cut["example"], cut["document_dropped"]) for cut in run.cuts} == {("d1", 0, True)}
    row = read_status(tmp_path, run)
    assert row["status"] == "removed"
    assert [evidence["id"] for evidence in row["evidence"]] == ["d1"]


@pytest.mark.parametrize(
    "escape", [json.dumps, ascii, urllib.parse.quote, lambda text: json.dumps(json.dumps(text))]
)
def test_an_escaped_copy_in_the_text_drops_the_document(tmp_path, escape):
    texts = [make_page(escape(f"Quiz:\n{QUESTION}😀\n{ANSWER}")), make_page(r"C:\new \ud800 100%a")]
    run = run_decontamination(tmp_path, [QUIZ], texts)
    assert run.outcomes == ["match_in_text", [texts[1]]]
    assert run.outcomes == list(
        map(ReferenceRemover([QUIZ], texts, DecontaminationSettings()).get_outcome, texts)
    )
    assert read_status(tmp_path, run)["status"] == "removed"


def test_a_document_counts_once_and_an_exempt_match_in_a_column_is_dirty(tmp_path):
    question = make_phrase("q", 9)
    benchmarks = [make_quiz([[question, ANSWER]])]
    run = run_decontamination(tmp_path, benchmarks, [question] * 10, metadata=[json.dumps(question)] * 10)
    assert set(run.counts_before["document_count"].to_pylist()) == {10}
    run = run_decontamination(tmp_path, benchmarks, ["Kept."] * 11, metadata=[json.dumps(question)] * 11)
    assert read_status(tmp_path, run)["status"] == "dirty"


def test_action_drop_drops_the_document_instead_of_cutting_it(tmp_path):
    texts = [make_page(f"{QUESTION} {ANSWER}"), make_page("Unrelated text.")]
    run = run_decontamination(tmp_path, [QUIZ], texts, DecontaminationSettings(action="drop"))
    assert run.outcomes == ["match_in_text", [texts[1]]]
    assert [(cut["reason"], cut["document_dropped"]) for cut in run.cuts] == [("match", True)]
    assert read_status(tmp_path, run)["status"] == "removed"


def test_a_copy_that_masking_creates_drops_the_document(tmp_path):
    addresses = " ".join(f"first.last{number}@mail.uni-ulm.de" for number in range(10))
    texts = [make_page(f"{QUESTION} Asked by {addresses}. {ANSWER}")]
    assert run_decontamination(tmp_path, [QUIZ], texts).kept_texts == texts
    run = run_decontamination(tmp_path, [QUIZ], texts, mask_texts=mask_texts)
    assert run.outcomes == ["match_in_text"]
    assert read_status(tmp_path, run)["status"] == "removed"


@pytest.mark.parametrize(
    ("question", "copy", "expected_outcome"),
    [
        ("Where is CO2 measured in g/m3?", "Where is CO_2 measured in g/m^3?", "match_in_text"),
        ("Is CO2 found in 10^6 stars?", "Is CO_2 found in 10^6 stars?", "match_in_text"),
        ("Is x_1 near 10^6 m3 now?", "Is x_1 near 10^6 m^3 now?", "match_in_text"),
        ("Is CO2 ever above $x_{1}$ now?", "Is CO_2 ever above x_1 now?", "match_in_text"),
        ("Is x^2 in m² or cm²?", "Is x^2 in m^2 or cm^2?", "match_in_text"),
        ("Where is $x_{1}^{10}$ measured?", "Where is x_1^10 measured?", "nothing_left"),
    ],
)
def test_subscripts_and_exponents_match_plain_digits_and_latex(tmp_path, question, copy, expected_outcome):
    benchmarks = [make_quiz([["What is 2^3?", "8"], ["No marks?", "None"], [question, ANSWER]])]
    texts = [f"{copy} Answer: {ANSWER}"]
    run = run_decontamination(tmp_path, benchmarks, texts)
    assert (
        ReferenceRemover(benchmarks, texts, DecontaminationSettings()).get_outcome(texts[0])
        == expected_outcome
    )
    assert run.outcomes == [expected_outcome]
    assert read_status(tmp_path, run)["status"] == "removed"
