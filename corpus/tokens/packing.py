"""GPT-3's training stream: token quotas by source, the document order, and packing into sequences.

A source's documents are partitioned into random blocks. Each epoch permutes the blocks, and the documents
inside each block. A block can therefore compute its documents' offsets from the blocks' token counts alone.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np
import pyarrow as pa

SEQUENCES = pa.schema(
    [
        ("input_ids", pa.list_(pa.int32())),
        # One element for each document that overlaps the sequence, in order.
        ("document_ids", pa.list_(pa.string())),
        ("document_sources", pa.list_(pa.string())),
        ("document_lengths", pa.list_(pa.int32())),
    ]
)
# Consecutive tokens of one document. `start` is their offset in the stream.
SEGMENTS = pa.schema(
    [("start", pa.int64()), ("id", pa.string()), ("source", pa.string()), ("tokens", pa.list_(pa.int32()))]
)
MAX_SAMPLES_PER_BATCH = 1 << 20


@dataclasses.dataclass(frozen=True)
class DocumentSamples:
    """Occurrences of a block's documents in their source's stream, as parallel arrays."""

    document_indices: np.ndarray  # in the block
    starts: np.ndarray  # token offsets in the source's stream
    lengths: np.ndarray  # the last document of that stream may be truncated


@dataclasses.dataclass(frozen=True)
class Spans:
    """The result of `split_spans`, as parallel arrays."""

    parent_indices: np.ndarray  # of the input spans
    starts: np.ndarray
    lengths: np.ndarray
    interval_indices: np.ndarray  # interval i is from boundaries[i] to boundaries[i + 1]

    def filter_by_mask(self, mask: np.ndarray) -> Spans:
        return Spans(
            self.parent_indices[mask], self.starts[mask], self.lengths[mask], self.interval_indices[mask]
        )


def allocate_token_quotas(weights: Mapping[str, float], token_count: int) -> dict[str, int]:
    """Return integers that sum to `token_count` in proportion to `weights`, by largest remainder."""
    total_weight = sum(map(Fraction, weights.values()))
    exact_quotas = {name: Fraction(weight) * token_count / total_weight for name, weight in weights.items()}
    quotas = {name: int(quota) for name, quota in exact_quotas.items()}
    names_by_remainder = sorted(quotas, key=lambda name: (quotas[name] - exact_quotas[name], name))
    for name in names_by_remainder[: token_count - sum(quotas.values())]:
        quotas[name] += 1
    return quotas


def sample_block_documents(
    document_lengths: np.ndarray,
    block_token_counts: Sequence[int],
    block_index: int,
    quota: int,
    seed: Sequence[int],
) -> Iterator[DocumentSamples]:
    """Yield every occurrence of one block's documents in the first `quota` tokens of its source.

    `document_lengths` describes block `block_index`, and `block_token_counts` every block of the source.
    """
    if not len(document_lengths):
        return
    block_sizes = np.array(block_token_counts, np.int64)
    epoch_tokens = sum(block_token_counts)
    epoch_count = -(-quota // epoch_tokens)
    epochs_per_batch = max(1, MAX_SAMPLES_PER_BATCH // max(len(document_lengths), len(block_sizes)))
    # NumPy guarantees `random_raw`'s output across versions, but not `permutation`'s.
    block_generator = np.random.PCG64([*seed, 1])
    document_generator = np.random.PCG64([*seed, 2 + block_index])
    for first_epoch in range(0, epoch_count, epochs_per_batch):
        # The arrays below have one row per epoch.
        epochs = np.arange(first_epoch, min(first_epoch + epochs_per_batch, epoch_count))
        block_order = block_generator.random_raw((len(epochs), len(block_sizes))).argsort(kind="stable")
        block_ranks = block_order.argsort()
        is_earlier_block = block_ranks < block_ranks[:, [block_index]]
        block_starts = epochs * epoch_tokens + is_earlier_block @ block_sizes
        order = document_generator.random_raw((len(epochs), len(document_lengths))).argsort(kind="stable")
        ends = block_starts[:, None] + document_lengths[order].cumsum(axis=1)
        starts = ends - document_lengths[order]
        in_quota = starts < quota
        lengths = np.minimum(ends[in_quota], quota) - starts[in_quota]
        yield DocumentSamples(order[in_quota], starts[in_quota], lengths)


def compute_merge_keys(samples: DocumentSamples, quota: int) -> np.ndarray:
    """Return each sample's midpoint as a fraction of `quota`. Sorting by it interleaves sources evenly."""
    return np.asarray((samples.starts + samples.lengths / 2) / quota)


def split_spans(starts: np.ndarray, lengths: np.ndarray, boundaries: np.ndarray) -> Spans:
    """Return non-empty spans split at `boundaries`, which must be ascending and enclose every span."""
    ends = starts + lengths
    first_intervals = boundaries.searchsorted(starts, "right") - 1
    stop_intervals = boundaries.searchsorted(ends)
    child_counts = stop_intervals - first_intervals
    parent_indices = np.repeat(np.arange(len(starts)), child_counts)
    interval_shifts = stop_intervals - child_counts.cumsum()
    interval_indices = np.arange(len(parent_indices)) + interval_shifts[parent_indices]
    child_starts = np.maximum(starts[parent_indices], boundaries[interval_indices])
    child_ends = np.minimum(ends[parent_indices], boundaries[interval_indices + 1])
    return Spans(parent_indices, child_starts, child_ends - child_starts, interval_indices)


def slice_documents(
    input_ids: pa.Array,
    rows: np.ndarray,
    offsets: np.ndarray,
    lengths: np.ndarray,
    is_document_end: np.ndarray,
    end_id: int,
) -> pa.Array:
    """Return a list array whose element i is `lengths[i]` tokens from `offsets[i]` in `input_ids[rows[i]]`.

    Where `is_document_end` is true, the last token is replaced with `end_id`.
    """
    value_offsets = input_ids.offsets.to_numpy()[rows] + offsets
    slices = pa.LargeListViewArray.from_arrays(value_offsets, lengths, input_ids.values)
    values = slices.flatten().to_numpy().copy()
    ends = np.cumsum(lengths)
    values[ends[is_document_end] - 1] = end_id
    return pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), values)


def pack_sequences(segments: pa.RecordBatch, start: int, stop: int, sequence_length: int) -> pa.RecordBatch:
    """Return the SEQUENCES from stream offset `start` to `stop`, which `segments` must cover exactly once."""
    segments = segments.sort_by("start")
    starts = segments["start"].to_numpy()
    lengths = segments["tokens"].value_lengths().to_numpy()
    is_contiguous = np.array_equal(np.append(starts, stop), np.append(start, starts + lengths))
    if not is_contiguous:
        raise ValueError(f"segments do not cover the stream exactly once from start={start} to stop={stop}")
    boundaries = np.arange(start, stop + 1, sequence_length)
    spans = split_spans(starts, lengths, boundaries)
    token_offsets = (boundaries - start).astype(np.int32)
    span_offsets = spans.interval_indices.searchsorted(np.arange(len(boundaries))).astype(np.int32)
    columns = [
        pa.ListArray.from_arrays(token_offsets, segments["tokens"].flatten()),
        pa.ListArray.from_arrays(span_offsets, segments["id"].take(spans.parent_indices)),
        pa.ListArray.from_arrays(span_offsets, segments["source"].take(spans.parent_indices)),
        pa.ListArray.from_arrays(span_offsets, spans.lengths.astype(np.int32)),
    ]
    return pa.record_batch(columns, SEQUENCES)
