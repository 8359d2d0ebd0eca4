"""Read access to the output directory of a finished command."""

from __future__ import annotations  # inspect.signature would evaluate the name SparkSession

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from corpus.errors import CrawlmillError, find_closest_names
from corpus.io import filesystem, parquet
from corpus.io.errors import translate_read_errors
from corpus.io.filesystem import FileEntry
from corpus.json_values import parse_json
from corpus.manifest import JsonObject, Manifest
from corpus.manifest_reader import read_manifest
from corpus.schema import fill_optional_columns
from jobs.planning.arguments import validate_arguments

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Split = Literal["train", "validation"]
SPLITS: tuple[Split, Split] = ("train", "validation")
HistoryTable = Literal["dropped", "cuts", "paragraphs"]
RESTORE_HINT = "Restore the file, or repeat that run."


@dataclasses.dataclass(frozen=True)
class Run:
    """Reads only the files that the manifest lists. A missing or truncated file raises CrawlmillError.

    The members that docs/python.md lists are public.
    """

    directory: str
    typed_manifest: Manifest = dataclasses.field(repr=False)

    @functools.cached_property
    def manifest(self) -> JsonObject:
        """The content of manifest.json."""
        return self.typed_manifest.to_dict()

    @property
    def benchmarks(self) -> dict[str, JsonObject]:
        """Each benchmark's statistics, such as `total`, `clean` and `dirty`, by benchmark name."""
        return dict(self.manifest.get("benchmarks", {}))

    def files(self, split: Split = "train") -> list[str]:
        """Return the URLs of a split's Parquet files, in order. All of `documents/` counts as `train`."""
        if split not in SPLITS:
            raise CrawlmillError(f"There is no split {split!r}. Pass {' or '.join(SPLITS)}.")
        if shard_urls := self.list_files("shards", prefix=split):
            return shard_urls
        return self.list_files("documents") if split == "train" else []

    def batches(
        self, split: Split = "train", columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield a split's rows in order, in batches of a few megabytes."""
        for url in self.files(split):
            yield from iter_batches(url, columns)

    @validate_arguments
    def to_dataframe(
        self, spark: SparkSession, split: Split = "train", columns: Sequence[str] | None = None
    ) -> DataFrame:
        """Return a split's rows as a lazy DataFrame of `spark`, with a partition for each file, in order."""
        from jobs.spark.dataframes import load_dataframe

        urls = self.files(split)
        schema_urls = urls or self.files("train")
        if not schema_urls:
            raise CrawlmillError(
                f"{self.directory} has no documents. Open the output of a pipeline or a mix."
            )
        with translate_parquet_errors(schema_urls[0]), parquet.open_table(schema_urls[0]) as file:
            empty_batch = fill_optional_columns(parquet.concat_batches(file.schema_arrow, []), columns or ())
        names = list(columns or empty_batch.schema.names)
        if missing_names := [name for name in names if name not in empty_batch.schema.names]:
            [nearest_name] = find_closest_names(missing_names[0], empty_batch.schema.names)
            raise CrawlmillError(
                f"{self.directory} has no column {missing_names[0]}. The nearest is {nearest_name}."
            )
        schema = empty_batch.select(names).schema
        return load_dataframe(spark, urls, schema, functools.partial(iter_batches, columns=names))

    def dropped(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the dropped documents, each with its stage and reason."""
        for url in self.list_files("dropped"):
            yield from iter_batches(url, columns)

    def examples(
        self, benchmark: str, split: Literal["clean", "dirty", "too_short"] = "clean"
    ) -> list[dict[str, Any]]:
        """Return the lines of one of a benchmark's split files."""
        if benchmark not in self.benchmarks:
            closest_names = find_closest_names(benchmark, self.benchmarks)
            hint = (
                f"The nearest is {closest_names[0]}." if closest_names else "It was run without --benchmark."
            )
            raise CrawlmillError(f"{self.directory} has no benchmark {benchmark}. {hint}")
        if split not in ("clean", "dirty", "too_short"):
            raise CrawlmillError(f"A benchmark has no split {split!r}. Pass clean, dirty or too_short.")
        # too_short.jsonl is written only if it has an example.
        urls = self.list_files(f"benchmarks/{benchmark}", prefix=split, suffix=".jsonl")
        return [parse_json(line) for url in urls for line in filesystem.read_bytes(url).splitlines()]

    def list_files(self, subdirectory: str, prefix: str = "part", suffix: str = ".parquet") -> list[str]:
        """Return the URLs of `subdirectory/prefix[-N]suffix` in order of N, after checking their sizes."""
        entries = self.typed_manifest.files
        pattern = re.compile(rf"{re.escape(f'{subdirectory}/{prefix}')}(-\d+)?{re.escape(suffix)}")
        paths = sorted(filter(pattern.fullmatch, entries), key=lambda path: (len(path), path))
        if not paths:
            return []
        with translate_read_errors(self.directory):
            sizes = filesystem.list_file_sizes(f"{self.directory}/{subdirectory}")
        for path in paths:
            if sizes.get(path.removeprefix(f"{subdirectory}/")) != entries[path]["bytes"]:
                raise CrawlmillError(
                    f"{self.directory}/{path} is missing, or not of the size in its run's manifest.\n"
                    f"{RESTORE_HINT}"
                )
        return [f"{self.directory}/{path}" for path in paths]

    def list_files_by_command(self, table: HistoryTable) -> list[list[str]]:
        """Return the URLs of `table` for each entry of the manifest's `history`, then for this command."""
        prefixes = [get_history_prefix(table, index) for index in range(len(self.typed_manifest.history))]
        return [*(self.list_files(*prefix.split("/")) for prefix in prefixes), self.list_files(table)]

    def get_relative_path(self, url: str) -> str:
        return url.removeprefix(f"{self.directory}/")

    def get_file_entry(self, url: str) -> FileEntry:
        """Return the manifest's entry for a URL from `files` or `list_files`."""
        return self.typed_manifest.files[self.get_relative_path(url)]


def get_history_prefix(table: HistoryTable, index: int) -> str:
    """Return the start of the paths that hold `table` of entry `index` of a manifest's `history`."""
    # Earlier drops stay out of dropped/, whose rows add up with this command's own document counts.
    return f"history/dropped-{index}" if table == "dropped" else f"{table}/history-{index}"


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open the output directory of a finished command, local or in an object store."""
    directory = filesystem.normalize_url(path)
    if filesystem.is_http_url(directory):
        raise CrawlmillError(
            f"{filesystem.redact_url(directory)} is an HTTP URL. Pass a directory or an object store URL."
        )
    return Run(directory, read_manifest(directory))


def iter_batches(url: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Yield the row groups of a published Parquet file. Corrupt data raises CrawlmillError."""
    with translate_parquet_errors(url):
        for stored_batch in parquet.iter_row_groups(url, columns):
            batch = fill_optional_columns(stored_batch, columns or ())
            if missing_columns := [name for name in columns or () if name not in batch.schema.names]:
                raise CrawlmillError(f"{url} has no column {missing_columns[0]}.")
            yield batch


@contextlib.contextmanager
def translate_parquet_errors(url: str) -> Iterator[None]:
    """Re-raise the I/O and decoding errors of the published Parquet file at `url` as CrawlmillError."""
    with translate_read_errors(url):
        try:
            yield
        except (pa.ArrowInvalid, OSError) as error:
            # Arrow's decoders raise a plain OSError without errno. Any other OSError is the filesystem's.
            if type(error) not in (pa.ArrowInvalid, OSError) or getattr(error, "errno", None):
                raise
            cause = str(error).strip().partition("\n")[0]
            raise CrawlmillError(f"{url} is corrupt: {cause:.200}\n{RESTORE_HINT}") from None


def create_token_mismatch_error(url: str) -> CrawlmillError:
    return CrawlmillError(f"{url} does not hold the tokens that its run's manifest counts.\n{RESTORE_HINT}")
