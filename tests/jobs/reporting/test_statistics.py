import dataclasses
import itertools
import random
from collections import Counter, defaultdict
from urllib.parse import urlsplit

import orjson
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from filters.settings import MaskSettings
from jobs.reporting import histograms
from jobs.reporting.samples import MAX_EXCERPT_LENGTH
from jobs.reporting.statistics import Distribution, RunStatistics, StatisticsCollector, merge_statistics
from jobs.store.partitions import ROWS

OUTCOMES = [
    (None, None),
    ("extract", "language"),
    ("filter", "quality"),
    ("filter", "where"),
    ("filter", "custom"),
    ("dedup", "copy"),
]
STATISTICS_ADAPTER = TypeAdapter(RunStatistics)


def generate_rows(row_count, host_count=20):
    rng = random.Random(row_count)
    rows = []
    for index in range(row_count):
        stage, reason = rng.choice(OUTCOMES)
        host = f"host{int(host_count * rng.random() ** 3)}.example"
        rows.append(
            {
                "origin": f"file:{index}",
                "source": rng.choice(["crawl", "crawl", "books"]),
                "url": rng.choice(
                    [None, f"https://www.{host}/a/b", f"HTTP://me:secret@{host.upper()}:80?a/b"]
                ),
                "language": rng.choice(["en", "de", None]),
                "quality": rng.choice([None, rng.random()]),
                "text": None if stage == "extract" else "é" * rng.randrange(1, 400),
                "stage": stage,
                "reason": reason,
                "size": rng.randrange(9000),
            }
        )
    return rows


def split_rows(rows, chunk_size):
    """Return chunks of `rows`. No rows give one empty chunk."""
    return list(itertools.batched(rows, chunk_size, strict=False)) or [()]


def collect_statistics(rows, group_size=10**5, batch_size=10**5, seed=0, mask_settings=None):
    """Return the merged statistics, each group's having been serialized to JSON as in a checkpoint."""
    group_statistics = []
    for group in split_rows(rows, group_size):
        collector = StatisticsCollector(seed, mask_settings or MaskSettings())
        for batch_rows in split_rows(group, batch_size):
            collector.add_batch(pa.RecordBatch.from_pylist(list(batch_rows), ROWS))
        group_statistics.append(STATISTICS_ADAPTER.validate_json(orjson.dumps(collector.get_statistics())))
    return merge_statistics(group_statistics)


def get_host(row):
    return urlsplit(row["url"]).hostname.removeprefix("www.") if row["url"] else ""


def count_with_reference_implementation(rows):
    """Return the statistics without samples."""
    counts = defaultdict(Counter)
    before = defaultdict(Counter)
    after = defaultdict(Counter)
    for row in rows:
        text_size = len((row["text"] or "").encode())
        outcome = f"{row['stage']}/{row['reason']}" if row["stage"] else ""
        counts["input_bytes_by_outcome"][outcome] += row["size"]
        counts["text_bytes_by_outcome"][outcome] += text_size
        if (
            row["source"] == "crawl"
            and row["quality"]
            and row["reason"] in (None, "quality", "where", "copy")
        ):
            field = "failed_by_score" if row["stage"] == "filter" else "passed_by_score"
            counts[field][str(int(100 * row["quality"]) / 100)] += 1
        keys = {"hosts": get_host(row), "languages": row["language"] or ""}
        if row["stage"] != "extract":
            keys["lengths"] = str(text_size.bit_length())
        for field, key in keys.items():
            before[field][key] += 1
            after[field][key] += not row["stage"]
    return RunStatistics(  # unary plus removes the counts that are 0
        **{field: dict(+counter) for field, counter in counts.items()},
        **{field: Distribution(dict(before[field]), dict(+after[field])) for field in before},
    )


def test_the_counts_equal_those_of_the_reference_implementation():
    rows = generate_rows(500)
    statistics = collect_statistics(rows, group_size=200, batch_size=70)
    without_samples = dataclasses.replace(statistics, samples_by_outcome={}, samples_by_score={})
    assert without_samples == count_with_reference_implementation(rows)


def test_the_result_is_independent_of_grouping_and_order_and_the_seed_selects_the_samples():
    rows = generate_rows(400)
    expected = collect_statistics(rows)
    assert collect_statistics(rows[::-1], group_size=90, batch_size=13) == expected
    assert list(map(len, expected.samples_by_outcome.values())) == [3] * (len(OUTCOMES) - 1)
    assert collect_statistics(rows, seed=1).samples_by_outcome != expected.samples_by_outcome


def test_no_rows_give_empty_statistics():
    assert collect_statistics([]) == merge_statistics([]) == RunStatistics()


def test_a_cut_document_has_the_length_of_its_segments_afterwards():
    rows = [{"origin": "a", "text": "x" * 1000, "pieces": [0, 10, 990, 1000]}, {"origin": "b", "text": "xx"}]
    assert collect_statistics(rows).lengths == Distribution(before={"10": 1, "2": 1}, after={"5": 1, "2": 1})


def test_the_error_of_host_counts_is_at_most_max_undercount():
    rows = generate_rows(6000, host_count=3000)
    exact_counts = Counter(map(get_host, rows))
    hosts = collect_statistics(rows, group_size=2000).hosts
    undercounts = [count - hosts.before.get(host, 0) for host, count in exact_counts.items()]
    assert min(undercounts) == 0
    assert 0 < max(undercounts) <= hosts.max_undercount


def test_the_size_of_a_result_is_bounded():
    long_text = "x" * 3000
    rows = [
        {
            "origin": f"f:{index}",
            "url": f"http://h{index}.example/{long_text}",
            "text": long_text,
            "stage": "filter",
            "reason": f"reason {index % 500}",
            "language": f"l{index}",
        }
        for index in range(2000)
    ]
    assert len(orjson.dumps(collect_statistics(rows))) < 130_000


@pytest.mark.parametrize("prefix_length", range(MAX_EXCERPT_LENGTH - 24, MAX_EXCERPT_LENGTH, 6))
def test_a_sample_is_masked_before_it_is_truncated(prefix_length):
    text = f"{'.' * prefix_length} ada.lovelace@engine.example.org"
    rows = [
        {"origin": "f:0", "url": "http://a.example/?to=ada@b.org", "text": text, "stage": "a", "reason": "b"}
    ]
    masked = collect_statistics(rows)
    unmasked = collect_statistics(rows, mask_settings=MaskSettings(emails=False))
    assert b"ada" not in orjson.dumps(masked.samples_by_outcome)
    assert b"ada" in orjson.dumps(unmasked.samples_by_outcome)


@given(st.lists(st.floats(0, 1) | st.floats(-50, 5000) | st.integers(0, 5), min_size=1, max_size=8))
def test_scores_on_any_scale_are_counted_in_the_bins_that_contain_them(scores):
    scores = [round(score, 4) for score in scores]
    rows = [{"origin": str(index), "source": "crawl", "quality": score} for index, score in enumerate(scores)]
    chart = histograms.build_score_chart(collect_statistics(rows), None)
    assert len(chart.bins) <= histograms.MAX_SCORE_BINS
    assert chart.y_limit >= max(score_bin.passed for score_bin in chart.bins)
    bin_per_score = [score_bin for score_bin in chart.bins for _ in range(score_bin.passed)]
    for score, score_bin in zip(sorted(scores), bin_per_score, strict=True):
        assert score_bin.low - 1e-9 <= score <= score_bin.high + 1e-9
