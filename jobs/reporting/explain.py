"""The text of `crawlmill explain`: the outcome of one document in a finished run, and its cause."""

from collections.abc import Callable, Iterator

import numpy as np

from corpus.errors import CrawlmillError
from corpus.manifest import RunManifest
from corpus.schema import CRAWL_SOURCE
from corpus.terminal import escape_control_characters
from filters.quality.selection import compute_keep_probability
from jobs.ablation.published_rows import get_run_manifest
from jobs.reporting.document_lookup import find_documents, load_related_rows
from jobs.reporting.document_trace import CommandRecord, Cut, DocumentRow, DocumentTrace, get_command_record
from jobs.store.run_reader import Run

MAX_DOCUMENTS = 10
MAX_LIST_ITEMS = 5  # of a document's segments, cuts, duplicates or examples
MAX_LINE_LENGTH = 2000  # a URL or an id may have any length
MAX_QUOTE_LENGTH = 200
LABEL_WIDTH = 10


def explain_document(run: Run, query: str, describe_drop_reason: Callable[[str, str], str]) -> str:
    """Return a paragraph for each document whose URL, id or origin is `query`, or raise CrawlmillError.

    `describe_drop_reason` maps a stage name and a drop reason to a sentence.
    """
    manifest = get_run_manifest(run)
    query = query.strip().encode(errors="replace").decode()  # Arrow refuses lone surrogates
    if not query:
        raise CrawlmillError("URL_OR_ID is blank. Pass a document's URL, id or origin.")
    result = find_documents(run, query)
    if not result.documents:
        raise _create_not_found_error(run, manifest, query)
    documents = result.documents[:MAX_DOCUMENTS]
    load_related_rows(run, manifest, documents)
    paragraphs = [_format_document(manifest, document, describe_drop_reason) for document in documents]
    if len(result.documents) > MAX_DOCUMENTS:
        paragraphs.append(
            f"{result.row_count:,} rows match. These are the first {MAX_DOCUMENTS} documents; "
            "pass an origin for any other."
        )
    return "\n\n".join(paragraphs)


def _create_not_found_error(run: Run, manifest: RunManifest, query: str) -> CrawlmillError:
    if manifest.command == "overlap":
        return CrawlmillError(
            f"{query} is not among the documents that {run.directory} dropped or cites as evidence.\n"
            "overlap keeps no list of the other documents that it read."
        )
    return CrawlmillError(
        f"{query} is not the URL, id or origin of any of the {manifest.documents.read:,} documents that "
        f"{run.directory} read.\nCheck it, or pass the earlier run whose output was this run's input."
    )


def _format_document(
    manifest: RunManifest, document: DocumentTrace, describe_drop_reason: Callable[[str, str], str]
) -> str:
    row = document.first_row
    record = get_command_record(manifest, row.history_index)
    single_line_fields = {
        "URL": row.url,
        "Id": document.id,
        "Origin": row.origin,
        "Source": row.source,
        "Outcome": _describe_outcome(document, describe_drop_reason),
        "Command": None
        if record is manifest
        else f"An earlier `{record.command}`, entry {row.history_index} of the history.",
        "Quality": _describe_quality(record, row),
    }
    multiline_fields = {
        "Copy of": _describe_representatives(record, document),
        "Removed": _describe_removed_paragraphs(document),
        "Cut": _truncate_list([_describe_cut(cut, document) for cut in document.cuts]),
        "Overlap": _truncate_list(
            [f"{example.benchmark}, example {example.index}: dirty" for example in document.dirty_examples]
        ),
        "Copies": _describe_duplicates(document),
        "Written": _describe_locations(document),
    }
    fields = {label: [text] for label, text in single_line_fields.items() if text} | multiline_fields
    return "\n".join(line for label, texts in fields.items() for line in _format_field(label, texts))


def _format_field(label: str, texts: list[str]) -> Iterator[str]:
    """Yield a line for each of `texts`, with `label` in front of the first."""
    for index, text in enumerate(texts):
        prefix = label if index == 0 else ""
        yield prefix.ljust(LABEL_WIDTH) + escape_control_characters(text[:MAX_LINE_LENGTH])


def _truncate_list(items: list[str], total_count: int = 0) -> list[str]:
    """Return the first MAX_LIST_ITEMS items, then the count of the rest. `total_count` may exceed `items`."""
    omitted_count = max(total_count, len(items)) - MAX_LIST_ITEMS
    return [*items[:MAX_LIST_ITEMS], f"and {omitted_count:,} more"] if omitted_count > 0 else items


def _identify_row(row: DocumentRow) -> str:
    return f"{row.url} ({row.origin})" if row.url else row.origin


def _describe_outcome(document: DocumentTrace, describe_drop_reason: Callable[[str, str], str]) -> str:
    row = document.first_row
    if row.stage and row.reason:
        return f"Dropped by {row.stage}: {row.reason}. {describe_drop_reason(row.stage, row.reason)}".strip()
    if not row.location:
        return "Checked against the benchmarks, and not modified."
    removed_text = " and ".join(
        name
        for name, spans in [
            ("repeated paragraphs", document.removed_paragraphs),
            ("benchmark text", document.cuts),
        ]
        if spans
    )
    return f"Kept, with {removed_text} cut out." if removed_text else "Kept."


def _describe_quality(record: CommandRecord, row: DocumentRow) -> str | None:
    settings = record.recipe["quality"]
    reached_filter = any(stage.name == "filter" for stage in record.stages) and row.stage != "extract"
    if reached_filter and row.source != CRAWL_SOURCE:
        return "A curated source is not filtered."
    if row.quality is None:
        return None
    is_dropped_by_other_filter = row.stage == "filter" and row.reason != "quality"
    if row.reason == "where" and settings["rule"] != "top":  # the other rules precede the predicate
        is_dropped_by_other_filter = False
    if not reached_filter or settings["rule"] == "off" or is_dropped_by_other_filter:
        return f"Score {row.quality:.4g}. This run applied no quality rule to it."
    if settings["rule"] == "threshold":
        return f"Score {row.quality:.6g}. The threshold is {settings['threshold']:g}."
    if settings["rule"] == "top":
        return f"Score {row.quality:.6g}. The top {100 * settings['fraction']:g}% pass."
    result = "Dropped" if row.reason == "quality" else "Kept"
    probability = compute_keep_probability(np.asarray(row.quality))
    return f"Score {row.quality:.4f}. {result} by Pareto sampling (keep probability {probability:.2%})."


def _describe_representatives(record: CommandRecord, document: DocumentTrace) -> list[str]:
    row = document.first_row
    if row.duplicate_of is None:
        return []
    candidates = []
    for representative in document.representatives:
        kept_row = representative.first_row
        outcome = f"in {kept_row.location}" if kept_row.location else f"later dropped: {kept_row.reason}"
        candidates.append(f"{_identify_row(kept_row)}, {outcome}")
    if len(candidates) > 1:
        candidates.insert(0, "one of these, which share that id:")
    if record.against:
        conjunction = "or " if candidates else ""
        candidates.append(f"{conjunction}in a corpus given as --against: {', '.join(record.against)}")
    return [f"{row.duplicate_of}, similarity {row.similarity:.3f}", *_truncate_list(candidates)]


def _describe_duplicates(document: DocumentTrace) -> list[str]:
    duplicates = [f"{_identify_row(row)}, similarity {row.similarity:.3f}" for row in document.duplicates]
    lines = _truncate_list(duplicates, document.duplicate_count)
    if document.has_ambiguous_id:
        lines.append("Another kept document has the same id, so these may be its copies.")
    return lines


def _describe_locations(document: DocumentTrace) -> list[str]:
    locations = [
        row.location if row.id == document.id else f"{row.id} in {row.location}"
        for row in document.rows
        if row.location
    ]
    return _truncate_list(locations)


def _describe_removed_paragraphs(document: DocumentTrace) -> list[str]:
    lines = [
        f"Characters {paragraph.start:,} to {paragraph.end:,}: a paragraph kept in {paragraph.duplicate_of}"
        for paragraph in document.removed_paragraphs
    ]
    return _truncate_list(lines)


def _describe_cut(cut: Cut, document: DocumentTrace) -> str:
    span = f"Characters {cut.start:,} to {cut.end:,}"
    if cut.id != document.cuts[0].id:  # a later command cut one of the segments
        span += f" of {cut.id}"
    if not cut.is_match:
        return f"{span}: too short to keep as a piece"
    description = f"{span}: {cut.benchmark}, example {cut.example}"
    if not cut.matched_words:
        return description
    quote = " ".join(cut.matched_words.split())[:MAX_QUOTE_LENGTH]
    return f'{description}, which has "{quote}"'
