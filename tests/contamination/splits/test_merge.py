import dataclasses

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contamination.splits.merge import merge_benchmark_splits
from corpus.errors import CrawlmillError
from tests.support.decontamination import (
    make_benchmark,
    make_phrase,
    read_example_statuses,
    run_audit,
    write_finished_run,
)

EXAMPLES = [make_phrase("a", 20), make_phrase("b", 20), make_phrase("c", 20), "too short"]


def read_merged_statuses(merged):
    return pq.read_table(pa.BufferReader(merged.contents["benchmarks/quiz/examples.parquet"])).to_pylist()


def test_merged_runs_equal_one_run_over_all_their_text(tmp_path):
    benchmarks = [make_benchmark([*EXAMPLES, make_phrase("d", 40)])]
    words = make_phrase("d", 40).split()
    first_texts = [EXAMPLES[2], " ".join(words[:15])]
    second_texts = [EXAMPLES[0], " ".join(words[20:]), make_phrase("b", 9)]
    run_directories = [
        write_finished_run(tmp_path / "first", benchmarks, first_texts),
        write_finished_run(tmp_path / "second", benchmarks, second_texts, first_number=2),
    ]
    merged = merge_benchmark_splits(run_directories)
    expected = run_audit(tmp_path / "all", benchmarks, first_texts + second_texts)

    assert merged.benchmarks == expected.benchmarks
    assert merged.benchmarks["quiz"].dirty == 3
    assert merged.contents.keys() == expected.files.keys()
    differing_paths = {
        path for path, data in merged.contents.items() if data != (tmp_path / "all" / path).read_bytes()
    }
    assert differing_paths <= {"benchmarks/quiz/examples.parquet"}  # in the order of the evidence
    expected_rows = read_example_statuses(tmp_path / "all")
    for row in expected_rows:
        row["evidence"].sort(key=lambda evidence: evidence["id"])
    assert read_merged_statuses(merged) == expected_rows


@pytest.mark.parametrize(
    ("other_benchmarks", "cause"),
    [
        ([], "only one has quiz"),
        ([make_benchmark(EXAMPLES, n=9)], "quiz differs in n"),
        ([dataclasses.replace(make_benchmark(EXAMPLES), sha256="1")], "quiz differs in sha256"),
    ],
)
def test_runs_with_different_benchmarks_are_rejected(tmp_path, other_benchmarks, cause):
    run_directories = [
        write_finished_run(tmp_path / "first", [make_benchmark(EXAMPLES)], []),
        write_finished_run(tmp_path / "second", other_benchmarks, []),
    ]
    with pytest.raises(CrawlmillError, match=cause):
        merge_benchmark_splits(run_directories)


def test_a_run_whose_splits_were_edited_is_rejected(tmp_path):
    run_directory = write_finished_run(tmp_path, [make_benchmark(EXAMPLES)], [])
    (tmp_path / "benchmarks/quiz/clean.jsonl").write_text("{}\n")
    with pytest.raises(CrawlmillError, match="do not agree"):
        merge_benchmark_splits([run_directory])


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        (("clean", "too_short"), "too_short"),
        (("removed", "too_short"), "too_short"),
        (("too_short", "clean"), "too_short"),
        (("clean", "removed"), "removed"),
    ],
)
def test_an_example_that_one_run_could_not_check_is_not_clean(tmp_path, statuses, expected):
    run_directories = []
    for index, status in enumerate(statuses):
        run_directories.append(write_finished_run(tmp_path / str(index), [make_benchmark(EXAMPLES[:1])], []))
        path = tmp_path / f"{index}/benchmarks/quiz/examples.parquet"
        table = pq.read_table(path)
        pq.write_table(pa.Table.from_pylist([table.to_pylist()[0] | {"status": status}], table.schema), path)
    [row] = read_merged_statuses(merge_benchmark_splits(run_directories))
    assert row["status"] == expected


def test_short_examples_in_the_clean_file_of_an_earlier_release_are_moved_out(tmp_path):
    run_directory = write_finished_run(tmp_path, [make_benchmark(EXAMPLES)], [])
    expected = merge_benchmark_splits([run_directory])
    short_path = tmp_path / "benchmarks/quiz/too_short.jsonl"
    with (tmp_path / "benchmarks/quiz/clean.jsonl").open("ab") as file:
        file.write(short_path.read_bytes())
    short_path.unlink()
    assert merge_benchmark_splits([run_directory]) == expected
    assert expected.benchmarks["quiz"].clean == 3
