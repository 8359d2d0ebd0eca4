"""Cuts benchmark text and a margin around it from documents, and splits them into the remaining segments."""

import bisect
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from contamination.ngrams.hash_table import ROLE_REMOVAL
from contamination.ngrams.index import NgramIndex
from contamination.ngrams.match_counts import merge_match_counts
from contamination.ngrams.records import (
    build_records,
    iter_embedded_records,
    iter_metadata_records,
    iter_row_records,
)
from contamination.ngrams.scan import count_matches
from contamination.ngrams.variants import (
    DocumentTexts,
    TextMasker,
    concatenate_texts,
    find_notation_variants,
    find_text_variants,
    join_other_columns,
    move_attributes_to_metadata,
)
from contamination.removal.attribution import AttributedMatch, find_copied_examples, find_removable_matches
from contamination.settings import DecontaminationSettings
from corpus import schema
from corpus.structured_records import is_structured

# Drop reasons.
TOO_MANY_PIECES = "too_many_pieces"
NOTHING_LEFT = "nothing_left"
MATCH_IN_TEXT = "match_in_text"
MATCH_IN_COLUMN = "match_in_column"

# `start` and `end` are in bytes of the text before cutting.
SEGMENTS_SCHEMA = pa.schema(
    [("row", pa.int32()), ("segment", pa.int32()), ("start", pa.int64()), ("end", pa.int64())]
)

CUTS_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("origin", pa.string()),
        ("reason", pa.string()),  # "match", or "short_piece" for a segment below `min_piece`
        ("start", pa.int64()),  # in characters of the text before cutting, margins included
        ("end", pa.int64()),
        ("match_start", pa.int64()),
        ("match_end", pa.int64()),
        ("benchmark", pa.string()),
        ("example", pa.int64()),  # `index` in the benchmark's examples.parquet
        ("document_dropped", pa.bool_()),
    ]
)

_FIXED_MARGIN_ROUNDS = 3


@dataclass(frozen=True)
class RemovalResult:
    """The changes to a batch. A row that has no drop reason and no segment is unchanged."""

    drop_reasons: pa.Array  # by row; null unless the entire document is dropped
    segments: pa.RecordBatch  # SEGMENTS_SCHEMA: what is kept of the documents that were cut
    cuts: pa.RecordBatch  # CUTS_SCHEMA
    match_counts: pa.RecordBatch  # of the remaining text: the unchanged rows and the segments


class _Span(NamedTuple):
    start: int  # in characters
    end: int


class _Cut(NamedTuple):
    span: _Span  # the match with its margins
    match: AttributedMatch


class _CutRecord(NamedTuple):
    """A row of CUTS_SCHEMA, with `row` instead of id and origin."""

    row: int
    start: int
    end: int
    reason: str
    document_dropped: bool
    match_start: int | None = None
    match_end: int | None = None
    benchmark: str | None = None
    example: int | None = None


@dataclass
class _CutDocument:
    """The state of a document in which a match was found."""

    text: str
    cuts: list[_Cut] = field(default_factory=list)
    kept_segments: list[_Span] = field(default_factory=list)
    short_segments: list[_Span] = field(default_factory=list)
    drop_reason: str | None = None
    uncut_example: int | None = None  # found in another column, a variant of the text or a record

    def get_text(self, span: _Span) -> str:
        return self.text[span.start : span.end]

    def add_cuts(self, matches: list[AttributedMatch], segment: _Span, margin: int) -> None:
        """Cut `matches`, whose offsets are relative to `segment`, merging adjoining cuts of one example."""
        cuts: list[_Cut] = []
        for match in sorted(matches, key=lambda match: (match.example, match.start)):
            start = segment.start + match.start
            end = segment.start + match.end
            if cuts and cuts[-1].match.example == match.example and start - margin <= cuts[-1].span.end:
                previous_match = cuts.pop().match
                start = previous_match.start
                end = max(previous_match.end, end)
            span = _Span(max(segment.start, start - margin), min(segment.end, end + margin))
            cuts.append(_Cut(span, AttributedMatch(start, end, match.example)))
        self.cuts += cuts

    def drop_for_match(self, drop_reason: str, example: int) -> None:
        """Drop the document for a match of `example` that has no offsets in its text."""
        self.drop_reason = drop_reason
        self.uncut_example = example
        self.kept_segments = []
        self.short_segments = []

    def update_segments(self, settings: DecontaminationSettings) -> None:
        """Recompute the segments between the cuts, and the drop reason."""
        segments = []
        offset = 0
        end_sentinel = _Span(len(self.text), len(self.text))
        for span in [*sorted(cut.span for cut in self.cuts), end_sentinel]:
            if span.start > offset:
                segments.append(_Span(offset, span.start))
            offset = max(offset, span.end)
        self.kept_segments = [span for span in segments if span.end - span.start >= settings.min_piece]
        self.short_segments = [span for span in segments if span.end - span.start < settings.min_piece]
        segment_count = len(segments if settings.count_short_pieces else self.kept_segments)
        if segment_count > settings.max_pieces:
            self.kept_segments = []
            self.short_segments = []
            self.drop_reason = TOO_MANY_PIECES
        elif not self.kept_segments:
            self.drop_reason = NOTHING_LEFT


def find_frequent_ngrams(
    index: NgramIndex, match_counts: pa.RecordBatch, settings: DecontaminationSettings
) -> np.ndarray:
    """Return the sorted IDs of the removal n-grams in more than `common_above` documents of the corpus."""
    is_frequent = match_counts["document_count"].to_numpy() > settings.common_above
    ngram_ids = match_counts["ngram_id"].to_numpy()[is_frequent]
    ngram_ids = ngram_ids[ngram_ids < index.ngram_count]
    return np.sort(ngram_ids[index.table.roles[ngram_ids] & ROLE_REMOVAL > 0])


def remove_matches(
    index: NgramIndex,
    frequent_ngrams: np.ndarray,
    documents: pa.RecordBatch,
    settings: DecontaminationSettings,
    mask_texts: TextMasker,
) -> RemovalResult:
    """Return the changes that remove the non-exempt matches from a batch with SCANNED_COLUMNS."""
    documents = move_attributes_to_metadata(documents, mask_texts)
    must_drop = is_structured(documents["metadata"]) | (settings.action == "drop")
    cut_documents = _cut_documents(index, frequent_ngrams, documents["text"], must_drop, settings)
    _drop_uncuttable_documents(index, frequent_ngrams, documents, settings, mask_texts, cut_documents)
    cut_documents = dict(sorted(cut_documents.items()))
    drop_reasons: list[str | None] = [None] * len(documents)
    is_unchanged = np.ones(len(documents), bool)
    for row, document in cut_documents.items():
        drop_reasons[row] = document.drop_reason
        is_unchanged[row] = False
    segments, segment_texts = _build_segments(cut_documents)
    remaining = [documents.filter(is_unchanged), _build_segment_documents(documents, segments, segment_texts)]
    return RemovalResult(
        drop_reasons=pa.array(drop_reasons, pa.string()),
        segments=segments,
        cuts=_build_cuts(index, documents, cut_documents),
        match_counts=merge_match_counts(
            count_matches(index, batch, mask_texts).match_counts for batch in remaining if len(batch)
        ),
    )


def _cut_documents(
    index: NgramIndex,
    frequent_ngrams: np.ndarray,
    texts: pa.Array,
    must_drop: np.ndarray,
    settings: DecontaminationSettings,
) -> dict[int, _CutDocument]:
    """Return the documents that have a removable match, by ascending row, after cutting.

    `must_drop` marks the rows that a match drops whole.

    A margin can end inside a word, and the truncated word can complete another match. The kept segments are
    therefore searched again until none has a match.
    """
    matches_by_row = find_removable_matches(index, frequent_ngrams, texts, settings)
    documents = {row: _CutDocument(texts[row].as_py()) for row in matches_by_row}
    pending = [(row, _Span(0, len(documents[row].text)), matches) for row, matches in matches_by_row.items()]
    for row, span, matches in pending:
        if must_drop[row]:
            documents[row].add_cuts(matches, span, settings.margin)
            documents[row].drop_reason = MATCH_IN_TEXT
    pending = [(row, span, matches) for row, span, matches in pending if not must_drop[row]]
    round_count = 0
    margin = settings.margin
    while pending:
        for row, segment, matches in pending:
            documents[row].add_cuts(matches, segment, margin)
        changed_rows = sorted({row for row, _, _ in pending})
        for row in changed_rows:
            documents[row].update_segments(settings)

        segments = [(row, segment) for row in changed_rows for segment in documents[row].kept_segments]
        segment_texts = pa.array([documents[row].get_text(span) for row, span in segments], pa.large_string())
        matches_by_segment = find_removable_matches(index, frequent_ngrams, segment_texts, settings)
        pending = [(*segments[number], matches) for number, matches in matches_by_segment.items()]

        # Only adversarial text needs many rounds. Doubling the margin makes their number logarithmic.
        round_count += 1
        if round_count >= _FIXED_MARGIN_ROUNDS:
            margin = 2 * margin + 1
    return documents


def _drop_uncuttable_documents(
    index: NgramIndex,
    frequent_ngrams: np.ndarray,
    documents: pa.RecordBatch,
    settings: DecontaminationSettings,
    mask_texts: TextMasker,
    cut_documents: dict[int, _CutDocument],
) -> None:
    """Drop, in `cut_documents`, the documents that match in another column, a variant or a record."""
    segments, segment_texts = _build_segments(cut_documents)
    unchanged_rows = np.setdiff1d(np.arange(len(documents)), list(cut_documents))
    remaining_rows = np.append(unchanged_rows, segments["row"].to_numpy())
    remaining = pa.concat_batches(
        [documents.take(unchanged_rows), _build_segment_documents(documents, segments, segment_texts)]
    )
    remaining_numbers = np.arange(len(remaining))

    def drop_row(row: int, drop_reason: str, example: int) -> None:
        document = cut_documents.setdefault(row, _CutDocument(documents["text"][row].as_py() or ""))
        if document.drop_reason is None:
            document.drop_for_match(drop_reason, example)

    columns = DocumentTexts(join_other_columns(documents), np.arange(len(documents)))
    variants = find_text_variants(remaining["text"], remaining_numbers, mask_texts)
    for drop_reason, strings in [
        (MATCH_IN_COLUMN, concatenate_texts([columns, find_notation_variants(columns.texts)])),
        (MATCH_IN_TEXT, variants._replace(rows=remaining_rows[variants.rows])),
    ]:
        matches_by_string = find_removable_matches(index, frequent_ngrams, strings.texts, settings)
        for number, matches in matches_by_string.items():
            drop_row(int(strings.rows[number]), drop_reason, min(matches).example)

    column_records = itertools.chain(
        iter_row_records(remaining, remaining_numbers), iter_metadata_records(remaining["metadata"])
    )
    for drop_reason, records in [
        (MATCH_IN_COLUMN, column_records),
        (MATCH_IN_TEXT, iter_embedded_records(remaining["text"])),
    ]:
        for number, example in find_copied_examples(index, build_records(records)).items():
            drop_row(int(remaining_rows[number]), drop_reason, example)


def _build_segments(cut_documents: dict[int, _CutDocument]) -> tuple[pa.RecordBatch, list[str]]:
    """Return the kept segments as a batch of SEGMENTS_SCHEMA, and their texts."""
    records = []
    texts = []
    for row, document in cut_documents.items():
        previous_end = 0
        byte_end = 0
        for number, segment in enumerate(document.kept_segments):
            text = document.get_text(segment)
            byte_start = byte_end + len(document.text[previous_end : segment.start].encode())
            byte_end = byte_start + len(text.encode())
            previous_end = segment.end
            records.append({"row": row, "segment": number, "start": byte_start, "end": byte_end})
            texts.append(text)
    return pa.RecordBatch.from_pylist(records, SEGMENTS_SCHEMA), texts


def _build_segment_documents(
    documents: pa.RecordBatch, segments: pa.RecordBatch, texts: list[str]
) -> pa.RecordBatch:
    """Return the segments as documents, with the IDs under which they are published."""
    parents = documents.drop_columns(["text"]).take(segments["row"])
    segment_ids = [
        f"{parent_id}#{number}"
        for parent_id, number in zip(parents["id"].to_pylist(), segments["segment"].to_pylist(), strict=True)
    ]
    columns = dict(zip(parents.schema.names, parents.columns, strict=True))
    return schema.build_batch(documents.schema, len(texts), **columns | {"id": segment_ids, "text": texts})


def _add_example(index: NgramIndex, record: _CutRecord, example: int) -> _CutRecord:
    """Return `record` with the benchmark and index of `example`, which is numbered across all benchmarks."""
    benchmark_number = bisect.bisect(index.benchmark_bounds, example) - 1
    return record._replace(
        benchmark=index.benchmark_names[benchmark_number],
        example=example - int(index.benchmark_bounds[benchmark_number]),
    )


def _build_cuts(
    index: NgramIndex, documents: pa.RecordBatch, cut_documents: dict[int, _CutDocument]
) -> pa.RecordBatch:
    """Return a batch of CUTS_SCHEMA, sorted by row and offset."""
    records = []
    for row, document in cut_documents.items():
        is_dropped = document.drop_reason is not None
        for span in document.short_segments:
            records.append(_CutRecord(row, span.start, span.end, "short_piece", is_dropped))
        for span, match in document.cuts:
            record = _CutRecord(row, span.start, span.end, "match", is_dropped, match.start, match.end)
            records.append(_add_example(index, record, match.example))
        if document.uncut_example is not None:
            record = _CutRecord(row, 0, len(document.text), "match", is_dropped)
            records.append(_add_example(index, record, document.uncut_example))
    if not records:
        return schema.build_batch(CUTS_SCHEMA, 0)
    records.sort(key=lambda record: (record.row, record.start, record.end))
    columns = dict(zip(_CutRecord._fields, zip(*records, strict=True), strict=True))
    parents = documents.select(["id", "origin"]).take(list(columns.pop("row")))
    return schema.build_batch(
        CUTS_SCHEMA, len(records), id=parents["id"], origin=parents["origin"], **columns
    )
