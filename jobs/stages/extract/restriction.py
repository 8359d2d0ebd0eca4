"""Derives a read's rows from those of an earlier read with more languages or a shorter block list.

The result is what reading the input again would give, because pages.py applies the same checks.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.schema import to_bool_array
from filters.blocklist import LIST_REASONS
from jobs.stages.extract.blocking import DocumentBlocker, erase_rows
from jobs.store.partition_files import iter_partition_file

# With these columns, a page can be checked against other settings without its markup.
PAGE_EVIDENCE = pa.schema(
    [
        ("is_page", pa.bool_()),
        ("crawl_languages", pa.list_(pa.string())),  # null if the page was dropped before any language check
        ("compatible_languages", pa.list_(pa.string())),  # see `PageText`
        ("extractor", pa.string()),
    ]
)

_EXCERPT_LENGTH = 1000  # characters kept of a page in another language, for the report
_LIST_REASONS = pa.array(LIST_REASONS)


def has_unblocked_rows(urls: Iterable[str], blocker: DocumentBlocker | None) -> bool:
    """Return whether the partitions at `urls` lack the text of a row that `blocker` keeps."""
    for url in urls:
        for _, batch in iter_partition_file(url, ["source", "url", "reason", "is_page"]):
            blocked = batch.filter(pc.is_in(batch["reason"], _LIST_REASONS))
            if len(blocked) and (blocker is None or blocker.get_drop_reasons(blocked).null_count):
                return True
    return False


def restrict_batch(
    batch: pa.RecordBatch, languages: tuple[str, ...], blocker: DocumentBlocker | None
) -> pa.RecordBatch:
    """Return stored rows as they would be read with `languages` (empty allows all) and `blocker`."""
    if languages:
        batch = _skip_extraction(batch, _find_other_languages(batch, languages))
        batch = drop_other_languages(batch, languages)
    if blocker is None:
        return batch
    # A record that holds no page keeps its reason.
    is_unusable = to_bool_array(batch["is_page"]) & to_bool_array(batch["crawl_languages"].is_null())
    is_unusable &= ~to_bool_array(pc.is_in(batch["reason"], _LIST_REASONS))
    reasons = pc.if_else(is_unusable, None, blocker.get_drop_reasons(batch))
    return _skip_extraction(batch, reasons)


def drop_other_languages(batch: pa.RecordBatch, languages: tuple[str, ...]) -> pa.RecordBatch:
    """Return `batch` in which the extracted pages in none of `languages` are dropped, with an excerpt."""
    texts = batch["text"]
    is_extracted_page = pc.and_(texts.is_valid(), batch["is_page"].fill_null(False))
    is_other_language = pc.and_not(is_extracted_page, pc.is_in(batch["language"], pa.array(languages)))
    if not is_other_language.true_count:
        return batch
    return schema.replace_columns(
        batch,
        reason=pc.if_else(is_other_language, "language", batch["reason"]),
        text=pc.if_else(is_other_language, pc.utf8_slice_codeunits(texts, 0, _EXCERPT_LENGTH), texts),
    )


def _find_other_languages(batch: pa.RecordBatch, languages: tuple[str, ...]) -> pa.Array:
    """Return the reason `language` for each page that would be dropped before extraction."""
    from filters.pages import is_excluded_by_crawl_metadata, is_excluded_by_visible_text

    evidence = zip(
        batch["crawl_languages"].to_pylist(), batch["compatible_languages"].to_pylist(), strict=True
    )
    is_excluded = [
        crawl_languages is not None
        and (
            is_excluded_by_crawl_metadata(crawl_languages, languages)
            or is_excluded_by_visible_text(crawl_languages, compatible_languages, languages)
        )
        for crawl_languages, compatible_languages in evidence
    ]
    return pc.if_else(np.array(is_excluded, bool), "language", pa.scalar(None, pa.string()))


def _skip_extraction(batch: pa.RecordBatch, reasons: pa.Array) -> pa.RecordBatch:
    """Return `batch` in which the rows with one of `reasons` have nothing that extraction produced."""
    is_reset = pc.and_(reasons.is_valid(), batch["crawl_languages"].is_valid())
    crawl_languages = batch["crawl_languages"].to_pylist()
    first_languages = pa.array([codes[0] if codes else None for codes in crawl_languages], pa.string())
    return schema.replace_columns(
        erase_rows(batch, reasons),
        language=pc.if_else(is_reset, first_languages, batch["language"]),
        language_score=pc.if_else(is_reset, None, batch["language_score"]),
        extractor=pc.if_else(is_reset, None, batch["extractor"]),
    )
