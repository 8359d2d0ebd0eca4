import pytest

from corpus.warc.pages import Page
from filters.pages import PageFilterConfig, PageText, extract_page_text, extract_page_texts

ENGLISH = "They said that the bridge would be closed because of the flood, but it was open all day."
RUSSIAN = "Мост был закрыт из-за наводнения, но мы всё равно приехали вовремя и остались довольны. " * 20
CONFIG = PageFilterConfig("fast", languages=("en",))


def build_page(content, **fields):
    return Page("id", "origin", "http://a.example/", None, None, payload=content.encode(), **fields)


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (build_page(f"<p>{ENGLISH}</p>"), PageText(ENGLISH, extractor="fast")),
        (build_page(f" {ENGLISH}\n", is_text=True), PageText(ENGLISH)),
        (build_page("Itâ€™s open", is_text=True), PageText("It’s open")),
        (build_page(" \n", is_text=True), PageText(reason="no_text")),
        (
            build_page(
                f'<script src="a.js"/><p>{ENGLISH}</p>', headers={"content-type": "application/xhtml+xml"}
            ),
            PageText(ENGLISH, extractor="fast"),
        ),
        (build_page("<p></p>"), PageText(reason="no_text")),
        (build_page("", reason="http_status"), PageText(reason="http_status")),
        (build_page("<div>" * 1000), PageText(reason="too_deep")),
        (build_page(f"<p>{RUSSIAN}</p>", charset="utf-8"), PageText(reason="language")),
        (build_page(f"<p>{ENGLISH}</p>", headers={"x-robots-tag": "noai"}), PageText(reason="noai")),
    ],
)
def test_page_has_either_text_or_a_drop_reason(page, expected):
    assert extract_page_text(page, CONFIG) == expected


def test_opt_outs_can_be_disabled():
    page = build_page(f"<p>{ENGLISH}</p>", headers={"x-robots-tag": "noai"})
    assert extract_page_text(page, PageFilterConfig("fast", opt_outs=False)) == PageText(
        ENGLISH, extractor="fast"
    )


def test_allowed_language_in_the_crawl_metadata_skips_the_visible_text_check():
    page = build_page(f"<p>{RUSSIAN}</p>", charset="utf-8", languages=["eng"])
    assert extract_page_text(page, CONFIG) == PageText(RUSSIAN.strip(), extractor="fast")


def test_a_batch_has_the_results_of_its_separate_pages():
    contents = ["<p></p>", f"<p>{ENGLISH}", "<div>" * 1000, f"<p>{RUSSIAN}", f"<p>Later: {ENGLISH}"]
    pages = [build_page(content) for content in contents]
    assert extract_page_texts(pages, CONFIG) == [extract_page_text(page, CONFIG) for page in pages]


def test_an_extractor_error_drops_only_its_page_from_a_batch(monkeypatch):
    def reject_tables(document):
        if document.select_one("table"):
            raise ValueError("unsupported table")

    monkeypatch.setattr("corpus.extraction.text.normalize_document", reject_tables)
    pages = [build_page("<table>"), build_page(f"<p>{ENGLISH}")]
    expected = [PageText(reason="extraction_failed"), PageText(ENGLISH, extractor="fast")]
    assert extract_page_texts(pages, CONFIG) == expected
