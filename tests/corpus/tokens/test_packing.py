import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus.tokens import packing

DOCUMENT_LENGTHS = st.lists(st.integers(1, 30), max_size=6)


def sample_stream(blocks, quota, seed=0):
    """Return (start, length, (block index, document index)) for each sample, in stream order."""
    token_counts = list(map(sum, blocks))
    stream = []
    for block_index, block in enumerate(blocks):
        lengths = np.array(block, np.int64)
        for samples in packing.sample_block_documents(lengths, token_counts, block_index, quota, [seed]):
            documents = [(block_index, document_index) for document_index in samples.document_indices]
            stream += zip(samples.starts, samples.lengths, documents, strict=True)
    return sorted(stream)


def build_segments(lengths, start=0):
    """Return contiguous segments in reverse order. Each token's id is its offset in the stream."""
    boundaries = itertools.accumulate(lengths, initial=start)
    rows = [
        {"start": offset, "id": f"d{index}", "source": "s", "tokens": list(range(offset, stop))}
        for index, (offset, stop) in enumerate(itertools.pairwise(boundaries))
    ]
    return pa.RecordBatch.from_pylist(rows[::-1], packing.SEGMENTS)


@given(st.lists(st.floats(1e-9, 1e9), min_size=1, max_size=6), st.integers(1, 10**13))
def test_quotas_sum_to_the_total_and_are_within_one_token_of_proportional(weights, token_count):
    quotas = packing.allocate_token_quotas(dict(zip("abcdef", weights, strict=False)), token_count)
    expected = [token_count * weight / sum(weights) for weight in weights]
    assert sum(quotas.values()) == token_count
    assert list(quotas.values()) == pytest.approx(expected, abs=1.01, rel=0)


@given(st.lists(DOCUMENT_LENGTHS, min_size=1, max_size=4).filter(any), st.integers(1, 600))
def test_blocks_fill_the_quota_without_repeats_inside_an_epoch(blocks, quota):
    starts, lengths, documents = zip(*sample_stream(blocks, quota), strict=True)
    assert [*starts, quota] == [0, *itertools.accumulate(lengths)]
    assert list(lengths[:-1]) == [blocks[block][document] for block, document in documents[:-1]]
    for epoch in itertools.batched(documents, sum(map(len, blocks)), strict=False):
        assert len(set(epoch)) == len(epoch)


def test_the_order_differs_by_epoch_and_seed_but_not_by_batch_size(monkeypatch):
    blocks = [[1] * 10, [1] * 10]
    stream = sample_stream(blocks, 200)
    epochs = set(itertools.batched((document for _, _, document in stream), 20, strict=True))
    assert len(epochs) == 10
    first_blocks = {epoch[0][0] for epoch in epochs}
    assert first_blocks == {0, 1}
    assert sample_stream(blocks, 200, seed=1) != stream
    monkeypatch.setattr(packing, "MAX_SAMPLES_PER_BATCH", 30)
    assert sample_stream(blocks, 200) == stream


@given(DOCUMENT_LENGTHS, st.integers(2, 9))
def test_packing_preserves_every_token_and_its_document_id(lengths, sequence_length):
    lengths = [*lengths, sequence_length - sum(lengths) % sequence_length]
    start = 50
    stop = start + sum(lengths)
    rows = packing.pack_sequences(build_segments(lengths, start), start, stop, sequence_length).to_pylist()
    assert [row["input_ids"] for row in rows] == np.arange(start, stop).reshape(-1, sequence_length).tolist()
    document_ids = np.concatenate([np.repeat(row["document_ids"], row["document_lengths"]) for row in rows])
    assert document_ids.tolist() == [f"d{index}" for index, size in enumerate(lengths) for _ in range(size)]
    assert {sum(row["document_lengths"]) for row in rows} == {sequence_length}


@pytest.mark.parametrize("rows", [[0, 2], [0, 1], [0, 1, 1, 2]])
def test_a_missing_or_duplicated_segment_is_detected(rows):
    with pytest.raises(ValueError, match="do not cover the stream"):
        packing.pack_sequences(build_segments([4, 4, 4]).take(rows), 0, 12, 4)


def test_a_slice_that_ends_a_document_ends_in_the_end_token():
    input_ids = pa.array([[0], [1, 2, 3, 9], [4, 5, 9]], pa.list_(pa.int32()))[1:]
    slices = packing.slice_documents(
        input_ids,
        rows=np.array([1, 0, 0]),
        offsets=np.array([0, 0, 1]),
        lengths=np.array([3, 2, 2]),
        is_document_end=np.array([True, False, True]),
        end_id=9,
    )
    assert slices.to_pylist() == [[4, 5, 9], [1, 2], [2, 9]]
