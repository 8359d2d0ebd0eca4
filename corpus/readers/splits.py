"""Input files, and the splits in which large ones are read in parallel."""

import dataclasses
from typing import Literal

from corpus.readers.settings import InputSettings, TextColumn

# "archive" is WARC, WET or ARC. "published" is Parquet that an earlier run wrote.
type FileFormat = Literal["archive", "published", "json", "parquet", "arrow", "csv", "tsv", "text"]

_FIRST_SPLIT_WEIGHT = 1024  # integer weights make the boundaries exact


@dataclasses.dataclass(frozen=True)
class InputFile:
    url: str
    name: str  # relative to the input's root, so it is the same on a disk and in a bucket
    size: int | None
    version: str  # changes whenever the content may have changed
    file_format: FileFormat
    snapshot: str | None = None
    text_column: TextColumn | None = None  # its source's, which replaces input.text_column

    @property
    def is_remote_snapshot_file(self) -> bool:
        """Its version is constant, because Common Crawl never changes a published file."""
        return self.version == self.snapshot

    def get_text_column(self, settings: InputSettings) -> TextColumn:
        return self.text_column or settings.text_column


@dataclasses.dataclass(frozen=True)
class InputSplit:
    """Split `index` of `count`. A file's splits, in order, yield exactly the rows of the file."""

    file: InputFile
    index: int = 0
    count: int = 1
    # The records and lines in the preceding splits, required if documents.needs_record_count(file).
    first_record: int = 0
    first_line: int = 0
    skip_cost: float = 0  # the cost of skipping a byte before the split, relative to reading one

    def get_range(self, total: int) -> range:
        """Return this split's range of `total` bytes or row groups. Later splits skip more, so get less."""
        weights = [
            max(1, round(_FIRST_SPLIT_WEIGHT * (1 - self.skip_cost) ** index)) for index in range(self.count)
        ]
        total_weight = sum(weights)
        start = total * sum(weights[: self.index]) // total_weight
        stop = total * sum(weights[: self.index + 1]) // total_weight
        return range(start, stop)
