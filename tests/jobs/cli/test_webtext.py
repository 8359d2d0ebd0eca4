import json
from compression import zstd

import pytest
import typer
from typer.testing import CliRunner

from corpus.errors import CrawlmillError
from jobs.cli.webtext import webtext_command
from tests.support import runs

START_OF_2018 = 1514764800  # in UTC
DUMP_NAME = "RS_2017-12.zst"


def format_submission(url, score=3, created_utc=START_OF_2018 - 1):
    return json.dumps({"url": url, "score": score, "created_utc": created_utc})


def compress_dump(lines):
    """Return a zstd frame like those of Reddit's dumps: a 2 GiB window, and no content size."""
    compressor = zstd.ZstdCompressor()
    frame = compressor.compress("\n".join(lines).encode() + b"\n") + compressor.flush()
    window_descriptor = bytes([(31 - 10) << 3])
    return frame[:5] + window_descriptor + frame[6:]


@pytest.fixture
def run_command(tmp_path):
    """A function that runs the command on a dump, and returns the links and the counts."""
    app = typer.Typer()
    app.command()(webtext_command)

    def run_on_dump(dump, *options):
        (tmp_path / DUMP_NAME).write_bytes(dump if isinstance(dump, bytes) else compress_dump(dump))
        arguments = ["--input", str(tmp_path / DUMP_NAME), "--out", str(tmp_path / "out"), *options]
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
        counts = json.loads((tmp_path / "out/links.json").read_text())["counts"]
        return (tmp_path / "out/links.txt").read_text().splitlines(), counts

    return run_on_dump


def test_outbound_links_with_enough_karma_are_listed_once_and_the_others_counted(run_command):
    included = [
        format_submission("http://a.example/1"),
        format_submission("http://notimgur.com/?a=1&amp;b=2", "5", str(START_OF_2018 - 1)),
    ]
    excluded_by_reason = {
        "low_karma": [format_submission("http://a.example/low", 2)],
        "too_late": [format_submission("http://a.example/late", 9, START_OF_2018)],
        "repeated": [format_submission("https://www.a.example/1/#top")],
        "wikipedia": [format_submission("https://en.m.wikipedia.org/wiki/Mill")],
        "reddit": [format_submission(url) for url in ("https://www.reddit.com/r/a/", "/r/a/comments/1")],
        "media": [format_submission(url) for url in ("https://i.imgur.com/a", "http://a.example/b.JPG?w=1")],
        "not_a_web_address": [
            format_submission(url) for url in ("magnet:?xt=1", "http://a.example/a\nb", "")
        ],
        "incomplete": [format_submission(None), format_submission("http://a.example/none", None)],
    }
    dump = included + [line for lines in excluded_by_reason.values() for line in lines]
    links, counts = run_command(dump, "--until", "2017-12-31")
    assert links == ["http://a.example/1", "http://notimgur.com/?a=1&b=2"]
    assert counts == {"links": 2} | {reason: len(lines) for reason, lines in excluded_by_reason.items()}
    assert run_command(dump, "--min-karma", "6")[0] == ["http://a.example/late"]


def test_a_dump_of_comments_is_refused(run_command):
    with pytest.raises(CrawlmillError, match="not its comments"):
        run_command([json.dumps({"body": "Hello", "score": 5})] * 2)


def test_a_corrupt_dump_is_an_error_without_skip_damaged(run_command, tmp_path):
    lines = [format_submission(f"http://a.example/{index}") for index in range(300)]
    dump_with_invalid_line = compress_dump([lines[0], "{broken", *lines[1:]])
    truncated_dump = compress_dump(lines) + compress_dump(lines)[:-5]
    for dump in (dump_with_invalid_line, truncated_dump):
        with pytest.raises(CrawlmillError, match="--skip-damaged"):
            run_command(dump)
        assert not list(tmp_path.glob("out/*"))
        assert len(run_command(dump, "--skip-damaged")[0]) == 300
        for path in tmp_path.glob("out/*"):
            path.unlink()


@pytest.mark.parametrize("file_name", ["links.txt", "links.json"])
def test_a_file_that_the_user_modified_is_not_overwritten(run_command, tmp_path, file_name):
    run_command([format_submission("http://a.example/")])
    (tmp_path / "out" / file_name).write_text("mine")
    with pytest.raises(CrawlmillError, match="modified outside crawlmill"):
        run_command([format_submission("http://b.example/")])
    assert (tmp_path / "out" / file_name).read_text() == "mine"


def test_linked_pages_in_warc_input_become_documents(run_command, tmp_path):
    output_directory = tmp_path / "out"
    texts = [runs.generate_prose(seed) for seed in range(3)]
    archive = runs.write_warc(tmp_path / "a.warc.gz", texts)
    dump = [
        format_submission("http://www.example.org/a.warc.gz/1"),
        format_submission("https://example.org/a.warc.gz/2", 2),
    ]
    run_command(dump)
    process = runs.run_cli(
        "webtext", "--input", tmp_path / DUMP_NAME, "--input", archive, "--out", output_directory
    )
    assert process.returncode == 0, process.stderr
    assert [row["text"] for row in runs.read_rows(output_directory, "documents/*")] == [texts[1]]
    assert [row["reason"] for row in runs.read_rows(output_directory, "dropped/*")] == ["not_linked"] * 2
    with pytest.raises(CrawlmillError, match="would not match"):
        run_command(dump)
