"""Converts a run or a mix to a trainer's format, in one process and without Spark. An export is resumable."""

import contextlib
import dataclasses
import functools
import itertools
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corpus.attributes import add_attributes_field
from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.filesystem import FileEntry
from corpus.manifest import FORMAT_VERSION, ExportManifest, ExportSplitSummary, MixManifest, RunManifest
from corpus.schema import DOCUMENTS
from corpus.tokens import mds
from corpus.tokens.export_formats import (
    EXPORT_FORMATS,
    UINT32,
    ExportFormat,
    ExportInput,
    TokenEncoding,
    TokenFormat,
)
from corpus.tokens.format_names import FormatName
from filters.settings import MaskSettings
from jobs.spark.progress import track_progress
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import Checkpoint, save_checkpoint
from jobs.store.output_access import open_derived_output
from jobs.store.run_reader import SPLITS, Run, Split, create_token_mismatch_error, iter_batches, open_run

_INDEX_CLAIM = "export-index"


@dataclasses.dataclass(frozen=True)
class _Shard:
    url: str
    entry: FileEntry

    def get_cache_key(self) -> str:
        return self.entry["sha256"]


@dataclasses.dataclass(frozen=True)
class _FileGroup:
    """Output files that are written together, from consecutive shards."""

    split: Split
    index: int  # in the split
    paths: list[str]
    shards: list[_Shard]


@dataclasses.dataclass(frozen=True)
class _GroupResult:
    files: dict[str, FileEntry]


class _GroupWriter:
    """Writes file groups, and counts the input bytes that it has read."""

    def __init__(self, run: Run, export_format: ExportFormat, encoding: TokenEncoding | None) -> None:
        self._is_packed = isinstance(run.typed_manifest, MixManifest)
        self._document_columns = add_attributes_field(DOCUMENTS, run.typed_manifest.attributes).names
        self._pending_mask = _get_pending_mask(run)
        self._format = export_format
        self._encoding = encoding
        self.bytes_read = 0.0

    def write_group(self, directory: str, group: _FileGroup) -> _GroupResult:
        export_input = ExportInput(
            read_batches=functools.partial(self._read_batches, group.shards),
            token_count=sum(shard.entry.get("tokens", 0) for shard in group.shards),
            is_packed=self._is_packed,
            is_split_start=group.index == 0,
            document_columns=self._document_columns,
        )
        token_bytes = export_input.token_count * self._encoding.dtype.itemsize if self._encoding else 0
        with contextlib.ExitStack() as stack:
            files = [
                stack.enter_context(filesystem.open_atomic(f"{directory}/{path}", expected_bytes=token_bytes))
                for path in group.paths
            ]
            if isinstance(self._format, TokenFormat):
                assert self._encoding is not None
                self._format.write_files(files, export_input, self._encoding)
            else:
                self._format.write_files(files, export_input)
        return _GroupResult({path: file.get_entry() for path, file in zip(group.paths, files, strict=True)})

    def _read_batches(
        self, shards: Sequence[_Shard], columns: Sequence[str] | None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the shards' batches. For a token format, each shard's token count is verified."""
        for shard in shards:
            token_count = 0
            for batch in iter_batches(shard.url, columns):
                self.bytes_read += shard.entry["bytes"] * len(batch) / shard.entry["rows"]
                if self._encoding:
                    token_count += len(batch["input_ids"].flatten())
                yield _mask_other_columns(batch, self._pending_mask) if self._pending_mask else batch
            if self._encoding and token_count != shard.entry["tokens"]:
                raise create_token_mismatch_error(shard.url)


def _get_pending_mask(run: Run) -> MaskSettings | None:
    """Return the `mask` settings of shards from crawlmill 0.1.0, which applied them only to `text`."""
    manifest = run.typed_manifest
    if isinstance(manifest, RunManifest) and manifest.tokenizer and manifest.versions["crawlmill"] == "0.1.0":
        return MaskSettings(**manifest.recipe["mask"])
    return None


def _mask_other_columns(batch: pa.RecordBatch, mask: MaskSettings) -> pa.RecordBatch:
    from filters.identifier_masking import IdentifierMasker  # imports Numba

    return IdentifierMasker(mask).mask_shard_columns(batch)


def export(out: str | os.PathLike[str], run: str | os.PathLike[str], format: FormatName) -> dict[str, Any]:
    """Run `crawlmill export`, and return the export's manifest."""
    return write_export(os.fspath(out), os.fspath(run), format).to_dict()


def write_export(output_directory: str, run_directory: str, format_name: str) -> ExportManifest:
    """Write the export's files that are missing from `output_directory`, and return its manifest."""
    if format_name not in EXPORT_FORMATS:
        raise CrawlmillError(f"There is no format {format_name}. Pass one of {', '.join(EXPORT_FORMATS)}.")
    export_format = EXPORT_FORMATS[format_name]
    run = open_run(run_directory)
    encoding = _select_encoding(run, export_format)
    groups = [group for split in SPLITS for group in _list_file_groups(run, export_format, split)]
    if not any(group.split == "train" for group in groups):
        raise CrawlmillError(
            f"{run.directory} contains no training documents, so there is nothing to export."
        )
    writer = _GroupWriter(run, export_format, encoding)
    with open_derived_output(filesystem.normalize_url(output_directory), "export") as output:

        def write_missing_groups(path_prefixes: dict[int, str]) -> list[Checkpoint[_GroupResult]]:
            total_bytes = sum(
                shard.entry["bytes"] for index in path_prefixes for shard in groups[index].shards
            )
            with track_progress("Exporting", lambda: writer.bytes_read / total_bytes, total_bytes):
                return [
                    save_checkpoint(path_prefix, writer.write_group(output.url, groups[index]))
                    for index, path_prefix in path_prefixes.items()
                ]

        cache_key = compute_cache_key(format_name, groups, run.typed_manifest.tokenizer)
        paths = [path for group in groups for path in group.paths]
        if export_format.build_index:  # deletes an earlier export's index before its shards change
            output.claim_paths(_INDEX_CLAIM, cache_key, [])
        checkpoints = output.write_outputs(
            "export", cache_key, paths, len(groups), _GroupResult, write_missing_groups
        )
        files = {path: entry for checkpoint in checkpoints for path, entry in checkpoint.result.files.items()}
        if indexes := _build_indexes(run, export_format, groups, files):
            files |= output.write_small_files(_INDEX_CLAIM, indexes)
        manifest = _build_manifest(run, format_name, encoding, groups, files)
        output.write_manifest(manifest)
    return manifest


def _select_encoding(run: Run, export_format: ExportFormat) -> TokenEncoding | None:
    """Return None for a text format. Raises CrawlmillError if `run` cannot be exported in the format."""
    manifest = run.typed_manifest
    if not isinstance(manifest, ExportManifest):
        if not isinstance(export_format, TokenFormat):
            return None
        if manifest.tokenizer:
            return TokenEncoding(
                manifest.tokenizer, export_format.select_dtype(manifest.tokenizer.vocabulary)
            )
    raise CrawlmillError(
        f"{run.directory} is the output of `crawlmill {manifest.command}`, which has no token shards.\n"
        "Pass the output of run, tokenize or mix."
    )


def _list_file_groups(run: Run, export_format: ExportFormat, split: Split) -> list[_FileGroup]:
    all_shards = (_Shard(url, run.get_file_entry(url)) for url in run.files(split))
    shards = [shard for shard in all_shards if shard.entry["rows"]]
    labels = export_format.group_shards(
        np.array([shard.entry.get("tokens", 0) for shard in shards], np.int64)
    )
    groups = []
    labelled_shards = zip(labels, shards, strict=True)
    for index, (_, members) in enumerate(itertools.groupby(labelled_shards, key=lambda pair: pair[0])):
        paths = export_format.get_paths(split, index)
        groups.append(_FileGroup(split, index, paths, [shard for _, shard in members]))
    return groups


def _build_indexes(
    run: Run, export_format: ExportFormat, groups: Sequence[_FileGroup], files: dict[str, FileEntry]
) -> dict[str, bytes]:
    """Return the content of each directory's index by path, if the format has one."""
    if not export_format.build_index:
        return {}
    shards_by_directory = defaultdict[str, list[mds.ShardInfo]](list)
    for group in groups:
        directory, name = posixpath.split(group.paths[0])
        row_count = sum(shard.entry["rows"] for shard in group.shards)
        shards_by_directory[directory].append(mds.ShardInfo(name, row_count, files[group.paths[0]]["bytes"]))
    is_packed = isinstance(run.typed_manifest, MixManifest)
    return {
        f"{directory}/{mds.INDEX_FILE}": export_format.build_index(shards, is_packed)
        for directory, shards in shards_by_directory.items()
    }


def _build_manifest(
    run: Run,
    format_name: str,
    encoding: TokenEncoding | None,
    groups: Sequence[_FileGroup],
    files: dict[str, FileEntry],
) -> ExportManifest:
    export_format = EXPORT_FORMATS[format_name]
    splits: dict[str, ExportSplitSummary] = {}
    for split, group_iterator in itertools.groupby(groups, key=lambda group: group.split):
        split_groups = list(group_iterator)
        token_count = None
        if export_format.header_bytes is None:
            token_count = sum(shard.entry["tokens"] for group in split_groups for shard in group.shards)
        elif encoding:
            token_bytes = sum(
                files[group.paths[0]]["bytes"] - export_format.header_bytes for group in split_groups
            )
            token_count = token_bytes // encoding.dtype.itemsize
        splits[split] = ExportSplitSummary(
            rows=sum(shard.entry["rows"] for group in split_groups for shard in group.shards),
            tokens=token_count,
            files=[path for group in split_groups for path in group.paths],
        )
    notes = []
    if "validation" not in splits:
        notes.append("The run has no validation split, so the export has none.")
    if encoding and encoding.dtype == UINT32 and export_format.uint32_note:
        notes.append(export_format.uint32_note)
    return ExportManifest(
        format_version=FORMAT_VERSION,
        command="export",
        format=format_name,
        run=run.directory,
        tokenizer=run.typed_manifest.tokenizer,
        dtype=encoding.dtype.name if encoding else None,
        splits=splits,
        notes=notes,
        files=files,
    )
