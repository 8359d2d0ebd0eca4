"""Samples the validation split, from the documents that share no window of words with any other.

Candidates are compared with each other too, so one that is returned to the training split overlaps none that
is held out, and a single pass over the corpus is enough.
"""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from corpus.attributes import list_attribute_strings
from corpus.hashing import hash_to_unit_interval
from corpus.schema import DOCUMENTS, to_bool_array
from corpus.tokens.settings import ValidationSettings
from filters.pii import mask_pii
from filters.settings import MaskSettings
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import CheckpointStore
from jobs.store.leak_index import IndexResult, KeyedTexts, LeakIndex, build_leak_index
from jobs.store.partitions import Partition, expand_segments, group_partitions

_INELIGIBLE_KEY = 1 << 53  # every other key is lower
_KEY_COLUMNS = ["id", "origin", "shares_band"]
_MIN_ROWS_FOR_VALIDATION = 5  # from this size on, the split has at least one document
_MIN_CANDIDATE_COUNT = 64  # the expected number, so that a small corpus has replacements for leaked documents


def compute_sampling_keys(batch: pa.RecordBatch, seed: int) -> np.ndarray:
    """Return a uniformly random key for each eligible document. Those with the lowest keys are sampled.

    A document is ineligible if it shares an LSH band with another, or is a segment from an earlier command,
    whose sibling segments may be anywhere.
    """
    is_segment = to_bool_array(pc.match_substring_regex(batch["id"], r"#\d+$"))
    is_ineligible = to_bool_array(batch["shares_band"]) | is_segment
    values = hash_to_unit_interval(batch["origin"], seed, "validation")
    return np.where(is_ineligible, _INELIGIBLE_KEY, (values * _INELIGIBLE_KEY).astype(np.int64))


@dataclasses.dataclass(frozen=True)
class ValidationCandidates:
    keys: list[int]  # sorted
    probability: float  # with which an eligible document is sampled
    index: LeakIndex

    def select_keys(self, leaked_keys: Collection[int], row_count: int) -> np.ndarray:
        """Return the sorted keys of the documents that a corpus of `row_count` rows holds out."""
        keys = np.array([key for key in self.keys if key not in leaked_keys], np.int64)
        sampled_count = int(keys.searchsorted(self.probability * _INELIGIBLE_KEY))
        return keys[: max(sampled_count, 1 if row_count >= _MIN_ROWS_FOR_VALIDATION else 0)]


@dataclasses.dataclass(frozen=True)
class ValidationSampler:
    seed: int
    mask: MaskSettings
    settings: ValidationSettings

    def index_candidates(
        self, checkpoints: CheckpointStore, partitions: Sequence[Partition]
    ) -> ValidationCandidates:
        """Sample the candidates, and index their text as it will be published."""
        groups = group_partitions(partitions)
        weights = [sum(partition.row_count for partition in group) for group in groups]
        task = functools.partial(_count_eligible, self.seed)
        counts = checkpoints.map_items("eligible", "Sampling validation documents", task, groups, weights)
        eligible_count = max(1, sum(count.result for count in counts))
        probability = min(self.settings.fraction, self.settings.max_documents / eligible_count)
        candidate_probability = min(1, max(probability, _MIN_CANDIDATE_COUNT / eligible_count))
        mean_bytes = sum(partition.text_bytes for partition in partitions) / max(1, sum(weights))
        checkpoint = checkpoints.run_once(
            "leak_index",
            compute_cache_key(self, partitions),
            lambda _: build_leak_index(
                checkpoints.runner,
                checkpoints.directory,
                functools.partial(self._read_candidates, candidate_probability * _INELIGIBLE_KEY),
                groups,
                mean_bytes * eligible_count * candidate_probability,
            ),
        )
        result = TypeAdapter(IndexResult).validate_python(checkpoint.result)
        return ValidationCandidates(result.keys, probability, result.index)

    def find_leaked_keys(self, index: LeakIndex, kept_documents: pa.RecordBatch) -> list[int]:
        """Return the keys of the candidates that share a window with another of `kept_documents`."""
        return index.find_leaked_keys(self._get_published_texts(kept_documents))

    def find_overlapping_rows(self, index: LeakIndex, dropped_documents: pa.RecordBatch) -> np.ndarray:
        """Return the rows whose text or string attributes share a window with a candidate."""
        texts = dropped_documents["text"].to_pylist()
        for row, strings in list_attribute_strings(dropped_documents).items():
            texts[row] = "\n".join([texts[row], *strings])
        masked_texts, _ = mask_pii(pa.array(texts, pa.large_string()), self.mask)

        def search_rows(rows: np.ndarray) -> list[int]:
            """The index reports only its own keys, so the rare matching rows are found by bisection."""
            if not index.find_leaked_keys(KeyedTexts(_INELIGIBLE_KEY + rows, masked_texts.take(rows))):
                return []
            if len(rows) == 1:
                return [int(rows[0])]
            return [row for half in np.array_split(rows, 2) for row in search_rows(half)]

        return np.array(search_rows(np.arange(len(texts))), np.int64)

    def _read_candidates(self, key_limit: float, group: list[Partition]) -> Iterator[KeyedTexts]:
        for partition in group:
            row_arrays = [
                rows[compute_sampling_keys(batch, self.seed) < key_limit]
                for rows, batch in partition.iter_kept_rows(_KEY_COLUMNS)
            ]
            if any(map(len, row_arrays)):
                columns = [*DOCUMENTS.names, "shares_band", "pieces"]
                for _, batch in partition.iter_rows(columns, np.concatenate(row_arrays)):
                    yield self._get_published_texts(batch)

    def _get_published_texts(self, batch: pa.RecordBatch) -> KeyedTexts:
        parent_rows, documents = expand_segments(batch)
        texts, _ = mask_pii(documents["text"], self.mask)
        return KeyedTexts(compute_sampling_keys(batch, self.seed)[parent_rows], texts)


def _count_eligible(seed: int, group: list[Partition], _path_prefix: str) -> int:
    return sum(
        int((compute_sampling_keys(batch, seed) < _INELIGIBLE_KEY).sum())
        for partition in group
        for _, batch in partition.iter_kept_rows(_KEY_COLUMNS)
    )
