"""Trainers' file formats, each written from a stream of batches. All integers are little-endian.

To add a format, add its writer and an entry in EXPORT_FORMATS here, and its name in format_names.py.
"""

import dataclasses
import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa

from corpus.errors import CrawlmillError
from corpus.io.filesystem import ChecksumWriter
from corpus.json_values import serialize_json
from corpus.manifest import TokenizerSummary
from corpus.schema import DOCUMENTS
from corpus.structured_records import is_structured, restore_record
from corpus.tokens import mds

UINT16 = np.dtype("<u2")
UINT32 = np.dtype("<u4")
INT32 = np.dtype("<i4")
UINT16_MAX_VOCABULARY = 1 << 16

MEGATRON_MAGIC = b"MMIDIDX\0\0"
MEGATRON_VERSION = 1
MEGATRON_DTYPE_CODES = {UINT16: 8, INT32: 4}
MEGATRON_INT32_MIN_VOCABULARY = 65_500  # the threshold in Megatron's own preprocessing
INDEX_CHUNK_ENTRIES = 1 << 20

LLMC_MAGIC_AND_VERSION = {UINT16: (20240520, 1), UINT32: (20240801, 7)}  # its GPT-2 and Llama 3 trainers
LLMC_HEADER_BYTES = 1024
LLMC_TOKENS_PER_FILE = 100_000_000  # as in llm.c's own scripts


@dataclasses.dataclass(frozen=True)
class ExportInput:
    """The consecutive shards that are converted into one group of files."""

    read_batches: Callable[[Sequence[str] | None], Iterator[pa.RecordBatch]]  # given the columns to read
    token_count: int
    is_packed: bool  # true if rows are a mix's sequences, false if they are documents
    is_split_start: bool
    document_columns: Sequence[str] = tuple(DOCUMENTS.names)


@dataclasses.dataclass(frozen=True)
class TokenEncoding:
    tokenizer: TokenizerSummary
    dtype: np.dtype


@dataclasses.dataclass(frozen=True, kw_only=True)
class _FileLayout:
    """The layout of a format's files. Shards are divided into groups, and each group has its own files."""

    # The paths of one group. The fields are `split`, `short_split` and `index`. Tokens go in the first file.
    path_templates: tuple[str, ...]
    # Given the token counts of a split's shards, returns a non-decreasing group label for each shard.
    group_shards: Callable[[np.ndarray], np.ndarray]
    header_bytes: int | None = 0  # of the first file; None if it has more than a header and tokens
    # Given a split's files and ExportInput.is_packed, returns the file mds.INDEX_FILE of their directory.
    build_index: Callable[[Sequence[mds.ShardInfo], bool], bytes] | None = None
    uint32_note: str | None = None  # for the manifest, if tokens are written as UINT32

    def get_paths(self, split: str, group_index: int) -> list[str]:
        short_split = "val" if split == "validation" else split
        return [
            template.format(split=split, short_split=short_split, index=group_index)
            for template in self.path_templates
        ]


@dataclasses.dataclass(frozen=True)
class TextFormat(_FileLayout):
    write_files: Callable[[Sequence[ChecksumWriter], ExportInput], None]


@dataclasses.dataclass(frozen=True)
class TokenFormat(_FileLayout):
    write_files: Callable[[Sequence[ChecksumWriter], ExportInput, TokenEncoding], None]
    select_dtype: Callable[[int], np.dtype]  # given the vocabulary size


type ExportFormat = TokenFormat | TextFormat


def _group_all_shards(token_counts: np.ndarray) -> np.ndarray:
    return np.zeros(len(token_counts), int)


def _group_each_shard(token_counts: np.ndarray) -> np.ndarray:
    return np.arange(len(token_counts))


def _group_llmc_shards(token_counts: np.ndarray) -> np.ndarray:
    """Return groups of about equal size, since llm.c rejects a file that is shorter than a batch."""
    total_tokens = int(token_counts.sum())
    file_count = -(-total_tokens // LLMC_TOKENS_PER_FILE)
    midpoints = token_counts.cumsum() - token_counts / 2
    return np.asarray(midpoints / max(total_tokens, 1) * file_count).astype(int)


def _select_unsigned_dtype(vocabulary_size: int) -> np.dtype:
    return UINT16 if vocabulary_size <= UINT16_MAX_VOCABULARY else UINT32


def _select_megatron_dtype(vocabulary_size: int) -> np.dtype:
    return UINT16 if vocabulary_size < MEGATRON_INT32_MIN_VOCABULARY else INT32


def _select_nanogpt_dtype(vocabulary_size: int) -> np.dtype:
    if vocabulary_size > UINT16_MAX_VOCABULARY:
        raise CrawlmillError(
            f"nanoGPT reads 16-bit tokens, and this vocabulary has {vocabulary_size:,}.\n"
            f"Use --format megatron, nanotron or llmc, or a vocabulary of at most {UINT16_MAX_VOCABULARY:,}."
        )
    return UINT16


def _write_nanogpt(files: Sequence[ChecksumWriter], shards: ExportInput, encoding: TokenEncoding) -> None:
    [data_file] = files
    for tokens, _ in _iter_tokens(shards, encoding.dtype):
        data_file.write(tokens)


def _write_megatron(files: Sequence[ChecksumWriter], shards: ExportInput, encoding: TokenEncoding) -> None:
    """Write each row as a document of one sequence."""
    data_file, index_file = files
    # The index starts with the row count and then needs the lengths twice, so they are spilled to disk.
    with tempfile.TemporaryFile() as lengths_file:
        for tokens, row_lengths in _iter_tokens(shards, encoding.dtype):
            data_file.write(tokens)
            lengths_file.write(row_lengths.astype(INT32).tobytes())
        _write_megatron_index(index_file, lengths_file, encoding.dtype)


def _write_megatron_index(index_file: ChecksumWriter, lengths_file: IO[bytes], dtype: np.dtype) -> None:
    """Write the header, the sequences' lengths, their byte offsets, and the document boundaries."""
    row_count = lengths_file.tell() // INT32.itemsize
    boundary_count = row_count + 1
    header = (MEGATRON_MAGIC, MEGATRON_VERSION, MEGATRON_DTYPE_CODES[dtype], row_count, boundary_count)
    index_file.write(struct.pack("<9sQBQQ", *header))
    for row_lengths in _iter_length_chunks(lengths_file):
        index_file.write(row_lengths)
    byte_offset = 0
    for row_lengths in _iter_length_chunks(lengths_file):
        row_bytes = row_lengths.astype(np.int64) * dtype.itemsize
        index_file.write((byte_offset + row_bytes.cumsum() - row_bytes).astype("<i8"))
        byte_offset += int(row_bytes.sum())
    for start in range(0, boundary_count, INDEX_CHUNK_ENTRIES):
        index_file.write(np.arange(start, min(start + INDEX_CHUNK_ENTRIES, boundary_count), dtype="<i8"))


def _iter_length_chunks(lengths_file: IO[bytes]) -> Iterator[np.ndarray]:
    lengths_file.seek(0)
    while data := lengths_file.read(INDEX_CHUNK_ENTRIES * INT32.itemsize):
        yield np.frombuffer(data, INT32)


def _write_nanotron(files: Sequence[ChecksumWriter], shards: ExportInput, encoding: TokenEncoding) -> None:
    data_file, index_file, metadata_file = files
    token_count = 0
    for tokens, row_lengths in _iter_tokens(shards, encoding.dtype):
        row_ends = token_count + row_lengths.cumsum(dtype=np.int64)
        index_file.write(row_ends.astype("<u8"))
        data_file.write(tokens)
        token_count += len(tokens)
    pretrained_name = _get_pretrained_name(encoding.tokenizer.name)
    metadata_file.write(f"{pretrained_name}|{encoding.dtype.itemsize}\n{token_count}\n".encode())


def _get_pretrained_name(tokenizer_name: str) -> str:
    """Return the argument for nanotron's AutoTokenizer: a directory, or a Hub name without its revision."""
    if tokenizer_name.endswith(".json"):
        return tokenizer_name.rpartition("/")[0] or "."
    return tokenizer_name.partition("@")[0]


def _write_llmc(files: Sequence[ChecksumWriter], shards: ExportInput, encoding: TokenEncoding) -> None:
    """Write a header and the tokens. llm.c expects a delimiter before each document.

    Without a start token, documents are shifted by one token: the file's last end token becomes its first.
    A mix may stop inside a document, so it drops no token and gains one at the start of each split.
    """
    [data_file] = files
    prepends_end_token = encoding.tokenizer.start_id is None and (
        shards.is_split_start or not shards.is_packed
    )
    token_count = shards.token_count
    if prepends_end_token and shards.is_packed:
        token_count += 1
    if token_count > np.iinfo(INT32).max:
        raise CrawlmillError(
            f"An llm.c file cannot store {token_count:,} tokens. Lower tokenize.shard_bytes."
        )
    header = np.zeros(LLMC_HEADER_BYTES // INT32.itemsize, INT32)
    header[:3] = (*LLMC_MAGIC_AND_VERSION[encoding.dtype], token_count)
    data_file.write(header)
    remaining_count = token_count
    if prepends_end_token:
        data_file.write(np.array([encoding.tokenizer.end_id], encoding.dtype))
        remaining_count -= 1
    for tokens, _ in _iter_tokens(shards, encoding.dtype):
        tokens = tokens[:remaining_count]
        data_file.write(tokens)
        remaining_count -= len(tokens)


def _write_mds(files: Sequence[ChecksumWriter], shards: ExportInput, _: TokenEncoding) -> None:
    [data_file] = files
    batches = shards.read_batches([*mds.get_string_columns(shards.is_packed), "input_ids"])
    mds.write_shard(data_file, batches, shards.is_packed)


def _write_jsonl(files: Sequence[ChecksumWriter], shards: ExportInput) -> None:
    """Write one row per line. `metadata` becomes a JSON object, as in datatrove and dolma."""
    [data_file] = files
    for batch in shards.read_batches(None if shards.is_packed else list(shards.document_columns)):
        rows = batch.to_pylist()
        if "metadata" in batch.schema.names:
            for row, has_fields in zip(rows, is_structured(batch["metadata"]), strict=True):
                if has_fields:
                    _restore_fields(row)
                else:
                    row["metadata"] = orjson.Fragment(row["metadata"] or "{}")
        data_file.write(b"".join(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows))


def _restore_fields(row: dict[str, Any]) -> None:
    """Add a structured record's text fields to `row`. A field replaces a column of the same name."""
    restored = restore_record(row["text"], row["metadata"])
    if restored is None:
        raise CrawlmillError(
            f"The text of {row['origin']} no longer matches its fields, so they cannot be restored.\n"
            "Repeat the commands that produced it with this version of crawlmill."
        )
    fields, metadata = restored
    if "metadata" in fields:  # the input's own field of that name stays nested, as for any document
        metadata["metadata"] = fields.pop("metadata")
    for name, value in (fields | {"metadata": metadata}).items():
        row[name] = orjson.Fragment(serialize_json(value))


def _iter_tokens(shards: ExportInput, dtype: np.dtype) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each batch's concatenated tokens as `dtype`, with the lengths of its rows."""
    for batch in shards.read_batches(["input_ids"]):
        tokens = batch["input_ids"].flatten().to_numpy()
        if len(tokens) and tokens.max() > np.iinfo(dtype).max:
            raise CrawlmillError(
                f"The token id {tokens.max():,} is outside the run's vocabulary. Repeat that run."
            )
        yield tokens.astype(dtype), batch["input_ids"].value_lengths().to_numpy()


# nanotron reads every file in a directory, so each split has its own.
_NANOTRON_PATH = "shards/{split}/{split}-{index:05}.ds"

EXPORT_FORMATS: dict[str, ExportFormat] = {
    "megatron": TokenFormat(
        path_templates=("{split}.bin", "{split}.idx"),
        group_shards=_group_all_shards,
        write_files=_write_megatron,
        select_dtype=_select_megatron_dtype,
    ),
    "nanogpt": TokenFormat(
        path_templates=("{short_split}.bin",),
        group_shards=_group_all_shards,
        write_files=_write_nanogpt,
        select_dtype=_select_nanogpt_dtype,
    ),
    "llmc": TokenFormat(
        path_templates=("{short_split}_{index:06}.bin",),
        group_shards=_group_llmc_shards,
        write_files=_write_llmc,
        select_dtype=_select_unsigned_dtype,
        header_bytes=LLMC_HEADER_BYTES,
        uint32_note="The vocabulary needs 32 bits, so the files have the header of llm.c's Llama 3 trainer.",
    ),
    "nanotron": TokenFormat(
        path_templates=(_NANOTRON_PATH, f"{_NANOTRON_PATH}.index", f"{_NANOTRON_PATH}.metadata"),
        group_shards=_group_each_shard,
        write_files=_write_nanotron,
        select_dtype=_select_unsigned_dtype,
    ),
    "mds": TokenFormat(
        path_templates=("{split}/shard.{index:05}.mds",),
        group_shards=_group_each_shard,
        write_files=_write_mds,
        select_dtype=lambda _: mds.TOKEN_DTYPE,
        header_bytes=None,
        build_index=mds.build_index,
    ),
    "jsonl": TextFormat(
        path_templates=("{split}-{index:05}.jsonl",),
        group_shards=_group_each_shard,
        write_files=_write_jsonl,
    ),
}
