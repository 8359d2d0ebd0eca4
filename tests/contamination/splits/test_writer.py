import csv
import dataclasses
import hashlib
import json

from contamination.splits.files import SAMPLES_FILE, SUMMARY_PATH, list_output_paths
from tests.support.decontamination import (
    make_benchmark,
    make_phrase,
    read_example_statuses,
    run_audit,
    run_decontamination,
)

EXAMPLES = [make_phrase("a", 20), make_phrase("b", 20), make_phrase("c", 20), "too short"]


def read_json_lines(directory, file_name):
    return [json.loads(line) for line in (directory / "benchmarks/quiz" / file_name).read_text().splitlines()]


def test_the_files_and_the_summary_distinguish_all_four_statuses(tmp_path):
    benchmarks = [make_benchmark(EXAMPLES, n=10)]
    texts = [f"So: {make_phrase('A', 10)}!", EXAMPLES[1], make_phrase("c", 9)]
    result = run_decontamination(tmp_path, benchmarks, texts).write_splits(tmp_path)

    rows = read_example_statuses(tmp_path)
    assert [row["status"] for row in rows] == ["dirty", "removed", "clean", "too_short"]
    assert [row["overlap"] for row in rows] == [0.5, 0, 0, 0]
    assert rows[0]["matches"] == [{"start": 0, "end": 10, "words": make_phrase("a", 10)}]
    [evidence] = rows[1]["evidence"]
    assert evidence["id"] == "d1"
    assert evidence["url"] == "https://example.org/1"

    assert read_json_lines(tmp_path, "dirty.jsonl") == [{"fields": [EXAMPLES[0]]}]
    assert read_json_lines(tmp_path, "clean.jsonl") == [{"fields": [text]} for text in EXAMPLES[1:3]]
    assert read_json_lines(tmp_path, "too_short.jsonl") == [{"fields": [EXAMPLES[3]]}]
    assert read_json_lines(tmp_path, "lm_eval_samples.json") == [{"quiz": [1, 2]}]

    expected = {
        "n": 10,
        "total": 4,
        "dirty": 1,
        "clean": 2,
        "clean_share": 0.5,
        "removed": 1,
        "too_short": 1,
        "eight_gram_share": (3 + 2) / 39,
        "checkable": True,
    }
    summary = result.benchmarks["quiz"]
    assert json.loads(summary.model_dump_json()).items() >= expected.items()
    assert "1 of 4 examples are too short" in summary.notes[0]
    [csv_row] = csv.DictReader((tmp_path / SUMMARY_PATH).read_text().splitlines())
    assert csv_row == {"benchmark": "quiz"} | {key: str(value) for key, value in expected.items()}

    assert sorted(result.files) == sorted(list_output_paths(benchmarks))
    for path, entry in result.files.items():
        assert entry["sha256"] == hashlib.sha256((tmp_path / path).read_bytes()).hexdigest()


def test_an_empty_clean_split_is_reported_and_has_no_samples_file(tmp_path):
    result = run_audit(tmp_path, [make_benchmark(EXAMPLES[:2])], EXAMPLES)
    assert "the clean split is empty" in result.benchmarks["quiz"].notes[0]
    assert not [path for path in result.files if path.endswith(SAMPLES_FILE)]


def test_a_task_without_a_clean_example_is_reported_and_has_a_sample_that_the_harness_rejects(tmp_path):
    result = run_audit(tmp_path, [make_benchmark(EXAMPLES[:3], tasks=["law", "art", "art"])], EXAMPLES[:2])
    assert read_json_lines(tmp_path, "lm_eval_samples.json") == [{"law": [999_999_999], "art": [2]}]
    assert "no example is clean in law" in result.benchmarks["quiz"].notes[0]


def test_a_benchmark_of_short_examples_is_not_checkable_unless_its_n_is_lower(tmp_path):
    benchmarks = [
        make_benchmark(["taefed = defeat"], "sums", n=8, known=True),
        make_benchmark(["taefed = defeat"], "=words", n=2, known=True),
    ]
    summaries = run_audit(tmp_path, benchmarks, ["Taefed: defeat"]).benchmarks
    assert summaries["sums"].checkable is False
    assert summaries["sums"].clean_share is None
    assert "not checkable" in summaries["sums"].notes[0]
    assert summaries["=words"].dirty == 1
    assert "\n'=words," in (tmp_path / SUMMARY_PATH).read_text()


def test_inferred_fields_are_reported(tmp_path):
    benchmark = dataclasses.replace(make_benchmark(EXAMPLES[:1]), guessed_fields=True)
    assert "these were read: question" in run_audit(tmp_path, [benchmark], []).benchmarks["quiz"].notes[0]
