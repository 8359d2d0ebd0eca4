"""Attributes from steps and rules, and the `where` predicate, on single batches."""

import numpy as np
import pyarrow as pa
import pytest

from corpus import attributes, schema
from corpus.artifacts import ArtifactStore
from corpus.errors import CrawlmillError
from corpus.io import parquet
from filters.base import FilterContext
from filters.heuristics.rule_sets import apply_rules, measure_rules
from filters.heuristics.settings import RuleSettings
from filters.registry import create_filters
from filters.settings import FilterSettings, MaskSettings
from jobs.store.published_attributes import publish_attributes
from tests.support.runs import generate_prose

DOCUMENTS = schema.build_batch(
    schema.DOCUMENTS,
    3,
    origin=["a:0", "a:1", "a:2"],
    source="crawl",
    language=["en", "de", "de"],
    quality=[0.6, 0.6, None],
    text=["one", "two words", "three words here"],
)


@pytest.fixture
def apply_filters(tmp_path):
    """Return a function that runs the filters of some settings, and returns the last one's result."""

    def create_and_apply(step_result=None, documents=DOCUMENTS, **values):
        if step_result:
            source = f"import numpy as np, pyarrow as pa\ndef run(batch):\n    return {step_result}\n"
            (tmp_path / "annotator.py").write_text(source)
            values["steps"] = ["annotator:run"]
        settings = FilterSettings(**{"languages": [], "quality": {"rule": "off"}} | values)
        artifacts = ArtifactStore(str(tmp_path))
        context = FilterContext(settings, artifacts, artifacts.add_bytes(b""), str(tmp_path), True)
        for document_filter in create_filters(context):
            result = document_filter.filter_batch(documents)
            documents = result.documents
        return result

    return create_and_apply


@pytest.mark.parametrize(
    ("expression", "type_name", "expected"),
    [
        ("[True, None, False]", "bool", [True, None, False]),
        ("np.int8([1, 2, 3])", "int64", [1, 2, 3]),
        ("[2**63 - 1, 0, -1]", "int64", [2**63 - 1, 0, -1]),
        ("np.float32([1, np.nan, np.inf])", "double", [1.0, None, None]),
        ("pa.array(['a', 'é\\n', None]).dictionary_encode()", "string", ["a", "é\n", None]),
        ("[['a'], [], None]", "list<string>", [["a"], [], None]),
        ("[None] * 3", "null", [None] * 3),
    ],
)
def test_extra_step_output_is_a_typed_attribute(apply_filters, expression, type_name, expected):
    documents = apply_filters(f"{{'value': {expression}}}").documents
    assert attributes.get_attribute_types(documents.schema) == {"value": type_name}
    assert attributes.get_attributes(documents)["value"].to_pylist() == expected


def test_types_widen_or_conflict():
    type_sets = [{"b": "int64", "a": "null"}, {"b": "double", "a": "list<int64>"}, {"a": "list<double>"}]
    assert list(attributes.merge_attribute_types(type_sets).items()) == [
        ("a", "list<double>"),
        ("b", "double"),
    ]
    with pytest.raises(CrawlmillError, match="has the types bool and int64"):
        attributes.merge_attribute_types([{"a": "int64"}, {"a": "bool"}])
    with pytest.raises(CrawlmillError, match="differ only in case"):
        attributes.merge_attribute_types([{"a": "int64"}, {"A": "int64"}])


def test_published_strings_are_masked_and_can_be_redacted(tmp_path):
    encoded = [
        '{"note":"mail\\nann@gmail.com","links":["x","bob@gmail.com"],"count":1}',
        None,
        '{"note":"y"}',
    ]
    batch = pa.record_batch({"attributes": encoded, "text": ["a", "b", "c"]})
    types = {"count": "double", "links": "list<string>", "note": "string"}
    published = publish_attributes(batch, types, MaskSettings())
    assert published.schema == attributes.add_attributes_field(pa.schema([("text", pa.string())]), types)
    assert published["attributes"][:2].to_pylist() == [
        {"count": 1.0, "links": ["x", "[MaskedEmail]"], "note": "mail\n[MaskedEmail]"},
        dict.fromkeys(types),
    ]
    parquet.write_batches(str(tmp_path / "part.parquet"), published.schema, [published])
    published = parquet.read_file(str(tmp_path / "part.parquet"))
    assert attributes.get_attribute_types(published.schema) == types
    redacted = attributes.redact_text(published, np.array([True, False, False])).to_pylist()
    assert redacted[0] == {"text": None, "attributes": {"count": 1.0, "links": None, "note": None}}
    assert redacted[1:] == published.to_pylist()[1:]


@pytest.mark.parametrize("name", ["gopher_repetition", "gopher_quality", "c4", "fineweb"])
def test_annotation_records_the_decision_of_the_rule_set(name):
    prose = "\n".join(generate_prose(seed, 20).capitalize() for seed in range(8))
    texts = pa.array([prose, " ", "buy now\n" * 50, "short", prose + "\nlorem ipsum is the text { here."])
    reasons, _ = apply_rules(texts, RuleSettings(use=[name]))
    passes = measure_rules(texts, RuleSettings(annotate=[name]))[f"passes_{name}"]
    assert passes.to_pylist() == reasons.is_null().to_pylist()
    assert 0 < passes.true_count < len(texts)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"where": "quality > case language when 'en' then 0.7 else 0.5 end"}, [False, True, False]),
        ({"where": "true"}, [True] * 3),
        (
            {"where": "attributes.word_count > 1", "rules": {"annotate": ["gopher_quality"]}},
            [False, True, True],
        ),
        (
            {"where": "attributes.tag like 'a%'", "step_result": "{'tag': ['ab', None, 'b']}"},
            [True, False, False],
        ),
        ({"where": "attributes.tag = 'a'", "step_result": "{'tag': [None] * 3}"}, [False] * 3),
    ],
)
def test_where_keeps_the_rows_for_which_it_is_true(apply_filters, settings, expected):
    reasons = apply_filters(**settings).reasons.to_pylist()
    assert reasons == [None if is_kept else "where" for is_kept in expected]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"where": "qualty > 1"}, "qualty"),
        ({"where": "quality >"}, "syntax error"),
        ({"where": "quality"}, "needs a comparison"),
        ({"where": "random() < 0.5"}, "differs between runs"),
        ({"where": "len(input_ids) > 5"}, "tokenized after"),
        ({"where": "attributes.size > 5"}, "has no attributes"),
        ({"where": "attributes.word_cont > 5", "rules": {"annotate": ["gopher_quality"]}}, "word_count"),
        ({"where": "attributes.tga = 1", "step_result": "{'tag': [1, 2, 3]}"}, '"tga".*"tag"'),
    ],
)
def test_invalid_predicate_raises_a_two_line_error(apply_filters, settings, message):
    with pytest.raises(CrawlmillError, match=message) as error_info:
        apply_filters(**settings)
    assert str(error_info.value).count("\n") <= 1


def test_quality_rule_can_select_by_an_attribute(apply_filters):
    quality = {"column": "attributes.rank", "rule": "threshold", "threshold": 2}
    result = apply_filters("{'rank': [1, 2, None]}", quality=quality)
    assert result.reasons.to_pylist() == ["quality", None, "no_score"]
