"""Time and peak memory of the other commands, and of unusual inputs: python -m bench.commands [CASE ...]

Each case derives its input from --crawl or --text. Each command takes under a minute on two cores.
"""

import argparse
import dataclasses
import itertools
import os
import random
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import orjson
import pyarrow.parquet as pq
from warcio.archiveiterator import ArchiveIterator
from warcio.warcwriter import WARCWriter

from bench import feature_cases, measure
from bench.measure import PROJECT_ROOT, SAMPLE_BENCHMARK, Argument
from bench.workspace import (
    NO_FILTER_SETTINGS,
    NO_FILTERS,
    Workspace,
    print_measurement,
    report_command,
    report_run,
    report_stages,
)
from corpus.tokens.export_formats import EXPORT_FORMATS

FIRST_CJK_CODE_POINT = 0x4E00
DECEMBER_2017_TIMESTAMP = 1512086400


def measure_help(workspace: Workspace) -> None:
    report_command("`--help`", "--help")


def measure_sample(workspace: Workspace) -> None:
    report_interfaces(workspace, "the sample", None)


def measure_interfaces(workspace: Workspace) -> None:
    report_interfaces(workspace, "`run` on 400 MB", workspace.write_texts(workspace.read_texts(), 400))


def report_interfaces(workspace: Workspace, title: str, input_directory: Path | None) -> None:
    """Print a row for the same run by each interface. It reads the sample if `input_directory` is None."""
    options: list[Argument] = ["--sample"]
    api_arguments = "sample=True"
    if input_directory:
        options = ["--input", input_directory, *NO_FILTERS]
        api_arguments = f"{str(input_directory)!r}, settings={NO_FILTER_SETTINGS}"
    make = ["make", "-C", PROJECT_ROOT, "crawl-snapshot", f"ARGS={shlex.join(map(str, options))}"]
    spark_submit = [measure.BIN_DIRECTORY / "spark-submit", PROJECT_ROOT / "jobs/crawl_snapshot.py"]
    api_script = f"import sys, jobs.api; jobs.api.run(sys.argv[1], {api_arguments})"
    report_command(f"{title}, by the command", "run", *options, "--out", workspace.create_path())
    commands = {
        "make": [*make, f"OUT={workspace.create_path()}"],
        "the API": [sys.executable, "-c", api_script, workspace.create_path()],
        "spark-submit": [*spark_submit, *options, "--out", workspace.create_path()],
    }
    for interface, command in commands.items():
        print_measurement(f"{title}, by {interface}", measure.measure_command(command))


def measure_rerun(workspace: Workspace) -> None:
    report_command("a rerun with nothing to do", *workspace.finished_run.arguments)


def measure_huge_file(workspace: Workspace) -> None:
    report_run(workspace, "one large file", workspace.write_texts(workspace.read_texts(), 300, file_count=1))


def measure_tiny_files(workspace: Workspace) -> None:
    directory = workspace.create_path()
    directory.mkdir()
    for index, text in enumerate(itertools.islice(workspace.read_texts(), workspace.scale_count(10_000))):
        (directory / f"{index}.jsonl").write_bytes(orjson.dumps({"text": text}) + b"\n")
    report_run(workspace, "a file for each document", directory)


def measure_short_documents(workspace: Workspace) -> None:
    texts = (text[start : start + 80] for text in workspace.read_texts() for start in range(0, len(text), 80))
    report_run(workspace, "documents of 80 characters", workspace.write_texts(texts, 30))


def measure_books(workspace: Workspace) -> None:
    books = map("\n\n".join, itertools.batched(workspace.read_texts(), 200, strict=False))
    report_run(workspace, "books of 200 documents each", workspace.write_texts(books, 200))


def measure_chinese(workspace: Workspace) -> None:
    report_run(workspace, "Chinese characters", workspace.write_texts(generate_chinese_texts(), 100))


def generate_chinese_texts() -> Iterator[str]:
    """Yield random Chinese characters with Zipf frequencies, in sentences of 20 and lines of 100."""
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(10, 5010)
    probabilities = weights / weights.sum()
    while True:
        length = 100 * rng.integers(2, 30)
        code_points = FIRST_CJK_CODE_POINT + rng.choice(len(weights), length, p=probabilities)
        code_points[18::20] = ord("。")
        code_points[99::100] = ord("\n")
        yield code_points.astype("<u4").tobytes().decode("utf-32-le")


def measure_language_detection(workspace: Workspace) -> None:
    with_metadata = workspace.write_pages(4000)
    without_metadata = workspace.create_path()
    without_metadata.mkdir()
    [source_path] = with_metadata.iterdir()
    with source_path.open("rb") as source, (without_metadata / "0.warc.gz").open("wb") as destination:
        writer = WARCWriter(destination)
        for record in ArchiveIterator(source, no_record_parse=True):
            if record.rec_type != "metadata":
                writer.write_record(record)
    report_stages(workspace, "`extract`, with language records", "extract", "--input", with_metadata)
    report_stages(workspace, "the same without", "extract", "--input", without_metadata)
    all_languages = ("--set", "languages=[]")
    report_stages(workspace, "with `languages=[]`", "extract", "--input", with_metadata, *all_languages)


def measure_core_scaling(workspace: Workspace) -> None:
    """The speed-up excludes Spark's start-up, which is negligible in a real run."""
    directory = workspace.write_pages(12_000)
    available_cores = sorted(os.sched_getaffinity(0))
    stage_seconds = []
    for core_count in (1, 2):
        os.sched_setaffinity(0, available_cores[:core_count])
        try:
            measurement, manifest = measure.measure_uncached_run(
                workspace.scratch_directory, "extract", "--input", directory, track_memory=True
            )
        finally:
            os.sched_setaffinity(0, available_cores)
        stage_seconds.append(manifest.stages[0].seconds)
        speedup = stage_seconds[0] / stage_seconds[-1]
        note = f"extraction {stage_seconds[-1]:.1f} s, {speedup:.2f} times one core's speed"
        print_measurement(f"`extract` on {core_count} of the cores", measurement, note)


def measure_input_scaling(workspace: Workspace) -> None:
    small_seconds = report_run(workspace, "a small input", workspace.write_texts(workspace.read_texts(), 40))
    large_input = workspace.write_texts(workspace.read_texts(), 400)
    large_seconds = report_run(workspace, "ten times as much", large_input)
    measure.print_row(["their ratio (at most 11)", f"{large_seconds / small_seconds:.1f}", "", "", "", ""])


def measure_train_classifier(workspace: Workspace) -> None:
    texts = workspace.read_texts()
    positives = workspace.write_texts(texts, 50)
    # The replacement makes the two classes separable.
    negatives = workspace.write_texts((text.replace(" the ", " click here ") for text in texts), 50)
    options = ("--positive", positives, "--negative", negatives, "--out", workspace.create_path("model"))
    report_command("`train-classifier`", "train-classifier", *options)


def measure_webtext(workspace: Workspace) -> None:
    rng = random.Random(0)
    dump_path = workspace.create_path("RS_2017-12.jsonl")
    submission_count = workspace.scale_count(500_000)
    with dump_path.open("wb") as file:
        for index in range(submission_count):
            submission = {
                "url": f"https://site{index % 9973}.example/{rng.randrange(submission_count)}",
                "score": rng.randrange(8),
                "created_utc": DECEMBER_2017_TIMESTAMP + index,
                "is_self": index % 3 == 0,
                "title": "word " * 200,
            }
            file.write(orjson.dumps(submission) + b"\n")
    title = f"`webtext`, {submission_count:,} submissions"
    report_command(title, "webtext", "--input", dump_path, "--out", workspace.create_path())


def measure_mix(workspace: Workspace) -> None:
    report_command("`mix`", "mix", workspace.finished_run.directory, "--out", workspace.create_path())


def measure_export(workspace: Workspace) -> None:
    for format_name in EXPORT_FORMATS:
        output_directory = workspace.create_path()
        options = ("--format", format_name, "--out", output_directory)
        report_command(f"`export`, {format_name}", "export", workspace.finished_run.directory, *options)
        shutil.rmtree(output_directory)


def measure_explain(workspace: Workspace) -> None:
    directory = workspace.finished_run.directory
    last_shard = max(directory.glob("shards/train-*.parquet"))
    last_id = pq.read_table(last_shard, columns=["id"])["id"][-1].as_py()
    report_command("`explain`", "explain", directory, last_id)


@dataclasses.dataclass(frozen=True)
class Case:
    print_rows: Callable[[Workspace], None]
    required_option: Literal["crawl", "text"] | None = None


CASES = {
    "help": Case(measure_help),
    "sample": Case(measure_sample),
    "interfaces": Case(measure_interfaces, "text"),
    "rerun": Case(measure_rerun, "text"),
    "huge-file": Case(measure_huge_file, "text"),
    "tiny-files": Case(measure_tiny_files, "text"),
    "short": Case(measure_short_documents, "text"),
    "books": Case(measure_books, "text"),
    "chinese": Case(measure_chinese),
    "no-language": Case(measure_language_detection, "crawl"),
    "cores": Case(measure_core_scaling, "crawl"),
    "ten-times": Case(measure_input_scaling, "text"),
    "train-classifier": Case(measure_train_classifier, "text"),
    "webtext": Case(measure_webtext),
    "mix": Case(measure_mix, "text"),
    "export": Case(measure_export, "text"),
    "explain": Case(measure_explain, "text"),
    "finished-run": Case(feature_cases.measure_finished_run_commands, "text"),
    "paragraphs": Case(feature_cases.measure_paragraphs, "text"),
    "fasttext": Case(feature_cases.measure_fasttext, "text"),
    "dataframe": Case(feature_cases.measure_dataframe, "text"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--crawl", type=Path, help="WARC files with 12,000 pages or more")
    parser.add_argument("--text", type=Path, help="400 MB or more of JSONL, as from bench.made_text")
    parser.add_argument("--benchmark", type=Path, default=SAMPLE_BENCHMARK)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of every input")
    args = parser.parse_args()
    args.cases = args.cases or list(CASES)
    for name in args.cases:
        if name not in CASES:
            parser.error(f"Unknown case {name}. Choose from {', '.join(CASES)}.")
        option = CASES[name].required_option
        if option and not getattr(args, option):
            parser.error(f"The case {name} requires --{option}.")
    return args


def main() -> None:
    args = parse_arguments()
    failed_cases = []
    with tempfile.TemporaryDirectory(prefix="crawlmill-bench-") as directory:
        workspace = Workspace(args, Path(directory))
        measure.warm_caches(workspace.scratch_directory)
        measure.print_header("Case", "Time", *measure.MEMORY_COLUMNS, "Notes")
        for name in args.cases:
            try:
                CASES[name].print_rows(workspace)
            except measure.MeasurementError as error:
                measure.log_status(str(error))
                failed_cases.append(name)
    if failed_cases:
        sys.exit(f"These cases failed with the errors above: {', '.join(failed_cases)}.")


if __name__ == "__main__":
    main()
