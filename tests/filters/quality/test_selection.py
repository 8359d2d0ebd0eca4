import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from corpus import schema
from corpus.errors import CrawlmillError
from filters.quality.selection import apply_pareto_rule, read_column_scores
from filters.quality.settings import QualitySettings

TEXTS = pa.array([f"document {index}" for index in range(50_000)])


def build_documents(*metadata):
    return schema.build_batch(schema.DOCUMENTS, len(metadata), origin="a.jsonl:0", metadata=list(metadata))


@pytest.mark.parametrize("score", [0, 0.5, 0.8, 0.9, 0.99, 1])
def test_keep_rates_match_the_formula_and_numpys_pareto_distribution(score):
    probability = (2 - score) ** -9
    standard_error = (probability * (1 - probability) / len(TEXTS)) ** 0.5
    is_kept = apply_pareto_rule(TEXTS, np.full(len(TEXTS), score), 0)
    is_kept_by_numpy = np.random.default_rng(0).pareto(9, len(TEXTS)) > 1 - score
    assert is_kept.mean() == pytest.approx(probability, abs=4 * standard_error)
    assert is_kept_by_numpy.mean() == pytest.approx(probability, abs=4 * standard_error)


def test_a_decision_depends_only_on_the_text_and_the_seed():
    texts = TEXTS[:200]
    scores = np.full(200, 0.93)
    is_kept = apply_pareto_rule(texts, scores, 0).tolist()
    assert apply_pareto_rule(texts[::-1], scores, 0).tolist() == is_kept[::-1]
    assert apply_pareto_rule(texts, scores, 1).tolist() != is_kept
    assert len(set(apply_pareto_rule(pa.array(["spam"] * 200), scores, 0))) == 1


def test_the_pareto_rule_refuses_scores_on_another_scale():
    with pytest.raises(CrawlmillError, match=r"has 3\.5"):
        apply_pareto_rule(TEXTS[:2], np.array([0.5, 3.5]), 0)


def test_scores_are_read_from_nested_dotted_and_string_fields():
    documents = build_documents(
        '{"a":{"b":2}}', '{"a.b":3}', '{"a":{"b":"0.5"}}', '{"a":{"b":""}}', '{"a":1}', None
    )
    np.testing.assert_equal(read_column_scores(documents, "a.b"), [2, 3, 0.5, np.nan, np.nan, np.nan])


def test_a_field_named_quality_provides_scores_on_any_scale():
    documents = build_documents(None, '{"quality":3.5}', None)
    documents = schema.replace_columns(documents, quality=[1.0, None, None])
    np.testing.assert_equal(read_column_scores(documents, "quality"), [1, 3.5, np.nan])


def test_the_score_of_a_step_takes_precedence_over_an_input_field_named_quality():
    documents = build_documents('{"quality":5}', '{"quality":"high"}')
    documents = schema.replace_columns(documents, quality=[0.25, 0.5])
    assert read_column_scores(documents, "quality").tolist() == [0.25, 0.5]


def test_a_score_field_may_differ_in_case_and_have_a_decimal_comma_or_padding():
    documents = build_documents('{"Score":"0,25"}', '{"score":" 2.5 "}')
    assert read_column_scores(documents, "score").tolist() == [0.25, 2.5]


@pytest.mark.parametrize("value", ['"good"', "[1]", '"inf"', '"1,250"'])
def test_an_invalid_score_raises_an_error_that_names_its_document(value):
    with pytest.raises(CrawlmillError, match=r"a\.jsonl:0 is .*, not a number"):
        read_column_scores(build_documents(f'{{"score":{value}}}'), "score")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model": "m", "column": "c"}, "mutually exclusive"),
        ({"threshold": 0.5}, "Set quality.rule=threshold"),
        ({"rule": "top"}, "Set quality.fraction"),
        ({"rule": "threshold", "threshold": 3}, "from 0 to 1"),
    ],
)
def test_settings_that_would_be_ignored_or_drop_everything_are_refused(values, message):
    with pytest.raises(ValidationError, match=message):
        QualitySettings(**values)
