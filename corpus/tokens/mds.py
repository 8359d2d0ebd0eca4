"""Mosaic's MDS format, version 2, without compression. All integers are little-endian.

A shard is its sample count, the offset of each sample and of the end, its configuration as JSON, and the
samples. A sample is the size of each column, then the columns in alphabetical order.
"""

import shutil
import struct
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from corpus.errors import CrawlmillError
from corpus.io.filesystem import ChecksumWriter

INDEX_FILE = "index.json"
TOKEN_DTYPE = np.dtype("<i4")
MAX_SHARD_BYTES = 2**32 - 1  # offsets have 32 bits

_VERSION = 2
_DOCUMENT_COLUMNS = ("id", "source", "text")
_UINT32 = np.dtype("<u4")
_ONE_DIMENSION_AS_UINT32 = 1 << 2 | 2  # an array's first byte: its dimension count and its shape's type


class ShardInfo(NamedTuple):
    name: str
    sample_count: int
    size_bytes: int


def get_string_columns(is_packed: bool) -> list[str]:
    """Return the columns before `tokens`. A mix's sequences have none."""
    return [] if is_packed else list(_DOCUMENT_COLUMNS)


def write_shard(file: ChecksumWriter, batches: Iterable[pa.RecordBatch], is_packed: bool) -> None:
    """Write `batches`, which have `input_ids` and the result of `get_string_columns`."""
    string_columns = get_string_columns(is_packed)
    config = orjson.dumps(_build_config(string_columns))
    with tempfile.TemporaryFile() as samples_file:  # the offsets precede the samples
        sample_sizes = [
            samples_file.write(sample) for batch in batches for sample in _iter_samples(batch, string_columns)
        ]
        header_bytes = _UINT32.itemsize * (len(sample_sizes) + 2) + len(config)
        offsets = np.cumsum([header_bytes, *sample_sizes], dtype=np.int64)
        if offsets[-1] > MAX_SHARD_BYTES:
            raise CrawlmillError(
                f"An MDS shard cannot store {offsets[-1]:,} bytes. Lower tokenize.shard_bytes."
            )
        file.write(np.append(len(sample_sizes), offsets).astype(_UINT32))
        file.write(config)
        samples_file.seek(0)
        shutil.copyfileobj(samples_file, file)


def build_index(shards: Sequence[ShardInfo], is_packed: bool) -> bytes:
    """Return the content of INDEX_FILE for the shards of one directory."""
    entries = [
        _build_config(get_string_columns(is_packed))
        | {
            "raw_data": {"basename": shard.name, "bytes": shard.size_bytes, "hashes": {}},
            "samples": shard.sample_count,
            "zip_data": None,
        }
        for shard in shards
    ]
    return orjson.dumps({"shards": entries, "version": _VERSION})


def _build_config(string_columns: list[str]) -> dict[str, Any]:
    return {
        "column_encodings": ["str"] * len(string_columns) + [f"ndarray:{TOKEN_DTYPE.name}"],
        "column_names": [*string_columns, "tokens"],
        "column_sizes": [None] * (len(string_columns) + 1),
        "compression": None,
        "format": "mds",
        "hashes": [],
        "size_limit": None,
        "version": _VERSION,
    }


def _iter_samples(batch: pa.RecordBatch, string_columns: list[str]) -> Iterator[bytes]:
    columns = [batch[name].cast(pa.binary()).to_pylist() for name in string_columns]
    for *strings, token_list in zip(*columns, batch["input_ids"], strict=True):
        tokens = token_list.values.to_numpy().astype(TOKEN_DTYPE)
        values = [*strings, struct.pack("<BI", _ONE_DIMENSION_AS_UINT32, len(tokens)) + tokens.tobytes()]
        yield b"".join([struct.pack(f"<{len(values)}I", *map(len, values)), *values])
