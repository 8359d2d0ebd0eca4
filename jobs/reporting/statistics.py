"""Collects the report's counts and samples of kept and dropped documents, one group of partitions at a time.

A group's result is JSON-serializable and of bounded size.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import hashing, schema
from corpus.artifacts import Artifact
from filters.blocklist import BLOCKED_REASONS
from filters.settings import MaskSettings
from jobs.reporting.samples import HASH_BITS, MAX_NAME_LENGTH, Sampler, SamplesByCategory, merge_samples
from jobs.store import partitions

KEPT_OUTCOME = ""  # the outcome of a dropped document is "STAGE/REASON"
SAMPLES_PER_OUTCOME = 3
SAMPLES_PER_SCORE_BAND = 1
MAX_NAMES_PER_GROUP = 200  # hosts or languages, among the documents read and again among those kept
MAX_ABSOLUTE_SCORE = 1e9

_BIT_LENGTHS = [str(bit_length) for bit_length in range(64)]
_HOST_PATTERN = r"^(?:[a-z][a-z0-9+.-]*:)?//(?:[^/?#]*@)?(?:www\.)?(?P<host>\[[^]/]*\]|[^/?#:]+)"

type Counts = dict[str, int]  # a key whose count is 0 is omitted


@dataclasses.dataclass
class Distribution:
    """Document counts by some key, before the run and among the documents that it kept."""

    before: Counts = dataclasses.field(default_factory=dict)
    after: Counts = dataclasses.field(default_factory=dict)
    max_undercount: int = 0  # of any key, since each group reports only its most frequent keys


@dataclasses.dataclass
class RunStatistics:
    """The manifest has the document counts by outcome, so they are not repeated here."""

    input_bytes_by_outcome: Counts = dataclasses.field(default_factory=dict)
    text_bytes_by_outcome: Counts = dataclasses.field(default_factory=dict)
    samples_by_outcome: SamplesByCategory = dataclasses.field(default_factory=dict)
    # Crawled documents that reached the quality rule, by floor_scores(score, digits=2).
    passed_by_score: Counts = dataclasses.field(default_factory=dict)
    failed_by_score: Counts = dataclasses.field(default_factory=dict)
    # By "FLOOR/passed" and "FLOOR/failed", where FLOOR is floor_scores(score, digits=1).
    samples_by_score: SamplesByCategory = dataclasses.field(default_factory=dict)
    # By the bit length of the text's size in bytes. `before` counts the extracted documents.
    lengths: Distribution = dataclasses.field(default_factory=Distribution)
    # An unknown host or language has the key "".
    hosts: Distribution = dataclasses.field(default_factory=Distribution)
    languages: Distribution = dataclasses.field(default_factory=Distribution)


@dataclasses.dataclass(frozen=True)
class _Outcomes:
    """A batch's distinct outcomes, and for each row the index of its outcome among them."""

    names: list[str]
    codes: np.ndarray

    def match_exactly(self, outcome: str) -> np.ndarray:
        return np.array([name == outcome for name in self.names])[self.codes]

    def match_stage(self, stage: str) -> np.ndarray:
        return np.array([name.startswith(f"{stage}/") for name in self.names])[self.codes]


class StatisticsCollector:
    """Accumulates the statistics of batches that have the schema partitions.ROWS."""

    def __init__(self, seed: int, mask_settings: MaskSettings, blocklist: Artifact | None = None) -> None:
        self._seed = seed
        self._statistics = RunStatistics()
        self._outcome_sampler = Sampler(SAMPLES_PER_OUTCOME, mask_settings, blocklist)
        self._score_sampler = Sampler(SAMPLES_PER_SCORE_BAND, mask_settings, blocklist)
        self._url_prefix_tables: list[pa.Table] = []
        self._language_tables: list[pa.Table] = []

    def add_batch(self, batch: pa.RecordBatch, is_blocked_copy: np.ndarray | bool = False) -> None:
        if not len(batch):
            return
        is_kept = partitions.is_kept(batch)
        text_sizes = partitions.get_text_sizes(batch)
        hashes = hashing.hash_strings(batch["origin"], self._seed, "report") >> np.uint64(64 - HASH_BITS)
        outcome_column = pc.binary_join_element_wise(batch["stage"], batch["reason"], "/")
        outcomes = _Outcomes(*_encode_values(outcome_column.fill_null(KEPT_OUTCOME)))

        self._add_outcomes(batch, outcomes, text_sizes)
        dropped_rows = np.flatnonzero(~is_kept)
        dropped_codes = outcomes.codes[dropped_rows]
        is_blocked = pc.or_(pc.is_in(batch["reason"], pa.array(BLOCKED_REASONS)), is_blocked_copy)
        redacted_batch = batch
        if is_blocked.true_count:  # `if_else` copies the text
            redacted_batch = schema.replace_columns(batch, text=pc.if_else(is_blocked, None, batch["text"]))
        self._outcome_sampler.add_rows(redacted_batch, hashes, dropped_rows, outcomes.names, dropped_codes)
        self._add_scores(redacted_batch, outcomes, hashes)
        original_sizes = text_sizes + batch["removed_bytes"].fill_null(0).to_numpy()
        _count_bit_lengths(self._statistics.lengths.before, original_sizes[~outcomes.match_stage("extract")])
        _count_bit_lengths(self._statistics.lengths.after, _get_sizes_after_cuts(batch, text_sizes)[is_kept])
        self._url_prefix_tables.append(pa.table({"name": _strip_url_paths(batch["url"]), "kept": is_kept}))
        self._language_tables.append(pa.table({"name": batch["language"], "kept": is_kept}))

    def get_statistics(self) -> RunStatistics:
        return dataclasses.replace(
            self._statistics,
            samples_by_outcome=self._outcome_sampler.samples,
            samples_by_score=self._score_sampler.samples,
            hosts=_count_frequent_names(self._url_prefix_tables, are_urls=True),
            languages=_count_frequent_names(self._language_tables, are_urls=False),
        )

    def _add_outcomes(self, batch: pa.RecordBatch, outcomes: _Outcomes, text_sizes: np.ndarray) -> None:
        input_sizes = batch["size"].fill_null(0).to_numpy()
        _count_codes(self._statistics.input_bytes_by_outcome, outcomes.names, outcomes.codes, input_sizes)
        _count_codes(self._statistics.text_bytes_by_outcome, outcomes.names, outcomes.codes, text_sizes)

    def _add_scores(self, batch: pa.RecordBatch, outcomes: _Outcomes, hashes: np.ndarray) -> None:
        """Count and sample the scored crawled documents that reached the quality rule or `where`."""
        all_scores = batch["quality"].to_numpy(zero_copy_only=False)
        failed_rule = outcomes.match_exactly("filter/quality") | outcomes.match_exactly("filter/where")
        passed_rule = ~(outcomes.match_stage("extract") | outcomes.match_stage("filter"))
        is_crawled = schema.to_bool_array(pc.equal(batch["source"], schema.CRAWL_SOURCE))
        rows = np.flatnonzero((failed_rule | passed_rule) & is_crawled & np.isfinite(all_scores))
        scores = all_scores[rows]
        has_failed = failed_rule[rows]

        bin_floors, bin_codes = _encode_values(floor_scores(scores, digits=2))
        bin_names = list(map(str, bin_floors))
        _count_codes(self._statistics.passed_by_score, bin_names, bin_codes[~has_failed])
        _count_codes(self._statistics.failed_by_score, bin_names, bin_codes[has_failed])

        band_floors, band_codes = _encode_values(floor_scores(scores, digits=1))
        categories = [f"{floor}/{result}" for floor in band_floors for result in ("passed", "failed")]
        self._score_sampler.add_rows(batch, hashes, rows, categories, 2 * band_codes + has_failed)


def merge_statistics(group_statistics: Iterable[RunStatistics]) -> RunStatistics:
    """Return the statistics of a run from those of its groups."""
    groups = list(group_statistics)
    return RunStatistics(
        input_bytes_by_outcome=_sum_counts(group.input_bytes_by_outcome for group in groups),
        text_bytes_by_outcome=_sum_counts(group.text_bytes_by_outcome for group in groups),
        samples_by_outcome=merge_samples((group.samples_by_outcome for group in groups), SAMPLES_PER_OUTCOME),
        passed_by_score=_sum_counts(group.passed_by_score for group in groups),
        failed_by_score=_sum_counts(group.failed_by_score for group in groups),
        samples_by_score=merge_samples((group.samples_by_score for group in groups), SAMPLES_PER_SCORE_BAND),
        lengths=_merge_distributions([group.lengths for group in groups]),
        hosts=_merge_distributions([group.hosts for group in groups]),
        languages=_merge_distributions([group.languages for group in groups]),
    )


def floor_scores(scores: np.ndarray, digits: int) -> np.ndarray:
    """Round scores down: to `digits` decimals between -1 and 1, elsewhere to `digits` significant digits.

    This gives few bins on any scale without a first pass over the scores. A score of 1 joins the bin below.
    """
    scores = np.where(scores == 1, 0.999, scores.clip(-MAX_ABSOLUTE_SCORE, MAX_ABSOLUTE_SCORE))
    magnitudes = np.abs(scores)
    exponents = np.where(magnitudes < 1, -1, np.floor(np.log10(np.maximum(magnitudes, 1))))
    bin_widths = 10.0 ** (exponents + 1 - digits)
    bin_indices = np.floor((scores / bin_widths).round(9))  # rounding absorbs floating-point error
    return np.asarray((bin_indices * bin_widths).round(digits) + 0.0)  # adding 0.0 turns -0.0 into 0.0


def extract_hosts(urls: pa.Array) -> pa.Array:
    """Return each URL's host name in lowercase and without `www.`, or null if it has none."""
    return pc.struct_field(pc.extract_regex(pc.ascii_lower(urls), _HOST_PATTERN), "host")


def _encode_values(values: pa.Array | np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the distinct values, and each element's index among them."""
    encoded = pc.dictionary_encode(values)
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _count_codes(
    counts: Counts, keys: Sequence[str], codes: np.ndarray, weights: np.ndarray | None = None
) -> None:
    """Add each element's weight, by default 1, to `counts[keys[code]]`."""
    totals = np.bincount(codes, weights)
    for code in np.flatnonzero(totals).tolist():
        counts[keys[code]] = counts.get(keys[code], 0) + int(totals[code])


def _count_bit_lengths(counts: Counts, sizes: np.ndarray) -> None:
    _, bit_lengths = np.frexp(sizes)
    _count_codes(counts, _BIT_LENGTHS, bit_lengths)


def _get_sizes_after_cuts(batch: pa.RecordBatch, text_sizes: np.ndarray) -> np.ndarray:
    """Return each document's size in bytes, which for a cut document is the total of its segments."""
    segments = batch["pieces"]
    if segments.null_count == len(batch):
        return text_sizes
    offsets = segments.flatten().to_numpy()  # alternately a start and an end
    segment_counts = segments.value_lengths().fill_null(0).to_numpy() // 2
    segment_rows = np.repeat(np.arange(len(batch)), segment_counts)
    remaining_sizes = np.bincount(segment_rows, offsets[1::2] - offsets[::2], len(batch))
    return np.where(schema.to_bool_array(segments.is_valid()), remaining_sizes, text_sizes)


def _strip_url_paths(urls: pa.Array) -> pa.Array:
    """Return each URL up to its third slash. _HOST_PATTERN is slower, so it runs only on distinct values."""
    if urls.null_count == len(urls):
        return urls
    return pc.binary_join(pc.list_slice(pc.split_pattern(urls, "/", max_splits=3), 0, 3), "/")


def _count_frequent_names(tables: list[pa.Table], are_urls: bool) -> Distribution:
    """Return the counts of the most frequent names in `tables`, which have the columns `name` and `kept`."""
    if not tables:
        return Distribution()
    by_raw_name = pa.concat_tables(tables).group_by("name", use_threads=False)
    raw_counts = by_raw_name.aggregate([([], "count_all"), ("kept", "sum")])
    names = raw_counts["name"]
    if are_urls:
        names = extract_hosts(names)
    names = pc.utf8_slice_codeunits(names.fill_null(""), 0, MAX_NAME_LENGTH + 1)
    normalized = pa.table({"name": names, "read": raw_counts["count_all"], "kept": raw_counts["kept_sum"]})
    counts = normalized.group_by("name", use_threads=False).aggregate([("read", "sum"), ("kept", "sum")])

    is_frequent = np.zeros(len(counts), bool)
    for primary_key, secondary_key in (("read_sum", "kept_sum"), ("kept_sum", "read_sum")):
        sort_keys = [(primary_key, "descending"), (secondary_key, "descending"), ("name", "ascending")]
        is_frequent[pc.select_k_unstable(counts, MAX_NAMES_PER_GROUP, sort_keys).to_numpy()] = True
    frequent_rows = counts.filter(is_frequent).to_pylist()
    return Distribution(
        before={row["name"]: row["read_sum"] for row in frequent_rows},
        after={row["name"]: row["kept_sum"] for row in frequent_rows if row["kept_sum"]},
        max_undercount=int(counts["read_sum"].to_numpy()[~is_frequent].max(initial=0)),
    )


def _sum_counts(group_counts: Iterable[Counts]) -> Counts:
    totals: Counts = {}
    for counts in group_counts:
        for key, count in counts.items():
            totals[key] = totals.get(key, 0) + count
    return totals


def _merge_distributions(groups: Sequence[Distribution]) -> Distribution:
    is_exact = len(groups) == 1  # the keys that a single group reports are counted in full
    return Distribution(
        before=_sum_counts(group.before for group in groups),
        after=_sum_counts(group.after for group in groups),
        max_undercount=0 if is_exact else sum(group.max_undercount for group in groups),
    )
