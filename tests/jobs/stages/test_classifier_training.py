import pytest

from jobs import api
from tests.support.synthetic_text import generate_texts, write_jsonl
from tests.support.warc_files import build_response


@pytest.mark.parametrize(("opt_outs", "expected_count"), [(True, 60), (False, 70)])
def test_references_follow_the_opt_out_setting_of_the_run(spark, tmp_path, opt_outs, expected_count):
    pages = [f"<article><p>{text}</p></article>".encode() for text in generate_texts(70, 0.1)]
    records = [build_response(page) for page in pages[:60]]
    records += [
        build_response(page, ("Content-Type: text/html", "X-Robots-Tag: noai")) for page in pages[60:]
    ]
    references = tmp_path / "references.warc"
    references.write_bytes(b"".join(records))
    crawl = write_jsonl(tmp_path / "crawl.jsonl", generate_texts(100, 0.9))
    settings = {"quality.references": [str(references)], "extract.opt_outs": opt_outs}
    manifest = api.run(tmp_path / "out", crawl, command="filter", settings=settings, spark=spark)
    assert manifest["classifier"]["references"]["read"] == expected_count
