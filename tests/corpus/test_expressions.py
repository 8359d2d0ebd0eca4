import pickle

import pyarrow as pa
import pytest

from corpus.errors import CrawlmillError
from corpus.expressions import RowExpression

BATCH = pa.record_batch(
    {
        "language": ["en", None, "de"],
        "quality": [0.25, 0.75, None],
        "date": ["2024-12-31T23:30:00-02:00", "2023-01-01T00:00:00Z", None],
        "metadata": ['{"topic": "law"}', None, "{}"],
        "input_ids": [[1, 2], [3], []],
    }
)


def parse_expression(sql, result_type="VARCHAR"):
    return RowExpression.from_sql("--option", sql, result_type, BATCH.schema)


@pytest.mark.parametrize(
    ("sql", "result_type", "columns", "expected"),
    [
        ("LANGUAGE -- a comment", "VARCHAR", ("language",), ["en", None, "de"]),
        ("quality > 0.5", "VARCHAR", ("quality",), ["false", "true", None]),
        ("language = 'en' or quality > 0.5", "DOUBLE", ("language", "quality"), [1, 1, None]),
        ("metadata->>'topic'", "VARCHAR", ("metadata",), ["law", None, None]),
        ("len(list_filter(input_ids, lambda x: x > 1)) + 1", "DOUBLE", ("input_ids",), [2, 2, 1]),
        ("year(date::timestamptz)", "VARCHAR", ("date",), ["2025", "2023", None]),
        ("2", "DOUBLE", (), [2, 2, 2]),
    ],
)
def test_an_expression_reads_only_the_columns_that_it_names(sql, result_type, columns, expected):
    expression = pickle.loads(pickle.dumps(parse_expression(sql, result_type)))
    assert expression.columns == columns
    assert expression.evaluate_batch(BATCH.select(columns or ["date"])).to_pylist() == expected


def test_values_are_in_row_order_in_a_large_batch():
    batch = pa.record_batch({"quality": pa.array(range(300_000), pa.float64())})
    assert parse_expression("quality", "DOUBLE").evaluate_batch(batch) == batch["quality"]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("lang", '(?s)"lang" not found.*columns language, quality'),
        ("", "Parser Error"),
        ("language, quality", "single expression"),
        ("language; select 1", "more than one statement"),
        ("columns(*)", "several columns"),
        ("max(quality)", "aggregates"),
        ("row_number() over ()", "window functions"),
        ("unnest(input_ids)", "UNNEST"),
        ("quality > (select avg(quality) from documents)", "subquery"),
        ("random() < 0.5", r"calls random\(\)"),
        ("list_transform(input_ids, lambda x: random())[1]", r"calls random\(\)"),
        ("current_date", "differs between runs"),
        ("now()::date", "differs between runs"),
        ("age(date::timestamp)", r"calls age\(\)"),
        ("ago(interval 1 day)", "differs between runs"),
    ],
)
def test_an_expression_that_is_not_a_function_of_its_row_is_rejected(sql, message):
    with pytest.raises(CrawlmillError, match=message) as error:
        parse_expression(sql)
    assert str(error.value).startswith("--option")
    assert str(error.value).count("\n") == 1


def test_an_expression_cannot_read_a_file(tmp_path):
    path = tmp_path / "value.txt"
    path.write_text("value")
    with pytest.raises(CrawlmillError, match="disabled by configuration"):
        parse_expression(f"(select content from read_text('{path}'))")


def test_a_failure_on_a_row_names_the_value():
    with pytest.raises(CrawlmillError, match=r"--option 'language' .*'en'"):
        parse_expression("language", "DOUBLE").evaluate_batch(BATCH)
