import collections
import io
import os
import random
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus.errors import CorruptFileError, CrawlmillError
from corpus.readers.settings import InputSettings
from filters import pages
from filters.pages import PageFilterConfig
from filters.quality import sampling, training_data
from tests.support import mock_hub
from tests.support.synthetic_text import generate_texts, write_jsonl
from tests.support.warc_files import build_record, build_response

PAGE_CONFIG = PageFilterConfig("trafilatura")
PAGE_TEXTS = generate_texts(4, 0)


def read_texts(paths, limit, seed=0, page_config=PAGE_CONFIG, **settings):
    paths = list(map(str, paths))
    batches = training_data.read_texts(paths, InputSettings(**settings), page_config, seed, limit)
    return [text for batch in batches for text in batch.to_pylist()]


def encode_parquet(texts, row_group_size):
    file = io.BytesIO()
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), file, row_group_size=row_group_size)
    return file.getvalue()


def build_page(text, head="", headers=()):
    html = f"<html><head>{head}</head><body><script>x()</script><article><p>{text}</p></article>"
    return build_response(html.encode(), ("Content-Type: text/html", *headers))


def test_each_path_gets_an_equal_quota_and_a_book_counts_as_its_sections(tmp_path):
    paths = [
        write_jsonl(tmp_path / "pages.jsonl", [f"page {index}" for index in range(1000)]),
        write_jsonl(tmp_path / "books.jsonl", ["book " * 2 * sampling.SECTION_BYTES] * 20),
        write_jsonl(tmp_path / "notes.jsonl", ["note"] * 7),
    ]
    counts = collections.Counter(text[:4] for text in read_texts(paths, 150))
    assert counts == {"page": 50, "book": 5, "note": 7}


def test_the_seed_selects_files_and_row_groups(tmp_path):
    for file_index in range(20):
        content = encode_parquet([f"{file_index} {row // 10}" for row in range(100)], 10)
        (tmp_path / f"{file_index}.parquet").write_bytes(content)
    texts = read_texts([tmp_path], 320)
    file_indices, row_group_indices = zip(*map(str.split, texts), strict=True)
    assert len(texts) == 320
    assert len(set(file_indices)) == training_data.FILE_GROUP_SIZE
    assert len(set(row_group_indices)) > 7
    assert texts == read_texts([tmp_path], 320) != read_texts([tmp_path], 320, seed=1)
    assert len(read_texts([tmp_path], 10**6)) == 2000


def test_large_files_compensate_for_small_ones(tmp_path):
    for file_index in range(40):
        write_jsonl(tmp_path / f"{file_index}.jsonl", ["text"] * (2 if file_index else 500))
    assert len(read_texts([tmp_path], 300)) == 300


def test_an_uncompressed_jsonl_file_is_read_from_several_offsets(tmp_path, monkeypatch):
    monkeypatch.setattr(training_data, "SPLIT_BYTES", 500)
    path = write_jsonl(tmp_path / "sorted.jsonl", map(str, range(2000)))
    assert {int(text) // 1000 for text in read_texts([path], 300)} == {0, 1}
    assert sorted(map(int, read_texts([path], 5000))) == list(range(2000))
    with open(path, "a") as file:
        file.write("{broken\n")
    with pytest.raises(CorruptFileError, match="line 2,001"):
        read_texts([path], 5000)
    assert len(read_texts([path], 5000, on_damaged="skip")) == 2000


def test_little_more_than_the_sample_is_downloaded_from_the_hub(tmp_path):
    content = encode_parquet([random.Random(row).randbytes(500).hex() for row in range(4000)], 100)
    with mock_hub.serve_hub(tmp_path) as server:
        for file_index in range(3):
            server.add_file("owner/web", f"plain_text/train-{file_index}.parquet", content)
        texts = read_texts(["hf://datasets/owner/web/plain_text/train-*.parquet"], 250)
    assert len(texts) == 250
    assert 0 < server.sent_bytes < 3 * len(content) / 8


def test_pages_are_extracted_and_a_truncated_file_is_reported_or_skipped(tmp_path):
    records = [
        build_page(PAGE_TEXTS[0]),
        build_response(b"<div>" * 300),
        build_response(status="404 Not Found"),
        build_record("conversion", b"Plain text", media="text/plain"),
        build_page(PAGE_TEXTS[0])[:-50],
    ]
    (tmp_path / "a.warc").write_bytes(b"".join(records))
    with pytest.raises(CorruptFileError, match=r"(?s)a\.warc is truncated.*on_damaged=skip"):
        read_texts([tmp_path], 10)
    assert read_texts([tmp_path], 10, on_damaged="skip") == [PAGE_TEXTS[0], "Plain text"]


def test_opted_out_pages_are_skipped_unless_opt_outs_are_disabled(tmp_path):
    records = [
        build_page(PAGE_TEXTS[0]),
        build_page(PAGE_TEXTS[1], head='<meta name="robots" content="noai">'),
        build_page(PAGE_TEXTS[2], headers=["X-Robots-Tag: noai"]),
        build_page(PAGE_TEXTS[3], headers=["TDM-Reservation: 1"]),
    ]
    (tmp_path / "a.warc").write_bytes(b"".join(records))
    assert read_texts([tmp_path], 10) == PAGE_TEXTS[:1]
    assert (
        read_texts([tmp_path], 10, page_config=PageFilterConfig("trafilatura", opt_outs=False)) == PAGE_TEXTS
    )


def raise_recursion_error():
    raise RecursionError


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("fail", [raise_recursion_error, kill_process])
def test_a_page_on_which_the_extractor_fails_is_skipped(tmp_path, monkeypatch, fail):
    original_run_extractor = pages.run_extractor
    test_process_id = os.getpid()

    def extract_or_fail(document, extractor):
        assert os.getpid() != test_process_id
        extraction = original_run_extractor(document, extractor)
        return fail() if extraction.text == PAGE_TEXTS[1] else extraction

    monkeypatch.setattr(pages, "run_extractor", extract_or_fail)
    (tmp_path / "a.warc").write_bytes(b"".join(map(build_page, PAGE_TEXTS)))
    assert read_texts([tmp_path], 10) == [PAGE_TEXTS[0], *PAGE_TEXTS[2:]]


def test_references_are_read_whatever_the_languages_of_the_run(tmp_path):
    (tmp_path / "a.warc").write_bytes(b"".join(map(build_page, PAGE_TEXTS)))
    assert read_texts([tmp_path], 10, page_config=PageFilterConfig("trafilatura", ("ja",))) == PAGE_TEXTS


def test_a_path_without_text_is_refused(tmp_path):
    with pytest.raises(CrawlmillError, match=r"blank\.jsonl contains no text"):
        read_texts([write_jsonl(tmp_path / "blank.jsonl", ["", " "])], 10)
