import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from filters.scorers import transformer_scorer
from jobs import api
from tests.support import external_models
from tests.support.external_models import generate_texts, train_fasttext, write_transformer

DOCUMENT_COUNT = 60


@pytest.fixture
def input_path(tmp_path):
    path = tmp_path / "input.jsonl"
    texts = generate_texts(DOCUMENT_COUNT, 40)
    records = ({"id": str(index), "text": text, "language": "en"} for index, text in enumerate(texts))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_rows(directory, subdirectory):
    return pq.read_table(directory / subdirectory).to_pylist()


def run_filter(spark, input_path, name, settings, **options):
    directory = input_path.with_name(name)
    api.run(directory, inputs=[input_path], command="filter", settings=settings, spark=spark, **options)
    return directory


def test_a_fasttext_model_selects_documents_and_writes_its_labels_probabilities(spark, tmp_path, input_path):
    model = train_fasttext(tmp_path / "model.bin")
    settings = {
        "quality.model": str(tmp_path / "model.bin"),
        "quality.label": "hq",
        "quality.rule": "threshold",
        "quality.threshold": 0.5,
    }
    rows = read_rows(run_filter(spark, input_path, "out", settings), "documents")
    expected_texts = [
        text for text in generate_texts(DOCUMENT_COUNT, 40) if model.predict(text)[0] == ("__label__hq",)
    ]
    assert 0 < len(rows) < DOCUMENT_COUNT and [row["text"] for row in rows] == expected_texts
    assert all(row["quality"] == row["attributes"]["score_hq"] for row in rows)


@pytest.mark.transformers
def test_where_variants_with_reuse_call_a_transformer_once_and_equal_fresh_runs(
    spark, tmp_path, input_path, monkeypatch
):
    monkeypatch.setattr(transformer_scorer, "TransformerScorer", external_models.LoggingScorer)
    model = write_transformer(tmp_path / "model", num_labels=2, problem_type="regression")
    quality = {"quality.model": str(model), "quality.label": "LABEL_1", "quality.rule": "off"}
    scorer = external_models.load_scorer(tmp_path / "direct/out/work", model, label="LABEL_1", rule="off")
    scores = sorted(scorer.score_texts(pa.array(generate_texts(DOCUMENT_COUNT, 40))))
    predicates = [
        f"quality > {(scores[39] + scores[40]) / 2}",
        f"attributes.score_label_1 < {(scores[9] + scores[10]) / 2}",
        "length(text) > 100 AND quality IS NOT NULL",
    ]
    variants = []
    for index, predicate in enumerate(predicates):
        options = {"reuse": variants[0]} if variants else {}
        variants.append(
            run_filter(spark, input_path, f"variant{index}", quality | {"where": predicate}, **options)
        )
    call_log = tmp_path / external_models.CALL_LOG_NAME
    assert len(call_log.read_text()) == DOCUMENT_COUNT
    assert [len(read_rows(variant, "documents")) for variant in variants[:2]] == [20, 10]
    for index in (1, 2):  # the first variant is a fresh run
        fresh = run_filter(spark, input_path, f"fresh{index}", quality | {"where": predicates[index]})
        for subdirectory in ("documents", "dropped"):
            assert read_rows(variants[index], subdirectory) == read_rows(fresh, subdirectory)
    assert len(call_log.read_text()) == 3 * DOCUMENT_COUNT
