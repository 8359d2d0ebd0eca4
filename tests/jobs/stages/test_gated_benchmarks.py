"""No published file quotes a gated benchmark, and its splits remain usable."""

import pyarrow.parquet as pq
import pytest

from contamination.scores.comparison import compare_scores
from corpus.errors import CrawlmillError
from jobs import api
from tests.support.runs import generate_prose, read_rows, write_jsonl

QUESTIONS = [f"zq{index} {generate_prose(f'question{index}', 20)}" for index in range(3)]
RECORDS = [
    {"Question": question, "Correct Answer": "Venus", "Incorrect Answer 1": "Mars"} for question in QUESTIONS
]


def list_quoting_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {
        path.name
        for path in paths
        if "work" not in path.relative_to(directory).parts
        and "zq" in (str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_text())
    }


def test_gpqa_is_published_as_indices_unless_its_text_is_requested(spark, tmp_path):
    benchmarks = [f"gpqa={write_jsonl(tmp_path / 'questions.jsonl', RECORDS)}"]
    texts = [QUESTIONS[0], *[f"{QUESTIONS[1]} {generate_prose('page')}"] * 2, generate_prose("other")]
    inputs = write_jsonl(tmp_path / "in.jsonl", [{"text": text, "language": "en"} for text in texts])
    output_directory = tmp_path / "out"
    settings = {"quality.rule": "off", "benchmarks.gpqa.whole_split": True}
    api.run(output_directory, inputs, benchmarks=benchmarks, settings=settings, spark=spark)

    assert list_quoting_files(output_directory) == set()
    assert [record["index"] for record in api.open_run(output_directory).examples("gpqa")] == [0, 1, 2]
    examples = read_rows(output_directory, "benchmarks/gpqa/examples")
    assert [row["status"] for row in examples] == ["removed", "removed", "clean"]
    assert examples[0]["evidence"][0]["origin"].startswith("in.jsonl:")

    def compare_log(documents):
        rows = [{"doc_id": index, "doc": doc, "acc": index % 2} for index, doc in enumerate(documents)]
        log_path = write_jsonl(tmp_path / "samples_gpqa_main_zeroshot.jsonl", rows)
        return compare_scores(str(output_directory), [str(log_path)])

    assert compare_log(RECORDS)[0].clean_score == 1 / 3
    with pytest.raises(CrawlmillError, match=r"doc_id 0 .* has another question"):
        compare_log(RECORDS[::-1])

    settings["benchmarks.gpqa.publish_text"] = True
    api.run(output_directory, inputs, benchmarks=benchmarks, settings=settings, spark=spark)
    assert list_quoting_files(output_directory) == {"clean.jsonl", "examples.parquet", "report.html"}


def test_an_update_removes_the_excerpts_that_quote_a_gated_benchmark(spark, tmp_path):
    texts = [f"{QUESTIONS[0]} {generate_prose('page')}", generate_prose("other")] * 2
    inputs = write_jsonl(tmp_path / "in.jsonl", [{"text": text, "language": "en"} for text in texts])
    output_directory = tmp_path / "out"
    api.run(output_directory, inputs, command="dedup", spark=spark)
    assert "report.html" in list_quoting_files(output_directory)

    benchmark = f"gpqa={write_jsonl(tmp_path / 'questions.jsonl', RECORDS)}"
    api.update(output_directory, benchmarks=benchmark, spark=spark)

    assert list_quoting_files(output_directory) == set()
    assert generate_prose("other")[:50] in (output_directory / "report.html").read_text()


@pytest.mark.parametrize("added_by", ["the same command", "a chained command", "an update"])
def test_another_benchmarks_evidence_omits_an_adjacent_gated_example(spark, tmp_path, added_by):
    public_question = generate_prose("public", 20)
    public = f"public={write_jsonl(tmp_path / 'public.jsonl', [{'question': public_question}])}"
    gpqa = f"gpqa={write_jsonl(tmp_path / 'questions.jsonl', RECORDS)}"
    inputs = write_jsonl(
        tmp_path / "in.jsonl", [f"{public_question} {QUESTIONS[0]}", generate_prose("other")]
    )
    output_directory = tmp_path / "out"
    options = {"command": "decontaminate", "spark": spark}
    if added_by == "the same command":
        api.run(output_directory, inputs, benchmarks=[public, gpqa], **options)
    elif added_by == "a chained command":
        api.run(tmp_path / "first", inputs, benchmarks=public, **options)
        api.run(output_directory, tmp_path / "first", benchmarks=gpqa, **options)
    else:
        api.run(output_directory, inputs, benchmarks=public, **options)
        assert "examples.parquet" in list_quoting_files(output_directory)
        api.update(output_directory, benchmarks=gpqa, spark=spark)

    assert list_quoting_files(output_directory) == set()
    [example] = read_rows(output_directory, "benchmarks/public/examples")
    assert example["evidence"][0]["excerpt"].startswith(public_question[:30])
