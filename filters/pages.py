"""The conversion of a crawled page to text, for pipeline runs and for classifier training."""

import contextlib
import dataclasses
import functools
import multiprocessing
import os
import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import NamedTuple

import turbohtml

from corpus.extraction import html_parser
from corpus.extraction.text import (
    Extraction,
    PreparedPage,
    extract_prepared_pages,
    prepare_page,
    run_extractor,
)
from corpus.mojibake import repair_mojibake
from corpus.warc.pages import Page
from filters.language import find_compatible_languages, is_certainly_other_language
from filters.language_codes import are_known_to_cld2, normalize_language_code
from filters.opt_out import get_opt_out_reason

_MAX_PARSER_ATTEMPTS = 2  # the first crash may have a cause other than the page
# XHTML closes these elements with "/>", but an HTML parser takes the rest of the page for their content.
_EMPTY_RAW_TEXT_TAG = re.compile(rb"<(script|style|title|textarea|iframe|noscript)(\s[^<>]*)?/>")
# Among billions of pages, some trigger extractor bugs.
_EXTRACTOR_ERRORS = (RecursionError, ValueError, LookupError, AttributeError, TypeError)


@dataclasses.dataclass(frozen=True)
class PageFilterConfig:
    """Every setting that determines a page's text or drop reason."""

    extractor: str
    languages: tuple[str, ...] = ()  # empty keeps every language
    opt_outs: bool = True
    records_language_evidence: bool = False  # so that `languages` can be narrowed without the markup


class PageText(NamedTuple):
    """A page's text or its drop reason. Exactly one of the two is set."""

    text: str | None = None
    reason: str | None = None
    extractor: str | None = None  # the one that produced `text`; None for a plain-text record
    # With `records_language_evidence`, the languages that the visible text may be in; None for any.
    compatible_languages: list[str] | None = None


class _ParsedPage(NamedTuple):
    document: turbohtml.Document | PageText  # the tree, or the final result if it needs no extraction
    compatible_languages: list[str] | None = None


type PageExtractor = Callable[[Page], PageText]


def extract_page_text(page: Page, config: PageFilterConfig) -> PageText:
    """Return the main text of `page`, or the reason to drop it."""
    document, compatible_languages = _parse_page(page, config)
    if isinstance(document, PageText):
        return document
    try:
        return _convert_extraction(run_extractor(document, config.extractor), compatible_languages)
    except _EXTRACTOR_ERRORS:
        return PageText(reason="extraction_failed", compatible_languages=compatible_languages)


def extract_page_texts(pages: Sequence[Page], config: PageFilterConfig) -> list[PageText]:
    """Return `extract_page_text` of each of `pages`. A batch is faster than separate calls."""
    results: list[PageText | PreparedPage] = []
    evidence = []  # of each PreparedPage
    try:
        for page in pages:
            document, compatible_languages = _parse_page(page, config)
            if isinstance(document, PageText):
                results.append(document)
            else:
                results.append(prepare_page(document, config.extractor))
                evidence.append(compatible_languages)
        extractions = extract_prepared_pages([page for page in results if isinstance(page, PreparedPage)])
    except _EXTRACTOR_ERRORS:
        return [extract_page_text(page, config) for page in pages]  # only the failing page is dropped
    page_texts = map(_convert_extraction, extractions, evidence, strict=True)
    return [result if isinstance(result, PageText) else next(page_texts) for result in results]


def _parse_page(page: Page, config: PageFilterConfig) -> _ParsedPage:
    if page.reason:
        return _ParsedPage(PageText(reason=page.reason))
    if page.is_text:
        text = repair_mojibake(page.payload.decode(errors="replace")).strip()
        return _ParsedPage(PageText(text) if text else PageText(reason="no_text"))
    payload = page.payload
    if "xhtml" in page.headers.get("content-type", "").lower():
        payload = _EMPTY_RAW_TEXT_TAG.sub(rb"<\1\2></\1>", payload)
    try:
        document = html_parser.parse_html(payload, page.charset)
    except html_parser.HtmlLimitError as error:
        return _ParsedPage(PageText(reason=error.reason))
    if config.opt_outs and (reason := get_opt_out_reason(page.headers, document)):
        return _ParsedPage(PageText(reason=reason))
    crawl_languages = list_crawl_languages(page)
    compatible_languages = None
    if config.records_language_evidence:
        compatible_languages = find_compatible_languages(html_parser.get_visible_text(document))
        is_other_language = is_excluded_by_visible_text(
            crawl_languages, compatible_languages, config.languages
        )
    else:
        is_other_language = _needs_visible_text_check(crawl_languages, config.languages) and (
            is_certainly_other_language(html_parser.get_visible_text(document), config.languages)
        )
    return _ParsedPage(PageText(reason="language") if is_other_language else document, compatible_languages)


def _convert_extraction(extraction: Extraction, compatible_languages: list[str] | None) -> PageText:
    if not extraction.text or extraction.text.isspace():
        return PageText(reason="no_text", compatible_languages=compatible_languages)
    return PageText(extraction.text, None, extraction.extractor, compatible_languages)


def list_crawl_languages(page: Page) -> list[str | None]:
    return [normalize_language_code(code) for code in page.languages or ()]


def is_excluded_by_crawl_metadata(crawl_languages: Sequence[str | None], languages: Collection[str]) -> bool:
    """Return whether Common Crawl found none of `languages` (empty allows all) in a page."""
    if not (languages and crawl_languages and are_known_to_cld2(tuple(languages))):
        return False
    return set(crawl_languages).isdisjoint(languages)


def is_excluded_by_visible_text(
    crawl_languages: Sequence[str | None], compatible_languages: list[str] | None, languages: Collection[str]
) -> bool:
    """Return whether the visible text is certainly in none of `languages`, so extraction can be skipped."""
    if compatible_languages is None or not _needs_visible_text_check(crawl_languages, languages):
        return False
    return set(compatible_languages).isdisjoint(languages)


def _needs_visible_text_check(crawl_languages: Sequence[str | None], languages: Collection[str]) -> bool:
    return bool(languages) and not (crawl_languages and crawl_languages[0] in languages)


@contextlib.contextmanager
def start_isolated_extractor(config: PageFilterConfig) -> Iterator[PageExtractor]:
    """Yield a function that runs `extract_page_text` in a subprocess, and drops pages that crash it.

    Python cannot catch a crash in a native library, and the same page would crash every task attempt.
    """
    create_pool = functools.partial(
        ProcessPoolExecutor,
        max_workers=1,
        mp_context=multiprocessing.get_context("fork"),
        initializer=_start_parent_monitor,
    )
    pool = create_pool()

    def submit_page(page: Page) -> PageText:
        nonlocal pool
        for _ in range(_MAX_PARSER_ATTEMPTS):
            try:
                return pool.submit(extract_page_text, page, config).result()
            except BrokenProcessPool:
                pool.shutdown()
                pool = create_pool()
        return PageText(reason="crashed")

    try:
        yield submit_page
    finally:
        pool.shutdown(cancel_futures=True)


def _start_parent_monitor() -> None:
    """Exit when the parent does. The fork holds the worker's socket open, so Spark would not notice."""

    def exit_after_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_after_parent, daemon=True).start()
