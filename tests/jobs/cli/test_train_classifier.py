import json

import pyarrow as pa
import pytest
import typer
from typer.testing import CliRunner

from corpus.errors import CrawlmillError
from filters.quality import classifier, training
from jobs.cli.train_classifier import train_classifier
from tests.support.synthetic_text import generate_texts, write_jsonl
from tests.support.warc_files import build_response

POSITIVES = generate_texts(600, 0.35)
NEGATIVES = generate_texts(600, 0.65)


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "my.model"


@pytest.fixture
def run_command(tmp_path, model_path):
    app = typer.Typer()
    app.command()(train_classifier)
    arguments = [
        *("--positive", write_jsonl(tmp_path / "good.jsonl", POSITIVES)),
        *("--negative", write_jsonl(tmp_path / "crawl.jsonl", NEGATIVES)),
        *("--out", str(model_path)),
    ]
    return lambda *options: CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False).stdout


def test_the_command_prints_its_metrics_and_replaces_an_earlier_model(run_command, model_path):
    assert "keeps 80.0% of references" in run_command()
    expected, _ = training.train_model([pa.array(POSITIVES)], [pa.array(NEGATIVES)], 0, 1000, True)
    assert model_path.read_bytes() == expected.to_bytes()

    metrics = json.loads(run_command("--json", "--keep", "0.5", "--documents", "100"))
    assert metrics["references_kept"] == 0.5
    assert metrics["references"]["read"] == 100
    assert classifier.load_model(model_path.read_bytes(), "my.model").to_bytes() != expected.to_bytes()


def test_the_command_does_not_read_opted_out_pages(run_command, tmp_path):
    allowed_html, opted_out_html = (f"<p>{text}</p>".encode() for text in generate_texts(2, 0.65, seed=1))
    opted_out_page = build_response(opted_out_html, ("Content-Type: text/html", "X-Robots-Tag: noai"))
    (tmp_path / "a.warc").write_bytes(build_response(allowed_html) + opted_out_page)
    metrics = json.loads(run_command("--json", "--negative", str(tmp_path / "a.warc")))
    assert metrics["crawl"]["read"] == len(NEGATIVES) + 1


def test_the_remedy_for_a_corrupt_file_is_an_option_of_the_command(run_command, tmp_path):
    path = write_jsonl(tmp_path / "corrupt.jsonl", NEGATIVES)
    with open(path, "a") as file:
        file.write("{broken\n")
    with pytest.raises(CrawlmillError, match="with --on-damaged skip"):
        run_command("--negative", path)
    assert "Held-out AUC" in run_command("--negative", path, "--on-damaged", "skip")


def test_the_command_does_not_overwrite_another_file(run_command, model_path):
    model_path.write_text("notes")
    with pytest.raises(CrawlmillError, match="is not a crawlmill model"):
        run_command()
    assert model_path.read_text() == "notes"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--text-column", "body"], r"fields are: 'text'\.\n.* with --text-column NAME"),
        (["--out", "{}"], "Cannot write"),
        (["--out", "{}/good.jsonl/model"], "Cannot write"),
        (["--negative", "{}/missing"], "missing does not exist"),
        (["--keep", "80"], "--keep is 80"),
        (["--documents", "3"], "20 or more"),
    ],
)
def test_an_invalid_option_raises_an_error_and_creates_no_file(run_command, tmp_path, options, message):
    with pytest.raises(CrawlmillError, match=message):
        run_command(*(option.format(tmp_path) for option in options))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["crawl.jsonl", "good.jsonl"]
