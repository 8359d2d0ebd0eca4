"""Times `run` on generated text and on a tenth of it, and records the peak memory and disk use.

    python -m bench.large_run TEXTS... --benchmark gsm8k.jsonl --gigabytes 20

The input is Zstandard JSONL with over 500,000 documents per GB of text, of which a third pass the filter.
TMPDIR needs about 2.5 GB per GB of text.
"""

import argparse
import contextlib
import itertools
import math
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import orjson
import pyarrow as pa

from bench import made_text, measure

MAX_TEMPLATE_LENGTH = 2000  # characters
FILE_TEXT_BYTES = 50_000_000
DISK_POLL_SECONDS = 5
SETTINGS = (
    # Otherwise the shuffle before tokenization holds a second uncompressed copy of the text.
    "spark.config.spark.shuffle.compress=true",
    "spark.config.spark.io.compression.codec=zstd",
)


def write_input(directory: Path, documents: Iterator[str], text_bytes: float) -> None:
    """Write the files of `directory`, unless it exists."""
    if directory.exists():
        return
    measure.log_status(f"Generating {text_bytes / 1e9:g} GB")
    directory.mkdir(parents=True)
    file_count = math.ceil(text_bytes / FILE_TEXT_BYTES)
    for file_index in range(file_count):
        remaining_bytes = text_bytes / file_count
        with pa.output_stream(directory / f"{file_index:05}.jsonl.zst", buffer_size=1 << 20) as file:
            while remaining_bytes > 0:
                text = next(documents)
                file.write(orjson.dumps({"text": text}, option=orjson.OPT_APPEND_NEWLINE))
                remaining_bytes -= len(text.encode())


def get_directory_bytes(directory: Path) -> int:
    total_bytes = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total_bytes += os.path.getsize(f"{parent}/{name}")
    return total_bytes


@contextlib.contextmanager
def sample_disk_use(directory: Path) -> Iterator[list[int]]:
    """Yield a list to which the size of `directory` is appended periodically."""
    samples = [get_directory_bytes(directory)]
    stopped = threading.Event()

    def poll_size() -> None:
        while not stopped.wait(DISK_POLL_SECONDS):
            samples.append(get_directory_bytes(directory))

    threading.Thread(target=poll_size, daemon=True).start()
    try:
        yield samples
    finally:
        stopped.set()


def measure_run(paths: Sequence[Path], options: Sequence[str]) -> float:
    """Print the table row for a run on `paths`, and return the seconds taken."""
    input_options = [f"--input={path}" for path in paths]
    with tempfile.TemporaryDirectory(prefix="crawlmill-bench-") as name:
        directory = Path(name)
        with sample_disk_use(directory) as disk_samples:
            measurement, manifest = measure.measure_uncached_run(
                directory, "run", *input_options, *options, track_memory=True
            )
    stage_seconds = ", ".join(f"{stage.name} {stage.seconds:.0f}" for stage in manifest.stages)
    measure.print_row(
        [
            f"{len(paths) * FILE_TEXT_BYTES / 1e9:g} GB",
            f"{manifest.documents.read:,}",
            f"{manifest.documents.kept:,}",
            f"{measurement.seconds:.1f} s",
            *measurement.format_peak_memory(),
            f"{max(disk_samples) / 1e9:.2f}",
            stage_seconds,
        ]
    )
    return measurement.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("texts", type=Path, nargs="+", help="JSONL or Parquet files with `text`")
    parser.add_argument("--benchmark", type=Path, required=True, help="JSONL with `question` and `answer`")
    parser.add_argument("--gigabytes", type=float, default=20, help="the text in the larger run")
    parser.add_argument("--inputs", type=Path, help="keeps the generated files for the next invocation")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="passed to `run`")
    args = parser.parse_args()
    templates = (text[:MAX_TEMPLATE_LENGTH] for text in made_text.read_texts(args.texts))
    documents = made_text.generate_documents(templates, args.benchmark)
    settings = [*SETTINGS, *args.set]
    options = [
        *measure.TOP_THIRD,
        *("--benchmark", f"planted={args.benchmark}"),
        *itertools.chain.from_iterable(("--set", setting) for setting in settings),
    ]
    with tempfile.TemporaryDirectory(prefix="crawlmill-bench-") as directory:
        input_directory = args.inputs or Path(directory, "input")
        write_input(input_directory, documents, args.gigabytes * 1e9)
        paths = sorted(input_directory.iterdir())
        measure.warm_caches(Path(directory))
        measure.print_header(
            "Text", "Documents", "Kept", "Time", *measure.MEMORY_COLUMNS, "Peak disk, GB", "Seconds by stage"
        )
        small_seconds = measure_run(paths[: len(paths) // 10], options)
        large_seconds = measure_run(paths, options)
    print(f"\nTen times the text took {large_seconds / small_seconds:.1f} times as long.")


if __name__ == "__main__":
    main()
