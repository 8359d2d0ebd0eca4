"""Matches the documents of two runs, and counts those that were lost, gained or changed.

Each published file is reduced to a local file without text. DuckDB joins those, and spills to disk.
"""

import dataclasses
import functools
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.errors import CrawlmillError
from corpus.hashing import hash_strings
from corpus.io import parquet
from corpus.io.errors import describe_error
from corpus.io.scratch import create_scratch_directory
from corpus.origins import SEGMENT_SUFFIX
from filters.identifier_masking import mask_ids
from filters.settings import MaskSettings
from jobs.ablation.published_rows import (
    READ_THREAD_COUNT,
    ROW_BITS,
    PublishedFiles,
    get_run_manifest,
    join_segments,
    list_kept_files,
)
from jobs.reporting.statistics import extract_hosts
from jobs.store.run_reader import Run, iter_batches

CHANGES = ("lost", "gained", "changed", "unchanged")
EXCERPT_LENGTH = 240
EXCERPT_CONTEXT = 60  # characters before the first difference
MEMORY_LIMIT = "1GB"
THREAD_COUNT = 4  # each needs a part of MEMORY_LIMIT

_QUERIES_PATH = Path(__file__).with_name("match_documents.sql")
_REDUCED_ROWS = pa.schema(
    [
        ("position", pa.int64()),
        ("run", pa.string()),
        *((name, pa.string()) for name in ("source", "id", "segment", "origin", "domain", "reason")),
        ("tokens", pa.int64()),
        ("text_bytes", pa.int64()),
        ("text_hash", pa.uint64()),
    ]
)
_SUMS = "count(*), " + ", ".join(
    f"coalesce(sum({name}), 0)::bigint" for name in ("tokens_a", "tokens_b", "text_bytes_a", "text_bytes_b")
)


@dataclasses.dataclass(frozen=True)
class Counts:
    """Documents, with their size in each run that kept them. Tokens are None for a run without any."""

    documents: int
    tokens_a: int | None
    tokens_b: int | None
    text_bytes_a: int
    text_bytes_b: int


@dataclasses.dataclass(frozen=True)
class Example:
    id: str
    origin: str
    url: str | None
    source: str
    reason: str | None
    offset: int  # of the excerpts, in characters
    text_a: str | None
    text_b: str | None


@dataclasses.dataclass(frozen=True)
class ChangeSummary:
    total: Counts
    by_reason: dict[str, Counts]  # `STAGE/REASON` in the run that did not keep the documents, or `not read`
    by_source: dict[str, Counts]
    by_domain: dict[str, Counts]  # only the largest; "" for documents without a URL
    examples: list[Example]


@dataclasses.dataclass(frozen=True)
class _RunFile:
    url: str
    run: str  # "a" or "b"
    is_kept: bool
    has_tokens: bool


def compare_documents(a: Run, b: Run, domain_count: int, example_count: int) -> dict[str, ChangeSummary]:
    """Return a summary for each of CHANGES from `a` to `b`, with `example_count` examples of each reason."""
    files = [*_iter_run_files(a, "a"), *_iter_run_files(b, "b")]
    try:
        with create_scratch_directory("diff") as (directory, _):
            with ThreadPoolExecutor(READ_THREAD_COUNT) as pool:
                paths = list(pool.map(functools.partial(_reduce_file, directory), enumerate(files)))
            config: dict[str, Any] = {
                "memory_limit": MEMORY_LIMIT,
                "threads": THREAD_COUNT,
                "preserve_insertion_order": False,
            }
            with duckdb.connect(f"{directory}/diff.duckdb", config=config) as connection:
                connection.execute("set enable_progress_bar = false")
                connection.read_parquet(paths, hive_partitioning=False).create_view("rows")
                connection.execute(_QUERIES_PATH.read_text())
                summarizer = _Summarizer(connection, files, domain_count, example_count)
                return {change: summarizer.summarize_change(change) for change in CHANGES}
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise CrawlmillError(
            f"The comparison failed in {tempfile.gettempdir()}: {describe_error(error)}.\n"
            "Set TMPDIR to a directory with more free space."
        ) from error


def _iter_run_files(run: Run, name: str) -> Iterator[_RunFile]:
    """Kept files come first, so that a document's smallest position is a kept row's if it has one."""
    has_tokens = get_run_manifest(run).tokenizer is not None
    for url in list_kept_files(run):
        yield _RunFile(url, name, is_kept=True, has_tokens=has_tokens)
    for urls in run.list_files_by_command("dropped"):
        yield from (_RunFile(url, name, is_kept=False, has_tokens=False) for url in urls)


def _reduce_file(directory: str, indexed_file: tuple[int, _RunFile]) -> str:
    """Write the file's rows as _REDUCED_ROWS, and return the path."""
    file_index, file = indexed_file
    columns = ["source", "id", "origin", "url"]
    columns += ["text"] if file.is_kept else ["stage", "reason"]
    columns += ["input_ids"] if file.has_tokens else []
    path = f"{directory}/{file_index}.parquet"
    with parquet.open_writer(path, _REDUCED_ROWS, compress=True) as writer:
        for batch in iter_batches(file.url, columns):
            first_position = (file_index << ROW_BITS) + writer.row_count
            writer.write(_reduce_batch(file, batch, first_position))
    return path


def _reduce_batch(file: _RunFile, batch: pa.RecordBatch, first_position: int) -> pa.RecordBatch:
    suffixes = pc.extract_regex(batch["id"], r"(?P<suffix>(?:#\d+)+)$")
    columns = {
        "position": first_position + np.arange(len(batch)),
        "run": file.run,
        "source": batch["source"],
        # The runs may differ in which addresses they masked.
        "id": mask_ids(pc.replace_substring_regex(batch["id"], SEGMENT_SUFFIX, ""), MaskSettings()),
        "segment": pc.struct_field(suffixes, "suffix"),
        "origin": batch["origin"],
        "domain": extract_hosts(batch["url"]).fill_null(""),
    }
    if file.is_kept:
        columns["text_bytes"] = pc.binary_length(batch["text"])
        columns["text_hash"] = hash_strings(batch["text"], 0, "diff")
    else:
        columns["reason"] = pc.binary_join_element_wise(batch["stage"], batch["reason"], "/")
    if file.has_tokens:
        columns["tokens"] = batch["input_ids"].value_lengths()
    return schema.build_batch(_REDUCED_ROWS, len(batch), **columns)


@dataclasses.dataclass(frozen=True)
class _Summarizer:
    """Queries the tables of match_documents.sql."""

    connection: duckdb.DuckDBPyConnection
    files: Sequence[_RunFile]
    domain_count: int
    example_count: int

    def summarize_change(self, change: str) -> ChangeSummary:
        [total] = self._fetch_rows(f"select {_SUMS} from pairs where change = ?", change)
        return ChangeSummary(
            total=self._to_counts(*total),
            by_reason=self._count_groups(change, "reason"),
            by_source=self._count_groups(change, "source"),
            by_domain=self._count_groups(change, "domain", self.domain_count),
            examples=self._read_examples(change) if self.example_count else [],
        )

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        return self.connection.execute(query, parameters).fetchall()

    def _to_counts(self, documents: int, tokens_a: int, tokens_b: int, bytes_a: int, bytes_b: int) -> Counts:
        tokenized_runs = {file.run for file in self.files if file.has_tokens}
        return Counts(
            documents=documents,
            tokens_a=tokens_a if "a" in tokenized_runs else None,
            tokens_b=tokens_b if "b" in tokenized_runs else None,
            text_bytes_a=bytes_a,
            text_bytes_b=bytes_b,
        )

    def _count_groups(self, change: str, column: str, max_count: int | None = None) -> dict[str, Counts]:
        query = f"""
            select {column}, {_SUMS} from changes where change = ? and {column} is not null
            group by {column}
            order by count(*) desc, sum(coalesce(text_bytes_a, text_bytes_b)) desc, {column} limit ?
        """
        return {name: self._to_counts(*sums) for name, *sums in self._fetch_rows(query, change, max_count)}

    def _read_examples(self, change: str) -> list[Example]:
        """The keys are hashes, so the smallest ones are a uniform sample."""
        query = """
            with selected as (
                select reason, count(*) as frequency,
                    unnest(min({'key': match_key, 'a': key_a, 'b': key_b}, ?)) as pair
                from changes where change = ? group by reason
            )
            select any_value(selected.reason),
                list(position) filter (is_in_a), list(position) filter (not is_in_a)
            from (select *, unnest([pair.a, pair.b]) as document_key from selected) selected
                join keyed_rows using (document_key)
            where segment_hash is not null
            group by pair.key order by any_value(frequency) desc, any_value(selected.reason), pair.key
        """
        selected = self._fetch_rows(query, self.example_count, change)
        files = PublishedFiles([file.url for file in self.files])
        rows = files.read_rows(
            position for _, *runs in selected for positions in runs for position in positions or ()
        )
        return [
            _create_example(reason, [[rows[position] for position in positions or ()] for positions in runs])
            for reason, *runs in selected
        ]


def _create_example(reason: str | None, rows_by_run: list[list[dict[str, Any]]]) -> Example:
    """The excerpts of a changed document start just before its first difference."""
    a, b = (join_segments(rows) if rows else None for rows in rows_by_run)
    offset = 0
    if a and b:
        pairs = enumerate(zip(a["text"], b["text"], strict=False))
        shared_length = min(len(a["text"]), len(b["text"]))
        first_difference = next((index for index, (left, right) in pairs if left != right), shared_length)
        offset = max(0, first_difference - EXCERPT_CONTEXT)
    text_a, text_b = (row["text"][offset : offset + EXCERPT_LENGTH] if row else None for row in (a, b))
    document = a or b
    assert document
    return Example(
        document["id"],
        document["origin"],
        document["url"],
        document["source"],
        reason,
        offset,
        text_a,
        text_b,
    )
