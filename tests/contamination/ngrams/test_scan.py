import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contamination.ngrams import hash_table
from contamination.ngrams.bloom_filter import hash_ngram
from contamination.ngrams.match_counts import MATCH_COUNTS_SCHEMA, merge_match_counts
from contamination.ngrams.scan import count_matches
from corpus.jit import HASH_MULTIPLIER
from tests.support.decontamination import (
    load_index,
    make_benchmark,
    make_document_batch,
    make_phrase,
    skip_masking,
)

PASSAGE = make_phrase("w", 40)


def scan_texts(index, texts):
    return count_matches(index, make_document_batch(texts), skip_masking)


def list_evidence(scan_result):
    return scan_result.match_counts["evidence"].flatten().to_pylist()


@pytest.mark.parametrize(
    "benchmarks", [[], [make_benchmark(["too short"], known=True)], [make_benchmark([PASSAGE])]]
)
@pytest.mark.parametrize("texts", [[], [""], [None, "a few words"]])
def test_a_scan_without_matches_gives_empty_counts(tmp_path, benchmarks, texts):
    result = scan_texts(load_index(tmp_path, benchmarks), texts)
    assert result.match_counts.schema == MATCH_COUNTS_SCHEMA
    assert len(result.match_counts) == 0
    assert len(result.matched_rows) == 0


def test_no_match_spans_two_documents_or_two_examples(tmp_path):
    words = PASSAGE.split()
    index = load_index(tmp_path, [make_benchmark([" ".join(words[:20]), " ".join(words[20:])])])
    texts = [" ".join(words[:7]), " ".join(words[7:14]), " ".join(words[13:27]), " ".join(words[:8])]
    assert scan_texts(index, texts).matched_rows.tolist() == [3]


def test_a_hash_collision_is_not_a_match(tmp_path):
    index = load_index(tmp_path, [make_benchmark([make_phrase("w", 8)])])
    word_hashes = index.table.word_hashes.copy()
    colliding_hashes = word_hashes + np.array([0] * 6 + [1, 2**64 - int(HASH_MULTIPLIER)], np.uint64)
    assert hash_ngram(colliding_hashes, 0, 8) == hash_ngram(word_hashes, 0, 8)
    matches = hash_table.find_matches(
        index.table,
        index.ngram_lengths[False],
        np.concatenate([colliding_hashes, word_hashes]),
        document_bounds=np.array([0, 8, 16]),
        role=hash_table.ROLE_ANY,
    )
    assert matches.rows.tolist() == [1]


def test_one_scan_matches_both_word_and_character_benchmarks(tmp_path):
    korean_benchmark = make_benchmark(["가나다라 마바사아 자차카타 파하"], "ko", characters=True)
    index = load_index(tmp_path, [make_benchmark([PASSAGE]), korean_benchmark])
    result = scan_texts(index, ["nothing", "가나다라마바사아자차카타파", PASSAGE])
    assert result.matched_rows.tolist() == [1, 2]
    assert {evidence["id"] for evidence in list_evidence(result)} == {"d1", "d2"}


def test_a_copied_passage_has_one_excerpt_whose_offsets_delimit_the_match(tmp_path):
    text = "é" * 500 + f" {PASSAGE.upper()} " + "中" * 500
    [evidence] = list_evidence(scan_texts(load_index(tmp_path, [make_benchmark([PASSAGE])]), [text]))
    assert evidence["excerpt"] == text[401 : 601 + len(make_phrase("w", 13))]
    assert evidence["excerpt"][evidence["start"] : evidence["end"]] == make_phrase("W", 13)


def test_an_excerpt_is_bounded_for_any_separator_length(tmp_path):
    index = load_index(tmp_path, [make_benchmark([PASSAGE])])
    result = scan_texts(index, [PASSAGE.replace(" ", "—" * 9999)])
    assert [len(evidence["excerpt"]) for evidence in list_evidence(result)] == [500]


def test_an_ngram_in_a_million_documents_gives_one_small_row(tmp_path):
    ngram = make_phrase("w", 8)
    index = load_index(tmp_path, [make_benchmark([PASSAGE], n=8)])
    result = scan_texts(index, [f"{ngram}, {ngram}"] * 10_000)
    merged = merge_match_counts([result.match_counts] * 100)
    assert merged["document_count"].to_pylist() == [1_000_000]
    assert merged.nbytes < 1000


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(5, 20)), max_size=12), st.randoms())
def test_match_counts_are_independent_of_batching_and_order(tmp_path, monkeypatch, copies, random):
    monkeypatch.setattr("contamination.ngrams.match_counts.MAX_PENDING_ROWS", 5)
    index = load_index(tmp_path, [make_benchmark([PASSAGE], n=8)])
    texts = [" ".join(PASSAGE.split()[offset // 10 :][:word_count]) for offset, word_count in copies]
    batch = make_document_batch(texts)
    shuffled = batch.take(pa.array(random.sample(range(len(batch)), len(batch)), pa.int64()))
    partial_counts = [
        count_matches(index, shuffled[start : start + 2], skip_masking).match_counts
        for start in range(0, len(batch), 2)
    ]
    merged = merge_match_counts([merge_match_counts(partial_counts[2:]), *partial_counts[:2]])
    assert merged.equals(count_matches(index, batch, skip_masking).match_counts)
