"""An index of the word windows of validation documents, which finds those that another document overlaps.

Every window is indexed. So is every anchor, a span of half a window, but only in the Bloom filter. A window
contains an anchor that starts at a multiple of the anchor length, so a scan probes only those anchors, and
looks up the windows around the ones that pass. No overlap is missed, and a collision of 64-bit hashes can
only report an overlap that does not exist. A document is identified by an int64 key that the caller chooses.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from corpus.jit import HASH_MULTIPLIER, jit_kernel, mix_hash
from corpus.words import WordHashes, hash_words
from dedup import minhash

WINDOW_WORDS = 50
SPANS = pa.schema([("hash", pa.uint64()), ("key", pa.int64())])  # an anchor's key is null

_ANCHOR_WORDS = WINDOW_WORDS // 2
_HASHES_PER_BLOOM_WORD = 4  # with 3 bits set for each, about 1% of absent hashes pass the filter
_PARTITION_SHIFT = np.uint64(48)  # a hash's high 16 bits select its partition, and the others its Bloom bits


class IndexPartition(NamedTuple):
    """The windows that `assign_partitions` gives one number, sorted by hash."""

    bloom_filter: np.ndarray
    hashes: np.ndarray
    keys: np.ndarray

    @classmethod
    def from_buffer(cls, buffer: bytes | pa.Buffer) -> Self:
        """Return views into the result of `serialize_partition`."""
        words = np.frombuffer(buffer, np.uint64)
        window_count = int(words[0])
        hashes, keys, bloom_filter = np.split(words[1:], [window_count, 2 * window_count])
        return cls(bloom_filter, hashes, keys.view(np.int64))


def compute_spans(keys: np.ndarray, texts: pa.Array) -> pa.RecordBatch:
    """Return the SPANS to index: the windows of `texts`, and the anchors of those with a full window."""
    words = hash_words(texts)
    word_counts = np.diff(words.offsets)
    window_rows, window_starts = _list_starts(words, np.maximum(word_counts - WINDOW_WORDS + 1, 1), 1)
    _, anchor_starts = _list_starts(
        words, (word_counts - _ANCHOR_WORDS + 1) * (word_counts >= WINDOW_WORDS), 1
    )
    hashes = np.concatenate(
        [
            _hash_windows(texts, words, window_rows, window_starts),
            _hash_spans(words.hashes, anchor_starts, anchor_starts + _ANCHOR_WORDS),
        ]
    )
    span_keys = pa.concat_arrays([pa.array(keys[window_rows]), pa.nulls(len(anchor_starts), pa.int64())])
    return pa.record_batch([hashes, span_keys], SPANS)


def assign_partitions(hashes: np.ndarray, partition_count: int) -> np.ndarray:
    return ((hashes >> _PARTITION_SHIFT) * np.uint64(partition_count) >> np.uint64(16)).astype(np.uint16)


def serialize_partition(spans: pa.RecordBatch) -> bytes:
    """Return an IndexPartition as bytes that depend neither on the order of `spans` nor on repeats."""
    windows = spans.drop_null()
    order = np.argsort(windows["hash"].to_numpy())
    hashes = windows["hash"].to_numpy()[order]
    keys = windows["key"].to_numpy()[order]
    # Only equal hashes are sorted by key, because `lexsort` is much slower than `argsort`.
    is_repeat = np.zeros(len(hashes), bool)
    is_repeat[1:] = hashes[1:] == hashes[:-1]
    ties = np.flatnonzero(is_repeat | np.roll(is_repeat, -1))
    keys[ties] = keys[ties][np.lexsort((keys[ties], hashes[ties]))]
    is_distinct = ~is_repeat | (keys != np.roll(keys, 1))
    window_count = int(is_distinct.sum())
    # There are about as many anchors as windows.
    bloom_filter = _build_bloom_filter(
        spans["hash"].to_numpy(), 2 * window_count // _HASHES_PER_BLOOM_WORD + 1
    )
    header = np.array([window_count], np.uint64)
    return b"".join(array.data for array in (header, hashes[is_distinct], keys[is_distinct], bloom_filter))


def find_leaked_keys(index: Sequence[IndexPartition], keys: np.ndarray, texts: pa.Array) -> np.ndarray:
    """Return the sorted keys in `index` that share a window with one of `texts` under a different key."""
    words = hash_words(texts)
    rows, starts = _select_windows(index, words)
    hashes = _hash_windows(texts, words, rows, starts)
    windows = pa.record_batch([hashes, keys[rows]], SPANS)
    leaked_keys = [
        _match_windows(partition, windows.take(indices))
        for partition, indices in zip(index, _probe_partitions(index, hashes), strict=True)
        if len(indices)
    ]
    return np.unique(np.concatenate([np.zeros(0, np.int64), *leaked_keys]))


def _select_windows(index: Sequence[IndexPartition], words: WordHashes) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the first word of each window that may be in `index`."""
    word_counts = np.diff(words.offsets)
    is_short = word_counts < WINDOW_WORDS
    anchor_rows, anchor_starts = _list_starts(words, word_counts // _ANCHOR_WORDS * ~is_short, _ANCHOR_WORDS)
    anchor_hashes = _hash_spans(words.hashes, anchor_starts, anchor_starts + _ANCHOR_WORDS)
    matches = np.concatenate(_probe_partitions(index, anchor_hashes))
    # An anchor is the first aligned one in the windows that start less than _ANCHOR_WORDS before it.
    rows = anchor_rows[matches].repeat(_ANCHOR_WORDS)
    starts = (anchor_starts[matches, None] - np.arange(_ANCHOR_WORDS)).ravel()
    is_inside = (starts >= words.offsets[rows]) & (starts + WINDOW_WORDS <= words.offsets[rows + 1])
    short_rows = np.flatnonzero(is_short)
    return np.append(rows[is_inside], short_rows), np.append(starts[is_inside], words.offsets[short_rows])


def _list_starts(words: WordHashes, span_counts: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the first word of each text's first `span_counts` spans, `stride` words apart."""
    rows = np.arange(len(span_counts)).repeat(span_counts)
    first_spans = span_counts.cumsum() - span_counts
    return rows, words.offsets[rows] + stride * (np.arange(len(rows)) - first_spans[rows])


def _hash_windows(texts: pa.Array, words: WordHashes, rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A text of fewer than WINDOW_WORDS words is one window. One without words is hashed by its bytes."""
    stops = np.minimum(starts + WINDOW_WORDS, words.offsets[rows + 1])
    hashes = _hash_spans(words.hashes, starts, stops)
    if (is_empty := starts == stops).any():
        hashes[is_empty] = minhash.shingles(texts.take(rows[is_empty]), WINDOW_WORDS).hashes
    return hashes


def _probe_partitions(index: Sequence[IndexPartition], hashes: np.ndarray) -> list[np.ndarray]:
    """Return, for each partition, the indices of its `hashes` that pass its Bloom filter."""
    partition_ids = assign_partitions(hashes, len(index))
    order = np.argsort(partition_ids, kind="stable")
    boundaries = np.bincount(partition_ids, minlength=len(index)).cumsum()
    return [
        _probe_bloom_filter(partition.bloom_filter, hashes, indices)
        for partition, indices in zip(index, np.split(order, boundaries[:-1]), strict=True)
    ]


def _match_windows(partition: IndexPartition, windows: pa.RecordBatch) -> np.ndarray:
    # Grouping first bounds the work by the index's size, however many documents share a window.
    groups = pa.table(windows).group_by("hash", use_threads=False).aggregate([("key", "min"), ("key", "max")])
    groups = groups.sort_by("hash")
    hashes = groups["hash"].to_numpy()
    starts = partition.hashes.searchsorted(hashes, "left")
    match_counts = partition.hashes.searchsorted(hashes, "right") - starts
    first_offsets = match_counts.cumsum() - match_counts
    keys = partition.keys[(starts - first_offsets).repeat(match_counts) + np.arange(match_counts.sum())]
    min_keys = groups["key_min"].to_numpy().repeat(match_counts)
    max_keys = groups["key_max"].to_numpy().repeat(match_counts)
    return np.asarray(keys[(min_keys != keys) | (max_keys != keys)])


@jit_kernel
def _hash_spans(word_hashes: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return a polynomial hash of each word_hashes[start:stop]."""
    hashes = np.empty(len(starts), np.uint64)
    for index in range(len(starts)):
        state = np.uint64(0)
        for word_index in range(np.uint64(starts[index]), np.uint64(stops[index])):
            state = state * HASH_MULTIPLIER + word_hashes[word_index]
        hashes[index] = mix_hash(state)
    return hashes


@jit_kernel
def _locate_bloom_bits(span_hash: np.uint64, word_count: int) -> tuple[np.uint64, np.uint64]:
    """Return the index of a word of the filter, from bits 18 to 47, and a mask, from bits 0 to 17."""
    mask = np.uint64(0)
    for shift in (0, 6, 12):
        mask |= np.uint64(1) << (span_hash >> np.uint64(shift) & np.uint64(63))
    return (span_hash << np.uint64(16) >> np.uint64(34)) * np.uint64(word_count) >> np.uint64(30), mask


@jit_kernel
def _build_bloom_filter(hashes: np.ndarray, word_count: int) -> np.ndarray:
    bloom_filter = np.zeros(word_count, np.uint64)
    for span_hash in hashes:
        word_index, mask = _locate_bloom_bits(span_hash, len(bloom_filter))
        bloom_filter[word_index] |= mask
    return bloom_filter


@jit_kernel
def _probe_bloom_filter(bloom_filter: np.ndarray, hashes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return those of `rows` whose hash may be in the filter."""
    is_present = np.empty(len(rows), np.bool_)
    for index in range(len(rows)):
        word_index, mask = _locate_bloom_bits(hashes[rows[index]], len(bloom_filter))
        is_present[index] = bloom_filter[word_index] & mask == mask
    return np.asarray(rows[is_present])
