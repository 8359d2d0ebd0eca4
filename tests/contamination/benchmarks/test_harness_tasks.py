import json

import pytest

from contamination.benchmarks import catalogue
from corpus.errors import CrawlmillError
from tests.contamination.benchmarks.test_loading import load_benchmark, write_records
from tests.support.decontamination import make_phrase, run_audit

TIMESTAMP = "2026-01-02T03-04-05.678901"
RECORDS = [{"question": make_phrase(f"q{index}x", 13), "answer": "A", "options": ["x"]} for index in range(4)]


def write_log(directory, task, records=RECORDS):
    rows = [{"doc_id": doc_id, "doc": record} for doc_id, record in enumerate(records)]
    return write_records(directory / f"samples_{task}_{TIMESTAMP}.jsonl", rows)


def write_results(directory, split_sizes):
    results = {"n-samples": {task: {"original": size, "effective": 4} for task, size in split_sizes.items()}}
    (directory / f"results_{TIMESTAMP}.json").write_text(json.dumps(results, indent=2))


def audit_samples(tmp_path, benchmark):
    """Return lm_eval_samples.json, or None, for a corpus that contains the second of RECORDS."""
    run_audit(tmp_path / "run", [benchmark], [RECORDS[1]["question"]])
    path = tmp_path / "run/benchmarks" / benchmark.name / "lm_eval_samples.json"
    return json.loads(path.read_text()) if path.exists() else None


@pytest.mark.parametrize("name", ["gsm8k", "quiz"])
def test_a_copy_has_samples_only_if_it_is_declared_to_be_the_whole_split(tmp_path, name):
    path = write_records(tmp_path / "test.jsonl", RECORDS)
    assert audit_samples(tmp_path, load_benchmark(name, path)) is None
    assert audit_samples(tmp_path, load_benchmark(name, path, whole_split=True))[name] == [0, 2, 3]


def test_a_known_benchmark_without_samples_has_a_note(tmp_path):
    benchmark = load_benchmark("gsm8k", write_records(tmp_path / "test.jsonl", RECORDS))
    (note,) = run_audit(tmp_path, [benchmark], []).benchmarks["gsm8k"].notes
    assert "benchmarks.gsm8k.whole_split=true" in note


def test_the_authors_file_is_recognized_unless_it_is_truncated_or_reordered(tmp_path, data):
    path = data / "benchmarks/gsm8k/test.jsonl"
    assert {"gsm8k", "gsm8k_cot"} <= set(load_benchmark("gsm8k", path).lm_eval_tasks)
    records = list(map(json.loads, path.read_text().splitlines()))
    for changed_records in (records[:-1], records[::-1]):
        assert not load_benchmark("gsm8k", write_records(tmp_path / "t.jsonl", changed_records)).lm_eval_tasks


def test_the_samples_cover_variants_by_subject_and_over_all_subjects(tmp_path):
    subjects = catalogue.find_spec("mmlu_pro").subjects
    categories = ["law", "computer science", "law", "computer science", *subjects]
    records = [RECORDS[min(index, 3)] | {"category": name} for index, name in enumerate(categories)]
    path = write_records(tmp_path / "test.jsonl", records)
    samples = audit_samples(tmp_path, load_benchmark("mmlu_pro", path, whole_split=True))
    assert samples["mmlu_pro_law"] == samples["mmlu_pro_llama_law"] == [0, 1, 2]
    assert samples["mmlu_pro_computer_science"] == [1, 2]
    assert samples["leaderboard_mmlu_pro"] == [0, *range(2, len(records))]


@pytest.mark.parametrize(("split_size", "has_samples"), [(4, True), (1319, False), (None, False)])
def test_a_log_has_samples_only_if_its_results_show_every_document(tmp_path, split_size, has_samples):
    write_log(tmp_path / "logs", "gsm8k_cot")
    if split_size:
        write_results(tmp_path / "logs", {"gsm8k_cot": split_size})
    samples = audit_samples(tmp_path, load_benchmark("gsm8k", tmp_path / "logs"))
    expected = dict.fromkeys(catalogue.find_spec("gsm8k").task_templates, [0, 2, 3])  # noqa: RUF024
    assert samples == (expected if has_samples else None)


def test_the_log_of_another_task_gives_no_samples_for_the_catalogues_tasks(tmp_path):
    path = write_log(tmp_path, "gsm8k_platinum")
    write_results(tmp_path, {"gsm8k_platinum": 4})
    assert audit_samples(tmp_path, load_benchmark("gsm8k", path)) == {"gsm8k_platinum": [0, 2, 3]}


@pytest.mark.parametrize(
    ("name", "expected_tasks"),
    [("mmlu", {"mmlu_anatomy", "mmlu_virology"}), ("mmlu_pro", {"mmlu_pro_law"}), ("logiqa", {"logiqa"})],
)
def test_a_directorys_logs_are_selected_by_exact_task_name(tmp_path, name, expected_tasks):
    for task in (
        "mmlu_anatomy",
        "mmlu_virology",
        "mmlu_anatomy_generative",
        "mmlu_pro_law",
        "logiqa",
        "logiqa2",
    ):
        write_log(tmp_path, task, [RECORDS[0] | {"choices": ["x"]}])
    assert {example.task for example in load_benchmark(name, tmp_path).examples} == expected_tasks


@pytest.mark.parametrize("name", ["sciq", "quiz"])
def test_a_directory_without_the_benchmarks_log_is_rejected(tmp_path, name):
    write_log(tmp_path, "gsm8k")
    with pytest.raises(CrawlmillError, match="the logged tasks are gsm8k"):
        load_benchmark(name, tmp_path)
