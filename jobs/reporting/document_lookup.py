"""Finds the rows about one document in a run's published files, without reading text or tokens."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.manifest import RunManifest
from corpus.origins import SEGMENT_SUFFIX
from corpus.schema import to_bool_array
from dedup.paragraphs import DUPLICATE_PARAGRAPHS
from filters.id_hashes import build_masked_id_pattern
from filters.urls import build_hash_fragment
from jobs.reporting.document_trace import (
    Cut,
    DocumentRow,
    DocumentTrace,
    ExampleReference,
    RemovedParagraph,
    get_command_record,
)
from jobs.store.run_reader import HistoryTable, Run, iter_batches

MAX_ROWS = 200  # per scan: thousands of documents may share a URL or an id
MAX_CUTS = 100_000
THREAD_COUNT = 8

_KEY_COLUMNS = ["id", "origin", "url"]
_KEPT_COLUMNS = [*_KEY_COLUMNS, "source", "quality"]
_DROPPED_COLUMNS = [*_KEPT_COLUMNS, "stage", "reason", "duplicate_of", "similarity"]
_CUT_COLUMNS = ["id", "origin", "start", "end", "reason", "benchmark", "example"]
_URL_PATTERN = re.compile(
    r"(?:https?://)?(?:www\.)?(?P<host>[^/?#:<>\s]+\.[^/?#:<>\s]+)(?P<path>[/?][^#]*?)?/?(#.*)?",
    re.IGNORECASE,
)

type _Predicate = Callable[[pa.RecordBatch], pa.Array]
type _TableFiles = dict[str, int | None]  # the history index by URL, which is None for the run's own files


@dataclasses.dataclass(frozen=True)
class LookupResult:
    documents: list[DocumentTrace]
    row_count: int  # of all matching rows, including those beyond MAX_ROWS


@dataclasses.dataclass(frozen=True)
class _Match:
    url: str
    row_index: int
    values: dict[str, Any]  # by column


def find_documents(run: Run, query: str) -> LookupResult:
    """Return the documents whose URL, id or origin is `query`, or else those with a variant of that URL."""
    result = _find_by_keys(run, query, [query, query.replace(" ", "%20")])
    if not result.documents and (url_variants := _list_url_variants(query)):
        return _find_by_keys(run, query, url_variants)
    return result


def load_related_rows(run: Run, manifest: RunManifest, documents: Sequence[DocumentTrace]) -> None:
    """Fill in each document's cuts, removed paragraphs, dirty examples, and representatives or duplicates."""
    origins = pa.array([document.first_row.origin for document in documents])
    cuts = _find_cuts(run, manifest, origins)
    paragraphs = _find_removed_paragraphs(run, origins)
    dirty_examples = _find_dirty_examples(run, origins)
    representative_ids = [
        row_id for document in documents if (row_id := document.first_row.duplicate_of) is not None
    ]
    representative_rows = _find_rows_by_id(run, representative_ids)
    for document in documents:
        row = document.first_row
        document.cuts = [cut for cut in cuts if cut.origin == row.origin and _is_cut_from(cut, document)]
        document.removed_paragraphs = [
            paragraph for paragraph in paragraphs if paragraph.origin == row.origin
        ]
        document.dirty_examples = [example for example in dirty_examples if example.origin == row.origin]
        if row.duplicate_of is not None:
            matching_rows = [
                other
                for other in representative_rows
                if _is_part_of(other.id, row.duplicate_of)
                and _is_kept_by_dedup(manifest, other, row.history_index)
            ]
            document.representatives = _group_into_documents(matching_rows)
        else:
            _load_duplicates(run, manifest, document)


def _find_by_keys(run: Run, query: str, urls: list[str]) -> LookupResult:
    """Return the documents that have one of `urls`, or whose id or origin is `query`."""
    base_id = re.sub(SEGMENT_SUFFIX, "", query)
    bracketed_id = f"<{base_id}>{query.removeprefix(base_id)}"
    ids = [query, bracketed_id, re.sub(r"^<(.*)>", r"\1", query)]
    masked_id_pattern = "|".join(map(build_masked_id_pattern, ids))
    hash_fragment = build_hash_fragment(query)

    def match_keys(batch: pa.RecordBatch) -> pa.Array:
        has_id = _match_ids(batch["id"], ids)
        has_id = pc.or_(has_id, pc.match_substring_regex(batch["id"], masked_id_pattern))
        has_origin = pc.is_in(batch["origin"], pa.array([query]))
        has_url = pc.is_in(batch["url"], pa.array(urls))
        if hash_fragment:  # the URL may have been masked
            has_url = pc.or_(has_url, pc.ends_with(batch["url"], hash_fragment).fill_null(False))
        return pc.or_(pc.or_(has_id, has_origin), has_url)

    rows, row_count = _find_document_rows(run, _KEY_COLUMNS, match_keys)
    if not rows and run.typed_manifest.command == "overlap":  # it publishes no documents, only evidence
        rows_by_origin = {
            values["origin"]: DocumentRow(**values)
            for _, evidence in _iter_evidence(run)
            for values in evidence.filter(match_keys(evidence)).select(_KEY_COLUMNS).to_pylist()
        }
        rows = list(rows_by_origin.values())
        row_count = len(rows)
    return LookupResult(_group_into_documents(rows), row_count)


def _list_url_variants(url: str) -> list[str]:
    """Return `url` without its fragment: with either scheme, with and without `www.` and a final slash."""
    match = _URL_PATTERN.fullmatch(url)
    if not match:
        return []
    host = match["host"].lower()
    path = (match["path"] or "").replace(" ", "%20").removesuffix("/")
    return [
        f"{scheme}://{subdomain}{host}{path}{suffix}"
        for scheme in ("http", "https")
        for subdomain in ("", "www.")
        for suffix in ("", "/")
    ]


def _is_part_of(row_id: str, document_id: str) -> bool:
    """Return whether `row_id` is `document_id` or the id of one of that document's segments."""
    return row_id.startswith(document_id) and bool(re.fullmatch(r"(#\d+)*", row_id[len(document_id) :]))


def _is_cut_from(cut: Cut, document: DocumentTrace) -> bool:
    return any(_is_part_of(row.id, cut.id) for row in document.rows)


def _match_ids(row_ids: pa.Array, document_ids: Sequence[str]) -> pa.Array:
    """Return a mask of the `row_ids` that are part of any of `document_ids`."""
    has_prefix = functools.reduce(pc.or_, (pc.starts_with(row_ids, prefix) for prefix in set(document_ids)))
    mask = to_bool_array(has_prefix).copy()
    mask[mask] = [
        any(_is_part_of(row_id, document_id) for document_id in document_ids)
        for row_id in row_ids.filter(mask).to_pylist()
    ]
    return pa.array(mask)


def _group_into_documents(rows: list[DocumentRow]) -> list[DocumentTrace]:
    """Return a document for each dropped row, and one for all published rows that share an origin."""
    groups: dict[tuple[str, str], list[DocumentRow]] = {}
    for row in sorted(rows, key=lambda row: (row.origin, len(row.id), row.id)):
        groups.setdefault((row.origin, "" if row.location else row.id), []).append(row)
    return [
        DocumentTrace(re.sub(SEGMENT_SUFFIX, "", group[0].id) if len(group) > 1 else group[0].id, group)
        for group in groups.values()
    ]


def _is_kept_by_dedup(manifest: RunManifest, row: DocumentRow, history_index: int | None) -> bool:
    """Return whether `row` was published, or was dropped after the duplicate search of the given command."""
    if row.stage is None:
        return True
    if row.history_index != history_index:
        return history_index is not None and (row.history_index is None or row.history_index > history_index)
    stage_names = [stage.name for stage in get_command_record(manifest, history_index).stages]
    return row.reason == DUPLICATE_PARAGRAPHS or row.stage in stage_names[stage_names.index("dedup") + 1 :]


def _find_rows_by_id(run: Run, document_ids: list[str]) -> list[DocumentRow]:
    if not document_ids:
        return []
    rows, _ = _find_document_rows(run, ["id"], lambda batch: _match_ids(batch["id"], document_ids))
    return rows


def _load_duplicates(run: Run, manifest: RunManifest, document: DocumentTrace) -> None:
    """Fill in the duplicates that any command removed in favour of `document`."""
    history_indices = [
        index
        for index in [*range(len(manifest.history)), None]
        if (dedup := get_command_record(manifest, index).dedup)
        and dedup.cluster_sizes
        and _is_kept_by_dedup(manifest, document.first_row, index)
    ]
    if not history_indices:
        return
    document_id = document.cuts[0].id if document.cuts else document.id
    dropped_files = _list_table_files(run, "dropped")
    document.duplicates, document.duplicate_count = _find_dropped_rows(
        {url: index for url, index in dropped_files.items() if index in history_indices},
        ["duplicate_of"],
        lambda batch: _match_ids(batch["duplicate_of"], [document_id]),
    )
    if document.duplicates:  # a duplicate records only its representative's id, and ids may repeat
        index = document.duplicates[0].history_index
        rows = _find_rows_by_id(run, [document_id])
        document.has_ambiguous_id = (
            len({row.origin for row in rows if _is_kept_by_dedup(manifest, row, index)}) > 1
        )


def _list_table_files(run: Run, table: HistoryTable) -> _TableFiles:
    *earlier_urls, own_urls = run.list_files_by_command(table)
    earlier_files = {url: index for index, urls in enumerate(earlier_urls) for url in urls}
    return {**earlier_files, **dict.fromkeys(own_urls)}


def _find_document_rows(
    run: Run, key_columns: list[str], predicate: _Predicate
) -> tuple[list[DocumentRow], int]:
    """Return the first published and dropped rows that match `predicate`, and the count of all matches."""
    urls = run.files("train") + run.files("validation")
    matches, kept_count = _scan_files(urls, key_columns, _KEPT_COLUMNS, predicate, MAX_ROWS)
    kept_rows = [
        DocumentRow(**match.values, location=f"{run.get_relative_path(match.url)}, row {match.row_index:,}")
        for match in matches
    ]
    dropped_rows, dropped_count = _find_dropped_rows(
        _list_table_files(run, "dropped"), key_columns, predicate
    )
    return kept_rows + dropped_rows, kept_count + dropped_count


def _find_dropped_rows(
    files: _TableFiles, key_columns: list[str], predicate: _Predicate
) -> tuple[list[DocumentRow], int]:
    matches, count = _scan_files(list(files), key_columns, _DROPPED_COLUMNS, predicate, MAX_ROWS)
    return [DocumentRow(**match.values, history_index=files[match.url]) for match in matches], count


def _scan_files(
    urls: list[str], key_columns: list[str], columns: list[str], predicate: _Predicate, limit: int
) -> tuple[list[_Match], int]:
    """Return the first `limit` rows that match `predicate`, and the count of all matches.

    `predicate` receives `key_columns`. `columns` are read only from files that have a match.
    """

    def find_row_indices(url: str) -> np.ndarray:
        index_arrays = [np.zeros(0, np.int64)]
        offset = 0
        for batch in iter_batches(url, key_columns):
            index_arrays.append(offset + pc.indices_nonzero(predicate(batch)).to_numpy().astype(np.int64))
            offset += len(batch)
        return np.concatenate(index_arrays)

    matches: list[_Match] = []
    match_count = 0
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        for url, row_indices in zip(urls, pool.map(find_row_indices, urls), strict=True):
            match_count += len(row_indices)
            matches += _read_rows(url, columns, row_indices[: limit - len(matches)])
    return matches, match_count


def _read_rows(url: str, columns: list[str], row_indices: np.ndarray) -> Iterator[_Match]:
    """Yield the rows at `row_indices`, which must be sorted."""
    if not len(row_indices):
        return
    offset = 0
    for batch in iter_batches(url, columns):
        indices = row_indices[(offset <= row_indices) & (row_indices < offset + len(batch))]
        for row_index, values in zip(indices.tolist(), batch.take(indices - offset).to_pylist(), strict=True):
            yield _Match(url, row_index, values)
        offset += len(batch)
        if offset > row_indices[-1]:
            return


def _find_cuts(run: Run, manifest: RunManifest, origins: pa.Array) -> list[Cut]:
    """Return the cuts in the documents at `origins`, each with the longest match of its benchmark example."""
    files = _list_table_files(run, "cuts")
    matches, _ = _scan_files(
        list(files),
        ["origin"],
        _CUT_COLUMNS,
        lambda batch: pc.is_in(batch["origin"], origins),
        MAX_CUTS,
    )
    cuts = [Cut(**match.values, history_index=files[match.url]) for match in matches]
    quotable_cuts = [cut for cut in cuts if cut.is_match and _has_same_examples(manifest, cut)]
    for benchmark in {cut.benchmark for cut in quotable_cuts}:
        benchmark_cuts = [cut for cut in quotable_cuts if cut.benchmark == benchmark]
        example_indices = np.unique([cut.example for cut in benchmark_cuts])
        longest_matches = {
            example.row_index: max(
                (match["words"] for match in example.values["matches"]), key=len, default=""
            )
            for example in _read_rows(_get_examples_url(run, benchmark), ["matches"], example_indices)
        }
        for cut in benchmark_cuts:
            cut.matched_words = longest_matches[cut.example]
    return cuts


def _find_removed_paragraphs(run: Run, origins: pa.Array) -> list[RemovedParagraph]:
    urls = list(_list_table_files(run, "paragraphs"))
    columns = [field.name for field in dataclasses.fields(RemovedParagraph)]
    matches, _ = _scan_files(
        urls, ["origin"], columns, lambda batch: pc.is_in(batch["origin"], origins), MAX_CUTS
    )
    return [RemovedParagraph(**match.values) for match in matches]


def _has_same_examples(manifest: RunManifest, cut: Cut) -> bool:
    """Return whether the run's benchmarks/ has the examples that the command which made `cut` numbered."""
    published = manifest.benchmarks.get(cut.benchmark)
    original = get_command_record(manifest, cut.history_index).benchmarks[cut.benchmark]
    return published is not None and (published.sha256, published.total) == (original.sha256, original.total)


def _find_dirty_examples(run: Run, origins: pa.Array) -> list[ExampleReference]:
    return [
        ExampleReference(benchmark, values["index"], values["origin"])
        for benchmark, evidence in _iter_evidence(run)
        for values in evidence.filter(pc.is_in(evidence["origin"], origins)).to_pylist()
        if values["status"] == "dirty"
    ]


def _get_examples_url(run: Run, benchmark: str) -> str:
    return run.list_files(f"benchmarks/{benchmark}", prefix="examples")[0]


def _iter_evidence(run: Run) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yield benchmark names with batches of the documents cited as evidence, and the citing examples."""
    for benchmark in run.typed_manifest.benchmarks:
        for examples in iter_batches(_get_examples_url(run, benchmark), ["index", "status", "evidence"]):
            documents = examples["evidence"].flatten()
            example_rows = pc.list_parent_indices(examples["evidence"])
            document_columns = {name: documents.field(name) for name in _KEY_COLUMNS}
            example_columns = {name: examples[name].take(example_rows) for name in ("index", "status")}
            yield benchmark, pa.record_batch(document_columns | example_columns)
