"""The cases of bench.commands for optional features. Each runs on a small and on a large input."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import orjson

from bench import measure
from bench.measure import TOP_THIRD
from bench.workspace import NO_FILTERS, Workspace, print_measurement, report_command, report_stages

INPUT_MEGABYTES = (20, 400)
DOMAIN_COUNT = 1000
TRAINING_TEXT_COUNT = 2000

DATAFRAME_SCRIPT = """
import sys, tempfile, time
from pathlib import Path
from jobs import api
from jobs.spark.session import start_session
from jobs.spark.settings import SparkSettings

with tempfile.TemporaryDirectory() as directory, start_session(SparkSettings(), Path(directory)) as spark:
    frame = spark.read.schema("url string, text string").json(sys.argv[1])
    start_time = time.monotonic()
    frame.write.format("noop").mode("overwrite").save()
    print(f"Spark alone reads the JSON in {time.monotonic() - start_time:.1f} s, which the total includes")
    api.run(sys.argv[2], frame, command="extract")
"""


def iter_inputs(workspace: Workspace) -> Iterator[tuple[str, Path]]:
    """Yield a size label and a JSONL file whose documents have URLs, for each of INPUT_MEGABYTES."""
    for megabytes in map(workspace.scale_count, INPUT_MEGABYTES):
        path = workspace.create_path("documents.jsonl")
        with path.open("wb") as file:
            for index, text in enumerate(workspace.read_texts()):
                url = f"https://site{index % DOMAIN_COUNT}.example/{index}"
                file.write(orjson.dumps({"url": url, "text": text}) + b"\n")
                if file.tell() > megabytes * 1e6:
                    break
        yield f"{megabytes} MB", path


def measure_finished_run_commands(workspace: Workspace) -> None:
    for size, input_path in iter_inputs(workspace):
        run = ("run", "--input", input_path, *NO_FILTERS, "--set", "quality.model=webtext")
        base = workspace.create_path()
        variant = workspace.create_path()
        report_command(f"`run`, {size}", *run, "--out", base)
        where = ("--set", "where=length(text) > 1000")
        report_command(f"`run --reuse` with `where`, {size}", *run, *where, "--reuse", base, "--out", variant)
        report_command(f"`diff`, {size}", "diff", base, variant)
        report_command(f"`sample`, {size}", "sample", base)
        report_command(f"`sample --where`, {size}", "sample", base, "--where", "length(text) > 1000")
        url_list = workspace.create_path("urls.txt")
        url_list.write_text("https://site7.example/7\n")
        report_command(f"`update`, one URL, {size}", "update", base, "--block-urls", url_list)
        report_command(f"`update`, a benchmark, {size}", "update", variant, *workspace.benchmark_option)


def measure_paragraphs(workspace: Workspace) -> None:
    for size, input_path in iter_inputs(workspace):
        dedup = ("dedup", "--input", input_path)
        report_stages(workspace, f"`dedup`, {size}", *dedup)
        report_stages(workspace, f"with paragraphs, {size}", *dedup, "--set", "dedup.paragraphs=true")


def measure_fasttext(workspace: Workspace) -> None:
    """The model has DCLM's features, word bigrams. Its labels are arbitrary."""
    import fasttext

    training_path = workspace.create_path("training.txt")
    texts = enumerate(itertools.islice(workspace.read_texts(), TRAINING_TEXT_COUNT))
    lines = (f"__label__{index % 2} {' '.join(text.split())}\n" for index, text in texts)
    training_path.write_text("".join(lines))
    model_path = training_path.with_suffix(".bin")
    model = fasttext.train_supervised(str(training_path), wordNgrams=2, bucket=200_000, epoch=1, verbose=0)
    model.save_model(str(model_path))
    model_options = ("--set", f"quality.model={model_path}", "--set", 'quality.label="1"')
    for size, input_path in iter_inputs(workspace):
        command = ("filter", "--input", input_path, *TOP_THIRD)
        report_stages(workspace, f"`filter`, {size}", *command)
        report_stages(workspace, f"with a fastText model, {size}", *command, *model_options)


def measure_dataframe(workspace: Workspace) -> None:
    for size, input_path in iter_inputs(workspace):
        report_stages(workspace, f"`extract` on a file, {size}", "extract", "--input", input_path)
        command = [sys.executable, "-c", DATAFRAME_SCRIPT, input_path, workspace.create_path()]
        measurement = measure.measure_command(command, track_memory=True)
        print_measurement(f"on a DataFrame, {size}", measurement, measurement.stdout.strip())
