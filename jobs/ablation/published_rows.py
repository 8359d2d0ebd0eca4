"""Lists a finished run's document tables, and reads single rows of them by position."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from corpus.errors import CrawlmillError
from corpus.io import parquet
from corpus.manifest import RunManifest
from corpus.origins import SEGMENT_SUFFIX
from jobs.store.run_reader import SPLITS, Run, translate_parquet_errors

READ_THREAD_COUNT = min(16, 2 * (os.process_cpu_count() or 1))  # each holds one row group
ROW_BITS = 32  # a position has the file's index above these bits, and the row's index in them
SEGMENT_SEPARATOR = "\n\n"

type Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class PublishedFiles:
    """Parquet files whose rows are identified by one integer, their position."""

    urls: Sequence[str]

    def read_rows(self, positions: Iterable[int]) -> dict[int, Row]:
        """Return the rows by position, without `input_ids`. Only their row groups are read."""
        by_file = itertools.groupby(sorted(set(positions)), lambda position: position >> ROW_BITS)
        with ThreadPoolExecutor(READ_THREAD_COUNT) as pool:
            results = pool.map(self._read_file_rows, [list(group) for _, group in by_file])
            return {position: row for rows in results for position, row in rows.items()}

    def _read_file_rows(self, positions: list[int]) -> dict[int, Row]:
        file_index = positions[0] >> ROW_BITS
        url = self.urls[file_index]
        rows: dict[int, Row] = {}
        with translate_parquet_errors(url), parquet.open_table(url) as file:
            columns = [name for name in file.schema_arrow.names if name != "input_ids"]
            sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
            starts = np.cumsum([file_index << ROW_BITS, *sizes])
            group_indices = starts.searchsorted(positions, "right") - 1
            for group_index in np.unique(group_indices).tolist():
                selected = np.array(positions)[group_indices == group_index]
                table = file.read_row_group(group_index, columns, use_threads=False)
                values = table.take(selected - starts[group_index]).to_pylist()
                rows.update(zip(selected.tolist(), values, strict=True))
        return rows


def get_run_manifest(run: Run) -> RunManifest:
    """Return the manifest, or raise CrawlmillError if the run is a mix or an export."""
    manifest = run.typed_manifest
    if not isinstance(manifest, RunManifest):
        raise CrawlmillError(
            f"{run.directory} is the output of {manifest.command}, which has no record of documents. "
            "Pass the run that it read."
        )
    return manifest


def list_kept_files(run: Run) -> list[str]:
    """Return the URLs of the kept documents of both splits, or raise CrawlmillError if there are none."""
    if urls := [url for split in SPLITS for url in run.files(split)]:
        return urls
    raise CrawlmillError(
        f"{run.directory} is the output of {run.typed_manifest.command}, which publishes no documents. "
        "Pass a run that has documents/ or shards/."
    )


def join_segments(rows: Sequence[Row]) -> Row:
    """Return one row for the published rows of a document, with the text of its segments in order."""
    if len(rows) == 1:
        return rows[0]
    ordered = sorted(rows, key=lambda row: [int(number) for number in re.findall(r"#(\d+)", row["id"])])
    document = ordered[0] | {"id": re.sub(SEGMENT_SUFFIX, "", ordered[0]["id"])}
    if document.get("text") is not None:
        document["text"] = SEGMENT_SEPARATOR.join(row["text"] or "" for row in ordered)
    return document
