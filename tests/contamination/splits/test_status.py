import gzip
import json

import pyarrow.compute as pc

from contamination.benchmarks.loading import load_benchmarks
from contamination.benchmarks.settings import BenchmarkSettings
from tests.support.decontamination import (
    make_benchmark,
    make_phrase,
    read_example_statuses,
    run_audit,
    run_decontamination,
)
from tests.support.reference_decontamination import compute_expected_statuses

EXAMPLE = make_phrase("a", 13)


def mask_email_addresses(texts):
    return pc.replace_substring_regex(texts, r"\w+@\w+\.org", "<email>")


def get_masked_evidence(directory, text):
    run_audit(directory, [make_benchmark([EXAMPLE])], [text], mask_texts=mask_email_addresses)
    [evidence] = read_example_statuses(directory)[0]["evidence"]
    return evidence


def test_an_excerpt_contains_no_fragment_of_an_email_address(tmp_path):
    address = "somebody@secret.org"
    for gap in range(1, 110, 3):
        evidence = get_masked_evidence(tmp_path, (" " * gap).join([address, EXAMPLE, address]))
        assert evidence["excerpt"].replace(EXAMPLE, "").strip(" <email>") == ""
        assert evidence["excerpt"][evidence["start"] : evidence["end"]] == EXAMPLE


def test_an_email_address_that_crosses_the_end_of_a_match_is_masked(tmp_path):
    evidence = get_masked_evidence(tmp_path, f"Ask {EXAMPLE}@secret.org today")
    assert evidence["excerpt"] == f"Ask {make_phrase('a', 12)} <email> today"
    assert evidence["excerpt"][evidence["start"] : evidence["end"]] == f"{make_phrase('a', 12)} <email>"


def test_statuses_on_real_data_equal_the_reference_implementation(tmp_path, data):
    """Uses a subset of the data; bench/contamination.py compares all of it."""
    benchmarks = load_benchmarks(
        {name: BenchmarkSettings(path=str(data / "benchmarks" / name)) for name in ("squad", "nq_open")}
    )
    with gzip.open(data / "reference/wikipedia-long.jsonl.gz") as lines:
        articles = [json.loads(line)["text"] for line in lines]
    texts = [text for text in articles if text.startswith(("Apollo program\n", "Ames, Iowa\n", "ABBA\n"))]
    run = run_decontamination(tmp_path, benchmarks, texts)
    run.write_splits(tmp_path)
    expected = compute_expected_statuses(benchmarks, texts, run.kept_texts)
    actual = {name: [row["status"] for row in read_example_statuses(tmp_path, name)] for name in expected}
    assert actual == expected
    assert "removed" in expected["squad"]
    assert "dirty" in expected["nq_open"]
