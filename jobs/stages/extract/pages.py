"""Converts crawled pages to rows: metadata checks, then extraction, then language detection."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.batching import group_by_size
from corpus.warc.pages import Page
from filters.language import detect_languages_with_scores
from filters.pages import (
    PageFilterConfig,
    PageText,
    extract_page_texts,
    is_excluded_by_crawl_metadata,
    list_crawl_languages,
    start_isolated_extractor,
)
from jobs.stages.extract.restriction import PAGE_EVIDENCE, drop_other_languages
from jobs.store.partitions import ROWS

_MAX_BATCH_PAGES = 4096
_PAGE_ROWS = pa.schema([*ROWS, *PAGE_EVIDENCE])
# The pages of one call to the extractor, whose payloads and features are in memory together.
_MAX_GROUP_PAGES = 64
_MAX_GROUP_BYTES = 8 << 20

type _GroupExtractor = Callable[[list[Page]], Iterable[PageText]]


class _PageRow(NamedTuple):
    """The columns of _PAGE_ROWS that a page provides. It omits the payload, so that a batch is small."""

    id: str
    origin: str
    snapshot: str | None
    url: str | None
    date: str | None
    language: str | None
    text: str | None
    reason: str | None
    size: int
    extractor: str | None
    crawl_languages: list[str | None] | None
    compatible_languages: list[str] | None


def iter_page_batches(
    pages: Iterable[Page],
    source: str,
    config: PageFilterConfig,
    isolate_parser: bool,
    extractor_counts: Counter[str],
) -> Iterator[pa.RecordBatch]:
    """Yield batches of ROWS and PAGE_EVIDENCE with one row per page, including dropped pages.

    With `isolate_parser`, a subprocess parses the pages, and a page that crashes it is dropped as "crashed".
    Each page whose text was extracted is added to `extractor_counts`.
    """
    with contextlib.ExitStack() as stack:
        extract_pages: _GroupExtractor = functools.partial(extract_page_texts, config=config)
        if isolate_parser:
            extract_pages = functools.partial(map, stack.enter_context(start_isolated_extractor(config)))
        rows = _iter_rows((_screen_page(page, config) for page in pages), extract_pages)
        for group in group_by_size(rows, _get_text_length, schema.BATCH_BYTES, _MAX_BATCH_PAGES):
            extractor_counts.update(row.extractor for row in group if row.extractor)
            yield _build_batch(group, source, config.languages)


def _screen_page(page: Page, config: PageFilterConfig) -> Page:
    """Give `page` the drop reason that the crawl's language record implies, if any, and return it."""
    if not page.reason and is_excluded_by_crawl_metadata(list_crawl_languages(page), config.languages):
        page.reason = "language"
    return page


def _iter_rows(pages: Iterable[Page], extract_pages: _GroupExtractor) -> Iterator[_PageRow]:
    for group in group_by_size(pages, lambda page: len(page.payload), _MAX_GROUP_BYTES, _MAX_GROUP_PAGES):
        page_texts = iter(extract_pages([page for page in group if not page.reason]))
        for page in group:
            yield _build_row(page, PageText(reason=page.reason) if page.reason else next(page_texts))


def _build_row(page: Page, page_text: PageText) -> _PageRow:
    crawl_languages = list_crawl_languages(page)
    return _PageRow(
        id=page.id,
        origin=page.origin,
        snapshot=page.snapshot,
        url=page.url,
        date=page.date,
        language=crawl_languages[0] if crawl_languages else None,
        text=page_text.text,
        reason=page_text.reason,
        size=len(page.payload),
        extractor=page_text.extractor,
        crawl_languages=crawl_languages if page.reason in (None, "language") else None,
        compatible_languages=page_text.compatible_languages,
    )


def _get_text_length(row: _PageRow) -> int:
    return len(row.text or "")


def _build_batch(rows: list[_PageRow], source: str, allowed_languages: tuple[str, ...]) -> pa.RecordBatch:
    """Return `rows` as a batch, with the language of each extracted text detected and checked."""
    columns = dict(zip(_PageRow._fields, zip(*rows, strict=True), strict=True))
    batch = schema.build_batch(_PAGE_ROWS, len(rows), source=source, is_page=True, **columns)
    texts = batch["text"]
    has_text = texts.is_valid()
    detected = detect_languages_with_scores(texts.drop_null())
    languages = pc.replace_with_mask(batch["language"], has_text, detected.codes)
    scores = pc.replace_with_mask(batch["language_score"], has_text, detected.scores)
    batch = schema.replace_columns(batch, language=languages, language_score=scores)
    return drop_other_languages(batch, allowed_languages) if allowed_languages else batch
