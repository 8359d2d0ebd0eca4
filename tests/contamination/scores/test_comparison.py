import json
import math
import random
import tracemalloc
from pathlib import Path
from statistics import mean

import pytest
import typer
from typer.testing import CliRunner

from contamination.benchmarks import catalogue
from contamination.benchmarks.loading import load_benchmarks
from contamination.benchmarks.settings import BenchmarkSettings
from contamination.scores.comparison import compare_scores
from corpus.errors import CrawlmillError
from jobs.cli import benchmarks as benchmark_commands
from tests.support.decontamination import make_phrase, write_finished_run

DOCUMENTS = [{"question": make_phrase(f"q{index}x", 13), "answer": f"a{index}"} for index in range(40)]
DIRTY_COUNT = 10  # the first documents are dirty
SCORES = [1.0] * DIRTY_COUNT + [1.0, 0.0, 0.0] * 10


def write_jsonl(path, records):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def create_run(tmp_path, name, documents, dirty_count):
    """Return the directory of a finished run whose corpus contains the first `dirty_count` questions."""
    settings = BenchmarkSettings(path=write_jsonl(tmp_path / "run" / "test.jsonl", documents))
    corpus_texts = [document["question"] for document in documents[:dirty_count]]
    return write_finished_run(tmp_path / "run", load_benchmarks({name: settings}), corpus_texts)


@pytest.fixture
def run_directory(tmp_path):
    return create_run(tmp_path, "gsm8k", DOCUMENTS, DIRTY_COUNT)


def make_log_records(documents=DOCUMENTS, values=SCORES, metric="exact_match", filter_name="none"):
    """Return records with the keys that lm-evaluation-harness 0.4.13 writes."""
    return [
        {
            "doc_id": doc_id,
            "doc": document,
            "target": "0",
            "arguments": {"gen_args_0": {"arg_0": "Question: ...", "arg_1": {"until": ["\n"]}}},
            "resps": [["7"]],
            "filtered_resps": ["7"],
            "filter": filter_name,
            "metrics": [metric],
            **dict.fromkeys(["doc_hash", "prompt_hash", "target_hash"], "0" * 64),
            metric: value,
        }
        for doc_id, (document, value) in enumerate(zip(documents, values, strict=False))
    ]


def write_log(tmp_path, records, task="gsm8k"):
    return write_jsonl(tmp_path / "model" / f"samples_{task}_2026-01-02T03-04-05.678901.jsonl", records)


def run_command(*arguments):
    app = typer.Typer()
    app.command("benchmarks")(benchmark_commands.list_benchmarks)
    app.command()(benchmark_commands.compare_scores)
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_a_short_example_counts_towards_neither_split(tmp_path):
    documents = [*DOCUMENTS[:3], {"question": "Why?", "answer": "7"}]
    run_directory = create_run(tmp_path, "gsm8k", documents, 1)
    [row] = compare_scores(run_directory, [write_log(tmp_path, make_log_records(documents, [0, 1, 0, 1]))])
    assert (row.total, row.dirty, row.clean) == (4, 1, 2)
    assert (row.all_score, row.dirty_score, row.clean_score) == (0.5, 0, 0.5)


def test_each_filter_of_an_unordered_log_is_compared(run_directory, tmp_path):
    strict_records = make_log_records(filter_name="strict")[::-1]
    loose_records = make_log_records(values=[1] * 40, filter_name="loose")
    log_path = write_log(tmp_path, strict_records + loose_records)
    strict, loose = compare_scores(run_directory, [log_path])
    assert strict.metric == "exact_match,strict"
    assert (strict.clean_share, strict.all_score, strict.dirty_score) == (0.75, 0.5, 1)
    assert (strict.clean_score, strict.change) == pytest.approx((1 / 3, -1 / 3))
    assert (loose.change, loose.low, loose.high) == (0, 0, 0)
    assert compare_scores(run_directory, [log_path], metric="exact_match,strict") == [strict]


def test_the_interval_matches_a_reference_bootstrap(run_directory, tmp_path):
    rng = random.Random(1)
    changes = []
    for _ in range(2000):
        indices = rng.choices(range(40), k=40)
        clean_score = mean(SCORES[index] for index in indices if index >= DIRTY_COUNT)
        changes.append(clean_score / mean(SCORES[index] for index in indices) - 1)
    changes.sort()
    (comparison,) = compare_scores(run_directory, [write_log(tmp_path, make_log_records())])
    assert (comparison.low, comparison.high) == pytest.approx((changes[50], changes[-50]), abs=0.04)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("example_count", [1, 40])
def test_a_single_clean_example_has_a_finite_interval(tmp_path, example_count):
    documents = DOCUMENTS[:example_count]
    run_directory = create_run(tmp_path, "gsm8k", documents, dirty_count=example_count - 1)
    log_path = write_log(tmp_path, make_log_records(documents, [1] * example_count))
    (comparison,) = compare_scores(run_directory, [log_path])
    assert (comparison.clean, comparison.change, comparison.low, comparison.high) == (1, 0, 0, 0)


def test_the_bootstrap_does_not_materialize_all_resamples(tmp_path):
    example_count = 8000  # one float64 array of all resamples would take 128 MB
    run_directory = create_run(tmp_path, "gsm8k", [DOCUMENTS[0]] * example_count, dirty_count=0)
    rows = [{"index": index, "score": index % 2} for index in range(example_count)]
    table_path = write_jsonl(tmp_path / "scores.jsonl", rows)
    tracemalloc.start()
    try:
        (comparison,) = compare_scores(run_directory, [table_path])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (comparison.low, comparison.high) == (0, 0)
    assert peak_bytes < 100e6


def test_a_table_of_index_and_score_equals_the_log(run_directory, tmp_path):
    table_path = tmp_path / "scores.csv"
    lines = [f"{index},{bool(SCORES[index])}\n" for index in reversed(range(40))]
    table_path.write_text("Index,Score\n" + "".join(lines))
    table, log = compare_scores(run_directory, [str(table_path), write_log(tmp_path, make_log_records())])
    assert (table.all_score, table.change, table.low) == (log.all_score, log.change, log.low)


def test_mmlu_doc_ids_restart_in_each_subject(tmp_path):
    documents = [
        document | {"subject": "law" if index < 20 else "art", "choices": ["x"], "answer": 0}
        for index, document in enumerate(DOCUMENTS)
    ]
    run_directory = create_run(tmp_path, "mmlu", documents, DIRTY_COUNT)
    law_log = write_log(tmp_path, make_log_records(documents[:20], SCORES[:20], "acc"), "mmlu_law")
    write_log(tmp_path, make_log_records(documents[20:], SCORES[20:], "acc"), "mmlu_art")
    write_log(tmp_path, make_log_records(), "unchecked")
    (tmp_path / "model/results_2026-01-02T03-04-05.678901.json").write_text("{}")
    (comparison,) = compare_scores(run_directory, [str(tmp_path / "model")])
    assert (comparison.total, comparison.all_score, comparison.dirty_score) == (40, 0.5, 1)
    with pytest.raises(CrawlmillError, match="first missing is doc_id 0 of mmlu_art"):
        compare_scores(run_directory, [law_log])


def test_each_variant_in_a_directory_is_an_evaluation(tmp_path):
    documents = [
        document | {"category": "law" if index < 20 else "math", "options": ["x"], "answer": "A"}
        for index, document in enumerate(DOCUMENTS)
    ]
    run_directory = create_run(tmp_path, "mmlu_pro", documents, DIRTY_COUNT)
    for template in ("mmlu_pro_{subject}", "mmlu_pro_llama_{subject}"):
        for subject, rows in (("law", slice(20)), ("math", slice(20, None))):
            task = template.replace(catalogue.SUBJECT, subject)
            write_log(tmp_path, make_log_records(documents[rows], SCORES[rows]), task)
    write_log(tmp_path, make_log_records(documents), "leaderboard_mmlu_pro")
    comparisons = compare_scores(run_directory, [str(tmp_path / "model")])
    assert [(row.total, row.all_score, row.dirty_score) for row in comparisons] == [(40, 0.5, 1)] * 3
    assert len({row.results for row in comparisons}) == 3


@pytest.mark.parametrize(
    ("metric", "values", "expected"),
    [
        ("perplexity", [-1.0, -3.0], math.exp(2)),
        ("word_perplexity", [[-2.0, 1], [-10.0, 3]], math.exp(3)),
        ("bits_per_byte", [[-2.0, 1], [-10.0, 3]], 3 / math.log(2)),
    ],
)
def test_perplexities_are_aggregated_as_in_the_harness(run_directory, tmp_path, metric, values, expected):
    log_path = write_log(tmp_path, make_log_records(values=values * 20, metric=metric))
    (comparison,) = compare_scores(run_directory, [log_path])
    assert comparison.all_score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (make_log_records(DOCUMENTS[:39]), "scores 39 of the 40"),
        (make_log_records(DOCUMENTS * 2, SCORES * 2), "doc_id 40 of gsm8k, which is not among"),
        (make_log_records() * 2, "twice"),
        (make_log_records([*DOCUMENTS[:38], DOCUMENTS[39], DOCUMENTS[38]]), "doc_id 38 of gsm8k differs"),
        (make_log_records(values=[*SCORES[:39], math.nan]), "example 39 .* not a number"),
        (make_log_records(values=[["reference", "output"]] * 40, metric="bleu"), "no per-example number"),
        ([{"index": index + 1, "score": 1} for index in range(40)], "number examples from 0"),
        ([{"index": index, "a": 1, "b": 0} for index in range(40)], "several columns"),
        ([{"score": 1}], "neither `index` nor `doc_id`"),
    ],
)
def test_results_that_do_not_match_the_examples_are_rejected(run_directory, tmp_path, records, message):
    with pytest.raises(CrawlmillError, match=message):
        compare_scores(run_directory, [write_log(tmp_path, records)])


def test_the_command_rejects_a_newer_format_version(run_directory, tmp_path):
    manifest_path = Path(run_directory, "manifest.json")
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"format_version": 99}))
    with pytest.raises(CrawlmillError, match="format_version 99"):
        run_command("compare-scores", run_directory, "--results", write_log(tmp_path, make_log_records()))
    assert not Path(run_directory, "scores.svg").exists()


def test_the_command_prints_one_row_per_file_and_overwrites_only_its_own_plot(run_directory, tmp_path):
    log_paths = [write_log(tmp_path, make_log_records(), task) for task in ("gsm8k", "gsm8k_cot")]
    table_output = run_command("compare-scores", run_directory, "--results", *log_paths)
    assert table_output.count("0.5000  0.3333  1.0000  -33.33%") == 2
    json_output = run_command("compare-scores", run_directory, "--results", log_paths[0], "--json")
    assert json.loads(json_output)[0]["clean"] == 30
    Path(run_directory, "scores.svg").write_text("<svg/>")
    with pytest.raises(CrawlmillError, match="was not written by crawlmill"):
        run_command("compare-scores", run_directory, "--results", *log_paths)


def test_an_empty_clean_split_has_no_score(tmp_path):
    run_directory = create_run(tmp_path, "quiz", DOCUMENTS, dirty_count=len(DOCUMENTS))
    output = run_command(
        "compare-scores", run_directory, "--results", write_log(tmp_path, make_log_records())
    )
    assert "quiz has no clean examples" in output


def test_the_benchmarks_command_lists_hub_locations():
    rows = [line.split() for line in run_command("benchmarks").splitlines()]
    assert ["gsm8k", "modern", "openai/gsm8k:main", "test", "question,", "answer"] in rows
