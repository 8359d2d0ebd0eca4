import json

import datasets
import pytest
from huggingface_hub import DatasetCard

from corpus import schema
from corpus.io import parquet
from corpus.manifest_reader import parse_manifest
from jobs.reporting.dataset_card import render_dataset_card
from jobs.reporting.html_report import render_report
from jobs.reporting.statistics import RunStatistics
from jobs.stages.registry import describe_drop_reason
from jobs.store.run_reader import open_run
from tests.support.manifests import STORED_MANIFEST
from tests.support.runs import read_rows


@pytest.fixture
def load_splits(tmp_path, monkeypatch):
    """Loads an output directory with `datasets`, and returns the rows by split."""
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)  # otherwise each load is reported to the Hub

    def load_rows(directory, **options):
        splits = datasets.load_dataset(str(directory), cache_dir=str(tmp_path / "cache"), **options)
        return {name: list(split) for name, split in splits.items()}

    return load_rows


def render_modified_card(run_directory, **overrides):
    return render_dataset_card(parse_manifest(open_run(run_directory).manifest | overrides))


def test_datasets_opens_the_shards_with_their_splits(load_splits, sample_run):
    expected = {split: read_rows(sample_run, f"shards/{split}-*") for split in ("train", "validation")}
    assert all(expected.values())
    assert load_splits(sample_run) == expected


def test_a_run_without_validation_has_one_split(load_splits, injection_run):
    assert load_splits(injection_run) == {"train": read_rows(injection_run, "shards/*")}


def test_the_output_of_overlap_opens_as_example_statuses(load_splits, overlap_run):
    assert [row["status"] for row in load_splits(overlap_run)["train"]] == ["clean", "dirty"]


def test_an_output_without_rows_opens_as_its_card_describes(load_splits, empty_run):
    assert "streaming=True" in (empty_run / "README.md").read_text()
    assert load_splits(empty_run, streaming=True) == {"train": []}


@pytest.mark.parametrize(
    ("row_counts", "expected"),
    [
        ({"documents/part-00000": 0, "documents/part-00001": 2, "documents/part-100000": 1}, {"train": 3}),
        ({"shards/train-00000": 0, "shards/validation-00000": 2}, {"validation": 2}),
    ],
)
def test_empty_and_unlisted_files_are_ignored(load_splits, empty_run, tmp_path, row_counts, expected):
    def write_documents(name, row_count):
        batch = schema.build_batch(schema.DOCUMENTS, row_count, text="words")
        return parquet.write_batches(
            f"{tmp_path}/out/{name}.parquet", schema.DOCUMENTS, [batch], published=True
        )

    files = {f"{name}.parquet": write_documents(name, row_count) for name, row_count in row_counts.items()}
    write_documents("documents/part-unlisted", 7)
    (tmp_path / "out/README.md").write_bytes(render_modified_card(empty_run, files=files))
    assert {name: len(rows) for name, rows in load_splits(tmp_path / "out").items()} == expected


def test_the_card_has_the_numbers_of_the_manifest_and_no_local_path(injection_run):
    manifest = open_run(injection_run).manifest
    card = DatasetCard.load(injection_run / "README.md")
    assert card.data.language == ["en"]
    assert f"| train | {manifest['documents']['rows']} |" in card.text
    assert f"{manifest['tokens']:,} |" in card.text
    assert "| `quiz` | 2 | 1 | 0 | 0 | 2 |" in card.text
    assert str(injection_run.parent) not in card.content


def test_a_source_name_is_escaped(empty_run):
    sources = {"<img src=x>|[a](b)\n# c": {"read": 1, "kept": 0, "dropped": {"extract": 1}}}
    text = render_modified_card(empty_run, sources=sources).decode()
    assert not any(markup in text for markup in ("<img", "[a]", "\n# c"))


@pytest.mark.parametrize(("clean_count", "has_exception"), [(4, False), (7, True)])
def test_a_clean_split_with_unchecked_examples_is_named(clean_count, has_exception):
    """`update` renders the documentation of a 0.1 run, whose clean split has the `too_short` examples."""
    content = json.loads(STORED_MANIFEST.read_text())
    content["benchmarks"]["sample"] |= {"total": 8, "dirty": 1, "too_short": 3, "clean": clean_count}
    manifest = parse_manifest(content)
    card = render_dataset_card(manifest)
    statistics = RunStatistics()
    statistics.languages.before["en"] = manifest.documents.read
    report = render_report(manifest, statistics, [], str(STORED_MANIFEST.parent), describe_drop_reason)

    assert (b"crawlmill 0.1 wrote for sample." in card) == has_exception
    assert (b"crawlmill 0.1 kept the short ones of sample." in report) == has_exception
