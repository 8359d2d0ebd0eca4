"""The data of the report's charts: scores, lengths, hosts, languages and cluster sizes."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from filters.quality.selection import compute_keep_probability
from filters.quality.settings import QualitySettings
from jobs.reporting.samples import Sample, SamplesByCategory
from jobs.reporting.statistics import Distribution, RunStatistics

MAX_SCORE_BINS = 25
MAX_SCORE_TICKS = 6
MAX_SCORE_BANDS = 10
MAX_NAME_ROWS = 12
MIN_BIT_LENGTH = 7  # the row "under 128 B"
MAX_BIT_LENGTH = 19  # the row "from 256 KiB"
CHART_SIZE = 100  # the width and height of the score chart's SVG viewBox


@dataclasses.dataclass
class ScoreBin:
    low: float
    high: float
    passed: int = 0
    failed: int = 0


@dataclasses.dataclass(frozen=True)
class Tick:
    position: float  # from 0 to CHART_SIZE
    label: str


@dataclasses.dataclass(frozen=True)
class ScoreBand:
    """A sample from each side of the quality rule, for one range of scores."""

    passed: Sample | None = None
    failed: Sample | None = None


@dataclasses.dataclass(frozen=True)
class ScoreChart:
    bins: list[ScoreBin]
    y_limit: int
    x_ticks: list[Tick]
    curve_points: str  # the pass probability, as the points of an SVG polyline
    bands: list[ScoreBand]  # highest scores first


@dataclasses.dataclass(frozen=True)
class ComparisonRow:
    """A label's document count before the run and among the kept documents."""

    label: str
    before: int
    after: int


@dataclasses.dataclass(frozen=True)
class ClusterSizeRow:
    label: str
    cluster_count: int
    removed_count: int


@dataclasses.dataclass(frozen=True)
class _ScoreAxis:
    start: float
    bin_width: float
    bin_count: int

    def get_edge(self, index: int) -> float:
        return self.start + index * self.bin_width

    def get_bin_index(self, score: float) -> int:
        return _floor_divide(score - self.start, self.bin_width)


def build_score_chart(statistics: RunStatistics, quality: QualitySettings | None) -> ScoreChart | None:
    """Return the chart, or None if there are no scores. `quality` is None if the run did not filter."""
    floors = list(map(float, statistics.passed_by_score | statistics.failed_by_score))
    if not floors:
        return None
    axis = _choose_score_axis(min(floors), max(floors))
    bins = [ScoreBin(axis.get_edge(index), axis.get_edge(index + 1)) for index in range(axis.bin_count)]
    for floor, count in statistics.passed_by_score.items():
        bins[axis.get_bin_index(float(floor))].passed += count
    for floor, count in statistics.failed_by_score.items():
        bins[axis.get_bin_index(float(floor))].failed += count
    tick_indices = range(0, axis.bin_count + 1, 1 + axis.bin_count // MAX_SCORE_TICKS)
    x_ticks = [
        Tick(CHART_SIZE * index / axis.bin_count, f"{axis.get_edge(index):g}") for index in tick_indices
    ]
    return ScoreChart(
        bins=bins,
        y_limit=_choose_y_limit(max(score_bin.passed + score_bin.failed for score_bin in bins)),
        x_ticks=x_ticks,
        curve_points=" ".join(f"{x:.1f},{CHART_SIZE - y:.1f}" for x, y in _compute_pass_curve(quality, axis)),
        bands=_select_score_bands(statistics.samples_by_score),
    )


def _floor_divide(dividend: float, divisor: float) -> int:
    return math.floor(round(dividend / divisor, 9))  # rounding absorbs floating-point error


def _choose_score_axis(min_score: float, max_score: float) -> _ScoreAxis:
    """Return an axis with a round bin width that splits no bin of statistics.floor_scores.

    matplotlib's MaxNLocator takes no minimum width: it would choose bins finer than the counts.
    """
    if min_score >= 0 and max_score < 1:
        return _ScoreAxis(start=0, bin_width=0.05, bin_count=20)
    magnitude = max(abs(min_score), abs(max_score), 1)
    min_width = 10.0 ** (math.floor(math.log10(magnitude)) - 1)
    for bin_width in (min_width * 10**power * digit for power in itertools.count() for digit in (1, 2, 5)):
        first_index = _floor_divide(min_score, bin_width)
        bin_count = _floor_divide(max_score, bin_width) - first_index + 1
        if bin_count <= MAX_SCORE_BINS:
            break
    return _ScoreAxis(first_index * bin_width, bin_width, bin_count)


def _choose_y_limit(max_count: int) -> int:
    """Return a limit of at least `max_count` whose half, the middle tick, is a round number."""
    step = max(1, 10 ** len(str(max_count)) // 20)
    return 2 * math.ceil(max_count / 2 / step) * step


def _compute_pass_curve(quality: QualitySettings | None, axis: _ScoreAxis) -> list[tuple[float, float]]:
    """Return the points (score, pass probability), with both coordinates scaled to CHART_SIZE."""
    if quality and quality.rule == "pareto":
        probabilities = compute_keep_probability(np.linspace(0, 1, CHART_SIZE + 1))
        return list(enumerate((CHART_SIZE * probabilities).tolist()))
    if quality and quality.rule == "threshold" and quality.threshold is not None:
        position = CHART_SIZE * (quality.threshold - axis.start) / (axis.bin_width * axis.bin_count)
        position = min(max(position, 0), CHART_SIZE)
        return [(0, 0), (position, 0), (position, CHART_SIZE), (CHART_SIZE, CHART_SIZE)]
    return []


def _select_score_bands(samples_by_score: SamplesByCategory) -> list[ScoreBand]:
    """Return at most MAX_SCORE_BANDS evenly spaced bands, highest scores first."""
    samples_by_floor: dict[float, dict[str, Sample]] = {}
    for category, [sample] in samples_by_score.items():
        floor, _, result = category.partition("/")
        samples_by_floor.setdefault(float(floor), {})[result] = sample
    bands = [ScoreBand(**samples_by_floor[floor]) for floor in sorted(samples_by_floor, reverse=True)]
    indices = np.linspace(0, len(bands) - 1, min(MAX_SCORE_BANDS, len(bands)), dtype=int)
    return [bands[index] for index in indices]


def build_length_rows(lengths: Distribution) -> list[ComparisonRow]:
    """Return a row for each power-of-two range of sizes, from the smallest occupied range to the largest."""
    before = _clamp_bit_lengths(lengths.before)
    after = _clamp_bit_lengths(lengths.after)
    occupied = before.keys() | after.keys()
    if not occupied:
        return []
    return [
        ComparisonRow(_format_length_range(bit_length), before[bit_length], after[bit_length])
        for bit_length in range(min(occupied), max(occupied) + 1)
    ]


def _clamp_bit_lengths(counts: Mapping[str, int]) -> Counter[int]:
    clamped = Counter[int]()
    for bit_length, count in counts.items():
        clamped[min(max(int(bit_length), MIN_BIT_LENGTH), MAX_BIT_LENGTH)] += count
    return clamped


def _format_length_range(bit_length: int) -> str:
    lower_bound = _format_binary_size(2 ** (bit_length - 1))
    upper_bound = _format_binary_size(2**bit_length)
    if bit_length == MIN_BIT_LENGTH:
        return f"under {upper_bound}"
    if bit_length == MAX_BIT_LENGTH:
        return f"from {lower_bound}"
    return f"{lower_bound} to {upper_bound}"


def _format_binary_size(byte_count: int) -> str:
    return f"{byte_count} B" if byte_count < 1024 else f"{byte_count // 1024} KiB"


def build_name_rows(names: Distribution, rank_by_kept: bool = False) -> list[ComparisonRow]:
    """Return the most frequent hosts or languages among the documents read, or among those kept."""
    rows = [ComparisonRow(name, count, names.after.get(name, 0)) for name, count in names.before.items()]
    if rank_by_kept:
        rows = [row for row in rows if row.after]
        rows.sort(key=lambda row: (-row.after, -row.before, row.label))
    else:
        rows.sort(key=lambda row: (-row.before, -row.after, row.label))
    return rows[:MAX_NAME_ROWS]


def build_cluster_size_rows(cluster_counts_by_size: Mapping[str, int]) -> list[ClusterSizeRow]:
    """Return a row for each occupied range of cluster sizes: 2, 3 to 4, 5 to 8, and so on."""
    cluster_counts = Counter[int]()
    removed_counts = Counter[int]()
    for size, cluster_count in cluster_counts_by_size.items():
        duplicate_count = int(size) - 1
        upper_bound = 2 ** duplicate_count.bit_length()
        cluster_counts[upper_bound] += cluster_count
        removed_counts[upper_bound] += cluster_count * duplicate_count
    return [
        ClusterSizeRow(
            label=f"{upper_bound // 2 + 1:,} to {upper_bound:,}" if upper_bound > 2 else "2",
            cluster_count=cluster_counts[upper_bound],
            removed_count=removed_counts[upper_bound],
        )
        for upper_bound in sorted(cluster_counts)
    ]
