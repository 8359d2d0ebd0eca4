"""End-to-end runs of the `filter` command."""

import random
import shutil

import pytest

from corpus.errors import CrawlmillError
from jobs import api
from jobs.stages.filter import top_fraction
from tests.support.runs import generate_prose, read_rows, write_jsonl, write_warc

GERMAN = "Der Müller mahlt das Korn, und die Mühle klappert den ganzen Tag am rauschenden Bach. " * 5
INPUT_FILE_COUNT = 3
STEP_TEMPLATE = """
def uppercase(batch):
    texts = batch["text"].to_pylist()
    return {
        "text": [text.upper() for text in texts],
        "reason": ["long" if len(text) > %d else None for text in texts],
    }
"""


@pytest.fixture
def run_filter(spark, tmp_path):
    """Return a function that filters documents, and returns the kept and the dropped rows."""
    input_directory = tmp_path / "in"
    output_directory = tmp_path / "out"

    def write_and_filter(documents, settings, **options):
        for index in range(INPUT_FILE_COUNT):
            write_jsonl(input_directory / f"{index}.jsonl", documents[index::INPUT_FILE_COUNT])
        api.run(
            output_directory, input_directory, command="filter", settings=settings, spark=spark, **options
        )
        return read_rows(output_directory, "documents/*"), read_rows(output_directory, "dropped/*")

    return write_and_filter


@pytest.mark.parametrize("max_collected_keys", [top_fraction.MAX_COLLECTED_KEYS, 60])
def test_top_rule_keeps_an_exact_fraction_of_the_corpus(run_filter, monkeypatch, max_collected_keys):
    monkeypatch.setattr(top_fraction, "MAX_COLLECTED_KEYS", max_collected_keys)
    rng = random.Random(0)
    scores = [rng.choice([-2.5, 0.0, 7.0, rng.uniform(-3, 3)]) for _ in range(200)]
    for index in range(0, len(scores), INPUT_FILE_COUNT):
        scores[index] += 9  # the first file has higher scores, so a per-file fraction would differ
    documents = [
        {"text": generate_prose(index, 40), "language": "en", "meta": {"score": score}}
        for index, score in enumerate(scores)
    ]
    settings = {"quality.column": "meta.score", "quality.rule": "top", "quality.fraction": 0.4}
    kept, dropped = run_filter(documents, settings)
    assert sorted(row["quality"] for row in kept) == sorted(scores)[120:]
    assert {(row["stage"], row["reason"]) for row in dropped} == {("filter", "quality")}


def test_each_filter_reports_its_reason_and_curated_sources_are_exempt(run_filter, tmp_path):
    (tmp_path / "domains.txt").write_text("blocked.example\n")
    books_path = write_jsonl(tmp_path / "books.jsonl", [GERMAN])
    documents = [
        {"id": "kept", "text": generate_prose(0), "score": 3},
        {"id": "language", "text": GERMAN, "score": 3},
        {
            "id": "blocked_domain",
            "text": generate_prose(1),
            "score": 3,
            "url": "https://www.blocked.example/",
        },
        {"id": "quality", "text": generate_prose(2), "score": 2.9},
        {"id": "no_score", "text": generate_prose(3)},
        {"id": "no_text", "text": " "},
    ]
    settings = {
        "quality.column": "score",
        "quality.rule": "threshold",
        "quality.threshold": 3,
        "block.domains": [str(tmp_path / "domains.txt")],
    }
    kept, dropped = run_filter(documents, settings, sources={"books": books_path})
    assert [(row["source"], row["language"], row["quality"]) for row in kept] == [
        ("crawl", "en", 3),
        ("books", "de", None),
    ]
    assert len(dropped) == 5
    assert all(row["id"] == row["reason"] for row in dropped)


def test_score_column_that_no_document_has_is_rejected(run_filter):
    with pytest.raises(CrawlmillError, match="No document has a score in the field 'scroe'"):
        run_filter([{"text": generate_prose(0), "score": 1}], {"quality.column": "scroe"})


@pytest.mark.parametrize("recipe", [None, "fineweb"])
def test_empty_single_word_and_large_documents_get_a_decision(run_filter, recipe):
    texts = ["", "word", "!!!", generate_prose(0, 1000) * 800]
    kept, dropped = run_filter([{"text": text, "language": "en"} for text in texts], {}, recipe=recipe)
    assert len(kept) + len(dropped) == len(texts)


def test_user_step_runs_on_workers_and_editing_it_invalidates_checkpoints(run_filter, tmp_path):
    (tmp_path / "recipe.toml").write_text('steps = ["custom:uppercase"]\n[quality]\nrule = "off"\n')
    documents = [{"text": text, "language": "en"} for text in ("abc", "ABCD", "abcdefgh")]
    for max_length, expected_texts in [(5, ["ABC", "ABCD"]), (3, ["ABC"])]:
        (tmp_path / "custom.py").write_text(STEP_TEMPLATE % max_length)
        kept, dropped = run_filter(documents, {}, recipe=tmp_path / "recipe.toml")
        assert [row["text"] for row in kept] == expected_texts
        assert {row["reason"] for row in dropped} == {"long"}


def test_classifier_never_overwrites_the_scores_of_a_user_step(run_filter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scorer.py").write_text("def score(batch):\n    return {'quality': [1.0] * len(batch)}\n")
    with pytest.raises(CrawlmillError, match=r"quality\.column=quality"):
        run_filter([generate_prose(0)], {"steps": ["scorer:score"]})
    kept, _ = run_filter([generate_prose(0)], {"steps": ["scorer:score"], "quality.column": "quality"})
    assert [row["quality"] for row in kept] == [1]


def test_run_trains_on_its_references_and_keeps_the_model_when_input_is_added(spark, tmp_path):
    reference_topic = "river stone meadow"
    spam_topic = "cheap pills casino"
    output_directory = tmp_path / "out"

    def generate_text(seed, topic):
        return " ".join(f"{generate_prose(f'{seed}-{index}', 12)} {topic}" for index in range(10))

    def filter_and_get_model_entry():
        settings = {"quality.references": [str(references_path)], "extract.extractor": "fast"}
        manifest = api.run(
            output_directory, tmp_path / "in", command="filter", settings=settings, spark=spark
        )
        return manifest["files"]["quality.model"]

    references = [generate_text(seed, reference_topic) for seed in range(60)]
    references_path = write_jsonl(tmp_path / "references.jsonl", references)
    topics = [spam_topic] * 60 + [reference_topic] * 10
    write_warc(
        tmp_path / "in/a.warc.gz", [generate_text(seed, topic) for seed, topic in enumerate(topics, 100)]
    )
    model_entry = filter_and_get_model_entry()
    kept = read_rows(output_directory, "documents/*")
    assert kept
    assert all("meadow" in row["text"] for row in kept)

    for name in ("b", "c"):
        texts = [generate_text(f"{name}{index}", spam_topic) for index in range(30)]
        write_warc(tmp_path / f"in/{name}.warc.gz", texts)
        assert filter_and_get_model_entry() == model_entry
        shutil.rmtree(output_directory / "work")

    settings = {"quality.model": str(output_directory / "quality.model")}
    api.run(output_directory, tmp_path / "references.jsonl", command="filter", settings=settings, spark=spark)
    assert (output_directory / "quality.model").stat().st_size == model_entry["bytes"]
