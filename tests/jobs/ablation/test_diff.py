import json
import random
import shutil
from collections import Counter

import pytest

from corpus.errors import CrawlmillError
from corpus.manifest_reader import parse_manifest
from jobs.ablation.configuration_diff import Difference, compare_configurations
from tests.support.manifests import STORED_MANIFEST, create_manifest_json, write_manifest


def create_row(index, **fields):
    return {"id": f"id{index}", "origin": f"f:{index}", "url": f"https://www.d{index % 3}.example/"} | fields


def generate_outcomes(rng, count):
    """Return by index a drop reason or a list of segments, of which there are several in a cut document."""
    choices = ["quality", "language", ["a b"], ["a b c"], ["a", "b"], ["b", "a"]]
    return {index: rng.choice(choices) for index in range(count) if rng.random() < 0.9}


def create_rows(rng, outcomes):
    rows = []
    for index, outcome in outcomes.items():
        row = create_row(index, source=f"s{index % 2}", id=f"id{index if index % 4 else 'repeated'}")
        if isinstance(outcome, str):
            rows.append(row | {"reason": outcome})
        elif len(outcome) == 1:
            rows.append(row | {"text": outcome[0]})
        else:
            rows += [
                row | {"id": f"{row['id']}#{number}", "text": text} for number, text in enumerate(outcome)
            ]
    return rng.sample(rows, len(rows))


@pytest.mark.parametrize("seed", range(2))
def test_the_counts_equal_those_of_a_direct_comparison(run_command, write_run, tmp_path, seed):
    rng = random.Random(seed)
    a = generate_outcomes(rng, 300)
    b = generate_outcomes(rng, 300)
    run_a = write_run(tmp_path / "a", create_rows(rng, a), file_count=3)
    run_b = write_run(tmp_path / "b", create_rows(rng, b), file_count=2)
    diff = json.loads(run_command("diff", run_a, run_b, "--json"))

    kept_a, kept_b = (
        {index for index, outcome in run.items() if isinstance(outcome, list)} for run in (a, b)
    )
    for change, indices, run, other_run, token_key in [
        ("lost", kept_a - kept_b, a, b, "tokens_a"),
        ("gained", kept_b - kept_a, b, a, "tokens_b"),
    ]:
        reasons = {
            index: f"filter/{other_run[index]}" if index in other_run else "not read" for index in indices
        }
        names_by_table = {
            "by_reason": reasons,
            "by_source": {index: f"s{index % 2}" for index in indices},
            "by_domain": {index: f"d{index % 3}.example" for index in indices},
        }
        for table, names in names_by_table.items():
            expected_tokens = Counter()
            for index, name in names.items():
                expected_tokens[name] += len(" ".join(run[index]).split())
            groups = diff[change][table]
            assert {name: counts["documents"] for name, counts in groups.items()} == Counter(names.values())
            assert {name: counts[token_key] for name, counts in groups.items()} == expected_tokens
        assert len(diff[change]["examples"]) == 2 * len(set(reasons.values()))
        for example in diff[change]["examples"]:
            index = int(example["origin"].removeprefix("f:"))
            assert example["reason"] == reasons[index]
            assert (example["text_a"] or example["text_b"]) == "\n\n".join(run[index])
    changed_count = sum(a[index] != b[index] for index in kept_a & kept_b)
    assert diff["changed"]["total"]["documents"] == changed_count
    assert diff["unchanged"]["total"]["documents"] == len(kept_a & kept_b) - changed_count


def test_a_unique_id_matches_in_a_renamed_file_and_a_run_may_lack_tokens(run_command, write_run, tmp_path):
    shared_text = "word " * 100
    rows_a = [create_row(0, text="same"), create_row(1, text=f"{shared_text}old")]
    rows_b = [create_row(0, text="same", origin="g:5"), create_row(1, text=f"{shared_text}new")]
    runs = [write_run(tmp_path / "a", rows_a), write_run(tmp_path / "b", rows_b, has_tokens=False)]
    diff = json.loads(run_command("diff", *runs, "--json"))
    expected = {"documents": 1, "tokens_a": 1, "tokens_b": None, "text_bytes_a": 4, "text_bytes_b": 4}
    assert diff["unchanged"]["total"] == expected
    [example] = diff["changed"]["examples"]
    assert (example["offset"], example["text_a"][60:], example["text_b"][60:]) == (440, "old", "new")
    assert "Tokens in B" not in run_command("diff", *runs)


def test_crawled_text_cannot_control_the_terminal(run_command, write_run, tmp_path):
    payload = "\x1b[2J\x9b\x7f\u202e"
    row = create_row(0, text=payload, url=f"https://{payload}/", origin=payload, source=payload)
    runs = [write_run(tmp_path / "a", [row]), write_run(tmp_path / "b", [])]
    for options in ((), ("--json",)):
        output = run_command("diff", *runs, *options)
        assert "[2J" in output
        assert output.replace("\n", "").isprintable()


def test_a_stored_run_equals_its_copy(run_command, tmp_path):
    copy = shutil.copytree(STORED_MANIFEST.parent, tmp_path / "copy")
    output = run_command("diff", STORED_MANIFEST.parent, copy)
    assert "are the same" in output
    assert "A kept 9 documents, and B kept 9." in output
    assert "==" not in output


def test_a_run_without_documents_is_refused(run_command, tmp_path):
    write_manifest(tmp_path, command="overlap", files={})
    with pytest.raises(CrawlmillError, match="overlap, which publishes no documents"):
        run_command("diff", STORED_MANIFEST.parent, tmp_path)


def test_settings_inputs_benchmarks_and_models_are_compared():
    content = create_manifest_json()
    content["recipe"]["dedup"] |= {
        "threshold": 0.9,
        "paragraphs": False,
    }  # the stored run predates the second
    content["recipe"]["spark"]["master"] = "local[1]"
    content["inputs"][0]["bytes"] += 1
    content["inputs"][1]["url"] = "/moved/sample-00001.warc.gz"
    content["benchmarks"]["sample"]["sha256"] = "other"
    content["tokenizer"]["sha256"] = "other"
    differences = compare_configurations(parse_manifest(create_manifest_json()), parse_manifest(content))
    assert differences.pop("settings") == [Difference("dedup.threshold", 0.8, 0.9)]
    assert {section: [item.key for item in items] for section, items in differences.items()} == {
        "inputs": ["crawl: sample-00000.warc.gz"],
        "benchmarks": ["sample"],
        "models": ["tokenize.tokenizer"],
        "versions": [],
    }
