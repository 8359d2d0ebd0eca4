"""No published file of a run has an address, and a masked URL can still be looked up and blocked."""

import pyarrow.parquet as pq

from jobs import api
from jobs.reporting.explain import explain_document
from jobs.stages.registry import describe_drop_reason
from tests.support.runs import generate_prose, read_rows, write_jsonl
from tests.support.updates import read_manifest

ADDRESSES = "ann@mail.org and 151.101.65.140"
QUESTION = generate_prose("question", 20)


def get_url(name):
    return f"https://example.org/leave?to={name}%40mail.org&from=151.101.65.140"


def test_addresses_are_in_no_published_file_and_masked_urls_are_blocked_exactly(spark, tmp_path):
    texts = {
        "kept": generate_prose("kept"),
        "copy": generate_prose("kept"),
        "filtered": generate_prose("filtered"),
        "cut": f"{generate_prose('before')} {ADDRESSES} {QUESTION} {generate_prose('after')}",
    }
    records = [
        {"id": name, "url": get_url(name), "text": f"{ADDRESSES} {text}"} for name, text in texts.items()
    ]
    settings = {
        "quality.rule": "off",
        "languages": [],
        "dropped.include_text": True,
        "where": "id <> 'filtered'",
    }
    run = tmp_path / "run"
    benchmark = f"quiz={write_jsonl(tmp_path / 'quiz.jsonl', [{'question': QUESTION}])}"
    api.run(
        run, write_jsonl(tmp_path / "in.jsonl", records), benchmarks=benchmark, settings=settings, spark=spark
    )

    assert read_rows(run, "benchmarks/quiz/examples")[0]["evidence"]
    for path in read_manifest(run)["files"]:
        is_table = path.endswith(".parquet")
        content = str(pq.read_table(run / path).to_pylist()) if is_table else (run / path).read_text()
        assert "mail.org" not in content, path
        assert "151.101" not in content, path
    explanation = explain_document(api.open_run(run), get_url("filtered"), describe_drop_reason)
    assert "Dropped by filter: where" in explanation
    assert "Kept" not in explanation

    remaining_ids = {row["id"] for row in read_rows(run, "shards/*") if not row["id"].startswith("cut")}
    (tmp_path / "urls.txt").write_text(get_url("cut"))
    api.update(run, block_urls=tmp_path / "urls.txt", spark=spark)
    assert {row["id"] for row in read_rows(run, "shards/*")} == remaining_ids != set()
    assert read_rows(run, "benchmarks/quiz/examples")[0]["evidence"] == []
