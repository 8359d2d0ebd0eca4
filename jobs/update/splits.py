"""Stages benchmarks/: the splits of the update's benchmarks, and all evidence without erased documents.

Dropping or cutting rows keeps the earlier splits true, as in jobs/history. A dirty example stays dirty even
if its document is gone: a model may have been trained on the run before the update.
"""

import itertools
from collections.abc import Mapping

from contamination.splits import merge
from contamination.splits.files import BENCHMARK_FILES, EXAMPLES_FILE, SUMMARY_PATH, get_benchmark_path
from contamination.splits.merge import StoredSplits
from contamination.splits.summary import format_summary_csv
from contamination.splits.withheld import trim_excerpts
from contamination.splits.writer import SplitsResult, write_classified_benchmarks
from corpus import schema
from corpus.io import filesystem, parquet
from corpus.manifest import BenchmarkSummary
from jobs.store.erased_documents import ErasedDocuments
from jobs.update.staging import FileChanges
from jobs.update.stored_run import StoredRun


def add_checked_benchmarks(
    run: StoredRun, directory: str, checked: SplitsResult, changes: FileChanges
) -> dict[str, BenchmarkSummary]:
    """Stage the splits that were written to `directory`, and return the summaries of all the benchmarks."""
    earlier = run.manifest.benchmarks
    rechecked_names = [name for name in checked.benchmarks if name in earlier]
    merged = write_classified_benchmarks(
        directory,
        (
            merge.add_earlier_removals(
                StoredSplits(directory, name, checked.benchmarks[name]),
                [StoredSplits(run.directory, name, earlier[name])],
            )
            for name in rechecked_names
        ),
    )
    replaced_paths = [
        f"{get_benchmark_path(name)}/{file}" for name in rechecked_names for file in BENCHMARK_FILES
    ]
    summaries = earlier | checked.benchmarks | merged.benchmarks
    summary_entry = filesystem.write_bytes(
        f"{directory}/{SUMMARY_PATH}", format_summary_csv(summaries).encode()
    )
    removals = dict.fromkeys(path for path in replaced_paths if path in run.manifest.files)
    changes.add_files(directory, removals | checked.files | merged.files | {SUMMARY_PATH: summary_entry})
    return summaries


def stage_examples(
    directory: str,
    benchmarks: Mapping[str, BenchmarkSummary],
    erased: ErasedDocuments | None,
    changes: FileChanges,
) -> None:
    """Write every benchmark's examples.parquet to `directory`, where the report reads it."""
    omits_context = not all(summary.has_published_text for summary in benchmarks.values())
    for name in benchmarks:
        path = f"{get_benchmark_path(name)}/{EXAMPLES_FILE}"
        examples = parquet.read_file(changes.get_url(path))
        evidence = erased.erase_evidence(examples["evidence"]) if erased else examples["evidence"]
        if omits_context:
            evidence = evidence.to_pylist()
            trim_excerpts(itertools.chain.from_iterable(evidence))
        batch = schema.replace_columns(examples, evidence=evidence)
        entry = parquet.write_batches(f"{directory}/{path}", batch.schema, [batch], published=True)
        if path in changes.staged or not batch.equals(examples):
            changes.add_files(directory, {path: entry})
