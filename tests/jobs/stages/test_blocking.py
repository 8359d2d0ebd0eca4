"""Block lists apply to every source, in every command that publishes documents."""

import pytest

from jobs import api
from tests.support.runs import generate_prose, read_rows, write_jsonl, write_warc


@pytest.mark.parametrize(
    ("command", "applies_allow_list"), [("extract", True), ("filter", True), ("dedup", False)]
)
def test_blocked_text_of_any_source_is_not_published(spark, tmp_path, command, applies_allow_list):
    def write_documents(name, urls):
        records = [{"url": url, "text": generate_prose(url), "language": "en"} for url in urls]
        return write_jsonl(tmp_path / f"{name}.jsonl", records)

    lists = {
        "domains": "blocked.example",
        "urls": "https://example.org/pages.warc.gz/0",
        "allow": "https://linked.example/",
    }
    settings = {"quality.rule": "off", "extract.extractor": "fast"}
    for name, entry in lists.items():
        (tmp_path / name).write_text(entry)
        settings[f"block.{name}"] = [str(tmp_path / name)]
    crawl = write_documents("crawl", ["https://blocked.example/1", lists["allow"], "https://other.example/"])
    sources = {
        "books": write_documents("books", ["https://blocked.example/2", "https://books.example/", None])
    }
    if command == "extract":
        sources["pages"] = write_warc(tmp_path / "pages.warc.gz", [generate_prose(lists["urls"])])
    output_directory = tmp_path / "out"
    api.run(output_directory, crawl, command=command, sources=sources, settings=settings, spark=spark)

    expected = {"https://blocked.example/1": "blocked_domain", "https://blocked.example/2": "blocked_domain"}
    if command == "extract":
        expected[lists["urls"]] = "blocked_url"
    report = (output_directory / "report.html").read_text()
    assert not any(generate_prose(url)[:40] in report for url in expected)
    if applies_allow_list:
        expected["https://other.example/"] = "not_linked"
    assert {row["url"]: row["reason"] for row in read_rows(output_directory, "dropped/*")} == expected
    kept = read_rows(output_directory, "documents/*")
    assert [row["url"] for row in kept if row["source"] == "books"] == ["https://books.example/", None]


def test_overlap_counts_a_blocked_document_but_does_not_quote_it(spark, tmp_path):
    questions = {name: generate_prose(f"question {name}", 20) for name in ("blocked", "other")}
    records = [
        {
            "url": f"https://{name}.example/",
            "text": f"Context{name} {question}",
            "quality": score,
        }
        for (name, question), score in zip(questions.items(), (0.1, 0.9), strict=True)
    ]
    benchmark_path = write_jsonl(tmp_path / "quiz.jsonl", [{"question": text} for text in questions.values()])
    (tmp_path / "domains.txt").write_text("blocked.example")
    output_directory = tmp_path / "out"
    api.run(
        output_directory,
        write_jsonl(tmp_path / "corpus.jsonl", records),
        command="overlap",
        benchmarks=f"quiz={benchmark_path}",
        settings={"block.domains": [str(tmp_path / "domains.txt")]},
        spark=spark,
    )

    examples = read_rows(output_directory, "benchmarks/quiz/examples")
    assert [(row["status"], len(row["evidence"])) for row in examples] == [("dirty", 0), ("dirty", 1)]
    report = (output_directory / "report.html").read_text()
    assert "Contextother" in report
    assert "Contextblocked" not in report


@pytest.mark.parametrize("field", ["url", "link"])
def test_a_note_reports_block_lists_that_have_no_url_to_match(spark, tmp_path, field):
    (tmp_path / "domains.txt").write_text("blocked.example")
    input_path = write_jsonl(tmp_path / "in.jsonl", [{field: "https://other.example/", "text": "page"}])
    settings = {"block.domains": [str(tmp_path / "domains.txt")]}
    manifest = api.run(tmp_path / "out", input_path, command="extract", settings=settings, spark=spark)
    assert any("block lists matched nothing" in note for note in manifest["notes"]) == (field == "link")
