"""Compares crawlmill's wall time with other tools' on the same input and cores: `make bench INPUT=...`.

Run it on an idle machine. Both sides run in turn for several rounds, and the table has the medians. A slow
peer reads a subset of the input.
"""

import argparse
import collections
import functools
import statistics
import sys
import tempfile
from pathlib import Path

from bench import made_text, measure
from bench.input_subsets import LocalInput
from bench.measure import PROJECT_ROOT, SAMPLE_BENCHMARK, MeasurementError
from bench.peer_comparisons import COMPARISONS, Comparison, Peer
from bench.peer_job import SCRIPT_DIRECTORY, PeerJob, PeerOptions
from corpus.errors import CrawlmillError
from corpus.manifest import RunManifest
from corpus.tokens.settings import TokenizeSettings
from corpus.tokens.tokenizer import TOKENIZER_FILE_NAME, load_tokenizer
from jobs.spark.session import get_local_core_count

COMMANDS_WITH_BENCHMARK = ("run", "decontaminate", "overlap")
COLUMNS = (
    *("Command", "Input", "crawlmill", "Peer", "Peer's time", "Ratio"),
    *("crawlmill kept", "Peer kept", "Peer's subset"),
)


class ComparisonRunner:
    """Collects timings. Comparisons that share a crawlmill command share its timings."""

    def __init__(self, args: argparse.Namespace, scratch_directory: Path) -> None:
        self.args = args
        self.scratch_directory = scratch_directory
        self.spark_startup_seconds: list[float] = []
        self.seconds_by_command: dict[tuple[str, ...], list[float]] = collections.defaultdict(list)
        self.manifests: dict[tuple[str, ...], RunManifest] = {}
        self.peer_jobs: dict[Peer, PeerJob] = {}
        tokenizer_path = scratch_directory / TOKENIZER_FILE_NAME
        tokenizer_path.write_bytes(load_tokenizer(TokenizeSettings()).data)
        self.options = PeerOptions(
            args.peers, args.benchmark, tokenizer_path, get_local_core_count(), args.scale
        )

    @functools.cached_property
    def crawl(self) -> LocalInput:
        return LocalInput.from_paths(self.args.input, is_crawl=True)

    @functools.cached_property
    def text(self) -> LocalInput:
        if self.args.text:
            return LocalInput.from_paths([self.args.text], is_crawl=False)
        measure.log_status("Generating text from the crawl's pages")
        extracted_directory = self.scratch_directory / "pages"
        text_directory = self.scratch_directory / "text"
        options = ("--max-pages", 10_000, "--out", extracted_directory)
        measure.measure_crawlmill("extract", *format_input_options(self.crawl), *options)
        texts = made_text.read_texts(sorted(extracted_directory.glob("documents/*.parquet")))
        documents = made_text.generate_documents(texts, self.args.benchmark)
        made_text.write_documents(text_directory, documents, 8, max_megabytes=2000)
        return LocalInput.from_paths([text_directory], is_crawl=False)

    def time_spark_startup(self) -> None:
        command = [sys.executable, SCRIPT_DIRECTORY / "empty_spark_job.py", self.scratch_directory]
        self.spark_startup_seconds.append(measure.measure_command(command).seconds)

    def time_comparison(self, comparison: Comparison, round_index: int) -> None:
        if len(self.seconds_by_command[comparison.arguments]) <= round_index:
            self._time_crawlmill(comparison.arguments)
        peer = comparison.peer
        if peer not in self.peer_jobs:
            self.peer_jobs[peer] = PeerJob(
                peer,
                self.crawl if peer.reads_crawl else self.text,
                get_filter_keep_fraction(self.manifests[comparison.arguments]),
                self.options,
                Path(tempfile.mkdtemp(dir=self.scratch_directory)),
            )
        self.peer_jobs[peer].add_measurement()

    def _time_crawlmill(self, arguments: tuple[str, ...]) -> None:
        command = arguments[0]
        options = format_input_options(self.crawl if command == "run" else self.text)
        if command in COMMANDS_WITH_BENCHMARK:
            options += ["--benchmark", f"benchmark={self.args.benchmark}"]
        measure.load_page_cache((self.crawl if command == "run" else self.text).files)
        measurement, manifest = measure.measure_uncached_run(self.scratch_directory, *arguments, *options)
        self.seconds_by_command[arguments].append(measurement.seconds)
        self.manifests[arguments] = manifest
        stage_times = ", ".join(f"{stage.name} {stage.seconds}" for stage in manifest.stages)
        measure.log_status(
            f"crawlmill {command}: {measurement.seconds:.1f} s ({stage_times}; {manifest.time})"
        )

    def format_row(self, comparison: Comparison) -> list[str]:
        """Return the cells for COLUMNS."""
        job = self.peer_jobs[comparison.peer]
        seconds = statistics.median(self.seconds_by_command[comparison.arguments])
        time_cell = f"{seconds:.1f} s"
        if comparison.excludes_spark_startup:
            seconds -= statistics.median(self.spark_startup_seconds)
            time_cell += f" ({seconds:.1f} net)"
        is_measurable = seconds > 0 and job.subset_seconds > 1.5 * job.startup_seconds
        counts = self.manifests[comparison.arguments].documents
        return [
            comparison.title,
            f"{counts.read:,} pages"
            if comparison.peer.reads_crawl
            else f"{self.text.size_bytes / 1e6:,.0f} MB",
            time_cell,
            comparison.peer.title,
            f"{job.extrapolated_seconds:,.1f} s",
            f"{job.extrapolated_seconds / seconds:.2f}" if is_measurable else "input too small",
            format_kept_count(counts.kept, counts.read),
            format_kept_count(job.kept_count, job.subset.document_count),
            f"{job.subset_fraction:.1%} in {job.subset_seconds:.1f} s; starts in {job.startup_seconds:.1f} s",
        ]


def get_filter_keep_fraction(manifest: RunManifest) -> float:
    """Return the fraction of its input that the filter stage kept, or 1 if it did not run."""
    for stage in manifest.stages:
        if stage.name == "filter":
            return stage.documents_out / max(1, stage.documents_in)
    return 1


def format_input_options(local_input: LocalInput) -> list[str]:
    return [f"--input={path}" for path in local_input.paths]


def format_kept_count(kept_count: int, read_count: int) -> str:
    return f"{kept_count:,} of {read_count:,} ({kept_count / read_count:.1%})"


def parse_arguments() -> argparse.Namespace:
    def resolve_path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_path = functools.partial(parser.add_argument, type=resolve_path)
    add_path("input", nargs="*", help="local WARC files, or directories of them")
    add_path("--text", help="uncompressed JSONL with `id` and `text`; by default 2 GB derived from the crawl")
    add_path("--benchmark", help="JSONL with `question` and `answer`; by default the sample's")
    add_path("--peers", metavar="DIRECTORY", help="for the peers' environments; by default .tools/peers")
    parser.add_argument("--rounds", type=int, default=3, help="the number of times that each side runs")
    parser.add_argument(
        "--only", type=lambda text: text.split(","), metavar="NAME,...", help=", ".join(COMPARISONS)
    )
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies the size of the slow peers' subsets"
    )
    parser.set_defaults(
        only=list(COMPARISONS), peers=PROJECT_ROOT / ".tools/peers", benchmark=SAMPLE_BENCHMARK
    )
    args = parser.parse_args()
    if unknown_names := [name for name in args.only if name not in COMPARISONS]:
        parser.error(f"Unknown comparison {unknown_names[0]}. Choose from {', '.join(COMPARISONS)}.")
    needs_crawl = not args.text or any(COMPARISONS[name].peer.reads_crawl for name in args.only)
    if needs_crawl and not args.input:
        parser.error("WARC files are required, as in make bench INPUT=warcs/")
    return args


def main() -> None:
    args = parse_arguments()
    comparisons = [COMPARISONS[name] for name in args.only]
    failures = []
    with tempfile.TemporaryDirectory(prefix="crawlmill-bench-") as directory:
        runner = ComparisonRunner(args, Path(directory))
        for options in sorted({comparison.arguments[1:] for comparison in comparisons}):
            measure.warm_caches(runner.scratch_directory, *options)
        for round_index in range(args.rounds):
            runner.time_spark_startup()
            for comparison in list(comparisons):
                try:
                    runner.time_comparison(comparison, round_index)
                except MeasurementError as error:
                    comparisons.remove(comparison)
                    failures.append(f"{comparison.title} against {comparison.peer.title}")
                    measure.log_status(str(error))
        measure.print_header(*COLUMNS)
        for comparison in comparisons:
            measure.print_row(runner.format_row(comparison))
        print(
            f"\nMedians of {args.rounds} rounds on {runner.options.core_count} cores. Net times exclude "
            f"an empty Spark job, {statistics.median(runner.spark_startup_seconds):.1f} s."
        )
    if failures:
        sys.exit(f"These comparisons failed with the errors above: {'; '.join(failures)}.")


if __name__ == "__main__":
    try:
        main()
    except (CrawlmillError, MeasurementError) as error:
        sys.exit(str(error))
