"""Renders the report and the data set card of an updated run from its published tables.

Those tables lack the text of most dropped documents, so the excerpts come from the previous report.
"""

import dataclasses
import functools
import re
from collections.abc import Sequence

import pyarrow as pa
from pydantic import TypeAdapter

from corpus import schema
from corpus.io import filesystem
from corpus.manifest import RunManifest
from filters.settings import MaskSettings
from jobs.planning.recipe import Recipe
from jobs.reporting.dataset_card import CARD_FILE, render_dataset_card
from jobs.reporting.excerpts import ReportExcerpts
from jobs.reporting.html_report import REPORT_FILE, render_report
from jobs.reporting.statistics import RunStatistics, StatisticsCollector, merge_statistics
from jobs.stages.registry import UPDATE_STAGE, describe_drop_reason
from jobs.store.checkpoints import CheckpointStore
from jobs.store.erased_documents import ErasedDocuments
from jobs.store.partitions import ROWS, Partition, group_partitions
from jobs.update.staging import FileChanges
from jobs.update.stored_run import ALL_DROPPED_PATHS, DOCUMENT_PATHS, DROPPED_PATHS, StoredRun

_COUNTED_COLUMNS = ("origin", "source", "url", "quality", "stage", "reason")


def collect_statistics(checkpoints: CheckpointStore, recipe: Recipe, changes: FileChanges) -> RunStatistics:
    """Count the kept and dropped rows after `changes`, without reading their text."""
    partitions = [table.partition for table in changes.list_tables(f"{DOCUMENT_PATHS}|{DROPPED_PATHS}")]
    task = functools.partial(_count_group, recipe.seed, recipe.mask)
    results = checkpoints.map_items("statistics", "Updating the report", task, group_partitions(partitions))
    parse_statistics = TypeAdapter(RunStatistics).validate_python
    return merge_statistics(parse_statistics(checkpoint.result) for checkpoint in results)


def read_excerpts(run: StoredRun, erased: ErasedDocuments | None) -> ReportExcerpts:
    """Return the excerpts of the run's report, without any that may quote one of `erased`."""
    has_unknown_urls = any(re.fullmatch(ALL_DROPPED_PATHS, path) for path in run.missing_paths)
    if REPORT_FILE in run.missing_paths or (erased and has_unknown_urls):
        return ReportExcerpts({}, {}, [])
    excerpts = ReportExcerpts.from_page(filesystem.read_bytes(f"{run.directory}/{REPORT_FILE}"))
    if erased is None:
        return excerpts
    if run.manifest.against:  # a cluster may quote a document of --against, which is in none of the tables
        excerpts = dataclasses.replace(excerpts, clusters=[])
    return excerpts.erase_documents(
        lambda origin: bool(erased.match_documents(pa.record_batch({"origin": [origin]}))[0])
    )


def stage_documentation(
    directory: str,
    run: StoredRun,
    manifest: RunManifest,
    statistics: RunStatistics,
    excerpts: ReportExcerpts,
    changes: FileChanges,
) -> None:
    """`directory` must already contain each benchmark's examples.parquet."""
    samples_by_outcome = excerpts.samples_by_outcome | {
        outcome: samples
        for outcome, samples in statistics.samples_by_outcome.items()
        if outcome.startswith(f"{UPDATE_STAGE}/") or outcome not in excerpts.samples_by_outcome
    }
    statistics = dataclasses.replace(
        statistics,
        samples_by_outcome=samples_by_outcome,
        samples_by_score=statistics.samples_by_score | excerpts.samples_by_score,
    )
    report = render_report(manifest, statistics, excerpts.clusters, directory, describe_drop_reason)
    contents = {REPORT_FILE: report}
    if not run.has_edited_card:
        contents[CARD_FILE] = render_dataset_card(manifest)
    entries = {path: filesystem.write_bytes(f"{directory}/{path}", data) for path, data in contents.items()}
    changes.add_files(directory, entries)


def _count_group(
    seed: int, mask: MaskSettings, group: Sequence[Partition], _path_prefix: str
) -> RunStatistics:
    collector = StatisticsCollector(seed, mask)
    for partition in group:
        for _, batch in partition.iter_rows(_COUNTED_COLUMNS):
            columns = {name: batch[name] for name in _COUNTED_COLUMNS}
            collector.add_batch(schema.build_batch(ROWS, len(batch), **columns))
    return collector.get_statistics()
