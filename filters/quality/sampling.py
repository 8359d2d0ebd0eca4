"""A seeded sample of one class's texts, of bounded size and independent of their order."""

import dataclasses
import heapq
import itertools
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import hashing, words
from filters import language
from filters.quality import features

SECTION_BYTES = 8 << 10  # a long reference counts as one document per section: about 60 for a novel
MAX_HELD_OUT_DOCUMENTS = 2000  # enough to calibrate the keep rate to about one percentage point
MAX_HELD_OUT_BYTES = 64 << 10  # about 40 passages, whose mean margin is close to the full text's
_BATCH_SIZE = 500  # texts


@dataclasses.dataclass
class TextSample:
    """Sampled texts in UTF-8, keyed by the seeded hash of the full text."""

    read_count: int = 0
    passages: dict[int, bytes] = dataclasses.field(default_factory=dict)  # one passage per text
    full_texts: dict[int, bytes] = dataclasses.field(default_factory=dict)  # for the lowest hashes only


def count_sections(texts: pa.Array) -> np.ndarray:
    """Return the number of documents that each reference text counts as."""
    text_sizes = pc.binary_length(texts).fill_null(0).to_numpy()
    return np.maximum(text_sizes // SECTION_BYTES, 1)


def count_pages(texts: pa.Array) -> np.ndarray:
    """Return the number of documents that each crawled text counts as: one, whatever its length."""
    return np.ones(len(texts), np.int64)


def split_into_sections(texts: pa.Array) -> pa.Array:
    """Return the texts, with each long one replaced by its sections of equal length."""
    sections = []
    section_counts = count_sections(texts).tolist()
    for text, section_count in zip(texts.fill_null("").to_pylist(), section_counts, strict=True):
        offsets = [index * len(text) // section_count for index in range(section_count + 1)]
        sections += [text[start:stop] for start, stop in itertools.pairwise(offsets)]
    return pa.array(sections, pa.large_string())


def sample_texts(
    batches: Iterable[pa.Array], seed: int, limit: int, languages: Collection[str] = ()
) -> TextSample:
    """Return the `limit` distinct texts with the lowest hashes.

    Texts without words are skipped, and so are those in another language if `languages` is not empty.
    """
    sample = TextSample()
    max_hash = np.iinfo(np.uint64).max
    for batch in batches:
        sample.read_count += len(batch)
        for start in range(0, len(batch), _BATCH_SIZE):
            texts = batch[start : start + _BATCH_SIZE]
            hashes = hashing.hash_strings(texts, seed, "training")
            is_candidate = hashes <= max_hash
            texts = texts.filter(is_candidate)
            hashes = hashes[is_candidate]
            if languages:
                has_language = np.isin(language.detect_languages(texts).to_pylist(), list(languages))
                texts = texts.filter(has_language)
                hashes = hashes[has_language]
            _add_texts(sample, texts, hashes.tolist())
            # Prune only after some growth, to amortize the cost of the selection.
            if len(sample.full_texts) > 2 * MAX_HELD_OUT_DOCUMENTS:
                sample.full_texts = _select_lowest_hashes(sample.full_texts, MAX_HELD_OUT_DOCUMENTS)
            if len(sample.passages) > limit + limit // 4:
                sample.passages = _select_lowest_hashes(sample.passages, limit)
                max_hash = max(sample.passages)
    sample.passages = _select_lowest_hashes(sample.passages, limit)
    sample.full_texts = _select_lowest_hashes(sample.full_texts, min(limit, MAX_HELD_OUT_DOCUMENTS))
    return sample


def _add_texts(sample: TextSample, texts: pa.Array, hashes: list[int]) -> None:
    word_hashes = words.hash_words(texts, positions=True)
    word_ranges = itertools.pairwise(word_hashes.offsets.tolist())
    encoded_texts = texts.cast(pa.large_binary()).to_pylist()
    for text_hash, text, (first_word, stop_word) in zip(hashes, encoded_texts, word_ranges, strict=True):
        word_count = stop_word - first_word
        if not word_count:
            continue
        # A random passage, because the first is a license in a book and a menu in a page.
        passage_count = features.count_passages(word_count)
        passage_index = text_hash % passage_count
        start_word = first_word + passage_index * word_count // passage_count
        last_word = first_word + (passage_index + 1) * word_count // passage_count - 1
        passage_start = int(word_hashes.starts[start_word])
        sample.passages[text_hash] = text[passage_start : word_hashes.ends[last_word]]
        text_start = max(0, min(passage_start, len(text) - MAX_HELD_OUT_BYTES))
        sample.full_texts[text_hash] = text[text_start : text_start + MAX_HELD_OUT_BYTES]


def _select_lowest_hashes(texts: dict[int, bytes], count: int) -> dict[int, bytes]:
    return {text_hash: texts[text_hash] for text_hash in heapq.nsmallest(count, texts)}
