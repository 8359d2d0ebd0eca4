"""Selects the documents that the report shows as samples.

A category's samples are its documents with the lowest hashes, so they do not depend on the partitioning.
"""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.artifacts import Artifact
from filters.blocklist import Blocklist
from filters.pii import mask_pii
from filters.settings import MaskSettings

HASH_BITS = 53  # the largest integers that every JSON parser represents exactly
MAX_CATEGORIES = 64  # a user step may produce any number of drop reasons
MAX_EXCERPT_LENGTH = 280  # characters of a sample's text
MAX_NAME_LENGTH = 160  # characters of a URL, host or language


@dataclasses.dataclass(frozen=True)
class Sample:
    """Strings are masked, and keep one character beyond their limit so that truncation can be detected."""

    origin: str
    location: str  # the URL, or the origin if there is none
    text: str
    language: str
    score: float | None
    hash_value: int


type SamplesByCategory = dict[str, list[Sample]]  # each list is in ascending order of hash_value


class Sampler:
    """Keeps the `sample_count` documents with the lowest hashes in each category."""

    def __init__(self, sample_count: int, mask_settings: MaskSettings, blocklist: Artifact | None) -> None:
        """A sample that `blocklist` matches has no text."""
        self._sample_count = sample_count
        self._mask_settings = mask_settings
        self._blocklist = Blocklist(blocklist.get_local_path()) if blocklist else None
        self.samples: SamplesByCategory = {}

    def add_rows(
        self,
        batch: pa.RecordBatch,
        hashes: np.ndarray,
        rows: np.ndarray,
        categories: Sequence[str],
        category_codes: np.ndarray,
    ) -> None:
        """Consider `rows` of `batch`. `category_codes` has an index into `categories` for each of `rows`."""
        thresholds = np.array([self._get_hash_threshold(category) for category in categories], np.uint64)
        is_candidate = hashes[rows] < thresholds[category_codes]
        rows = rows[is_candidate]
        category_codes = category_codes[is_candidate]

        order = np.lexsort((hashes[rows], category_codes))
        sorted_codes = category_codes[order]
        ranks_in_category = np.arange(len(order)) - sorted_codes.searchsorted(sorted_codes)
        selected = order[ranks_in_category < self._sample_count]
        if not len(selected):
            return

        new_samples: SamplesByCategory = {}
        samples = self._create_samples(batch, hashes, rows[selected])
        for code, sample in zip(category_codes[selected], samples, strict=True):
            new_samples.setdefault(categories[code], []).append(sample)
        self.samples = merge_samples([self.samples, new_samples], self._sample_count)

    def _get_hash_threshold(self, category: str) -> int:
        """Return the hash that a document must be below to become a sample of `category`."""
        samples = self.samples.get(category, [])
        return samples[-1].hash_value if len(samples) == self._sample_count else 1 << HASH_BITS

    def _create_samples(self, batch: pa.RecordBatch, hashes: np.ndarray, rows: np.ndarray) -> list[Sample]:
        documents = batch.select(["origin", "url", "text", "quality", "language"]).take(rows)
        locations = pc.coalesce(documents["url"], documents["origin"])
        texts = documents["text"]
        if self._blocklist:
            reasons = self._blocklist.get_drop_reasons(documents["url"], use_allow_list=False)
            texts = pc.if_else(reasons.is_valid(), None, texts)
        columns = {
            "origin": documents["origin"],
            "location": self._mask_and_truncate(locations, MAX_NAME_LENGTH),
            "text": self._mask_and_truncate(texts, MAX_EXCERPT_LENGTH),
            "language": self._mask_and_truncate(documents["language"], MAX_NAME_LENGTH),
            "score": pc.if_else(pc.is_finite(documents["quality"]), documents["quality"], None),
            "hash_value": hashes[rows],
        }
        return [Sample(**fields) for fields in pa.table(columns).to_pylist()]

    def _mask_and_truncate(self, strings: pa.Array, max_length: int) -> pa.Array:
        # Masking comes first: a truncated address would no longer be recognized.
        masked, _ = mask_pii(strings.fill_null(""), self._mask_settings)
        return pc.utf8_slice_codeunits(masked, 0, max_length + 1)


def merge_samples(sample_sets: Iterable[SamplesByCategory], sample_count: int) -> SamplesByCategory:
    """Return the `sample_count` lowest-hash samples of the first MAX_CATEGORIES categories by name."""
    combined: SamplesByCategory = {}
    for sample_set in sample_sets:
        for category, samples in sample_set.items():
            combined.setdefault(category, []).extend(samples)
    return {
        category: sorted(combined[category], key=lambda sample: sample.hash_value)[:sample_count]
        for category in sorted(combined)[:MAX_CATEGORIES]
    }
