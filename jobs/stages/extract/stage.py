"""The `extract` stage, with which every command starts."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar, Self

from corpus.attributes import AttributeTypes
from corpus.io.filesystem import redact_url
from corpus.manifest import CrawlSummary, InputSummary
from filters.blocklist import LIST_REASONS
from filters.language_codes import check_languages_detectable
from filters.registry import get_drop_reason_description
from jobs.planning.context import PlanningContext
from jobs.stages.base import PublishResult, RunContext, Stage, StageOutput, StageResult
from jobs.stages.extract.blocking import DocumentBlocker
from jobs.stages.extract.purge import invalidate_marker, purge_checkpoints
from jobs.stages.extract.reader import InputReader, ReadSummary
from jobs.store.partitions import Partition, get_corpus_attribute_types


@dataclasses.dataclass(frozen=True)
class ExtractStage(Stage):
    drop_reasons: ClassVar = {
        "http_status": "The server returned an error or a redirect.",
        "not_http": "The record is not an HTTP response.",
        "media_type": "It is not HTML.",
        "segmented": "The response is split over several WARC records.",
        "empty": "It is empty.",
        "too_large": "It exceeds the size limit.",
        "bad_encoding": "Its body could not be decompressed.",
        "binary": "It is binary data that was served as HTML.",
        "too_deep": "Its markup is nested too deeply.",
        "too_many_elements": "Its markup has too many elements.",
        "noai": "The site opts out of AI training with a noai directive.",
        "tdm_reservation": "The site reserves its text and data mining rights.",
        "content_signal": "The site opts out of AI training with Content-Signal: ai-train=no.",
        "content_usage": "The site opts out of AI training with Content-Usage: train-ai=n.",
        "extraction_failed": "The extractor raised an error on it.",
        "crashed": "It crashed the parser twice.",
        "no_text": "No text was found in it.",
        "malformed": "The record could not be parsed.",
    }

    reader: InputReader
    max_pages: int | None
    crawls: list[CrawlSummary]
    origin_files: list[str]
    attribute_types: AttributeTypes  # of the earlier outputs among the inputs

    @classmethod
    def from_context(cls, context: PlanningContext) -> Self:
        if context.filters_pages:
            check_languages_detectable(context.recipe.languages)
        inputs = context.inputs
        crawls = [
            CrawlSummary(id=crawl.id, files=len(crawl.files), total_files=crawl.total_files)
            for crawl in inputs.crawls.values()
        ]
        reader = InputReader.from_context(context, inputs.files)
        reader = dataclasses.replace(reader, blocker=DocumentBlocker.from_context(context))
        return cls(
            reader,
            context.options.max_pages,
            crawls,
            inputs.origin_files,
            context.attribute_types,
        )

    def process_partitions(self, context: RunContext, partitions: Sequence[Partition]) -> StageResult:
        blocklist = self.reader.blocker.blocklist if self.reader.blocker else None
        invalidate_marker(context.checkpoints, blocklist)
        summary = self.reader.read_files(context.checkpoints, self.max_pages)
        partitions = [partition.add_attribute_types(self.attribute_types) for partition in summary.partitions]
        if blocklist:
            input_urls = [source_file.file.url for source_file in self.reader.files]
            purge_checkpoints(context.checkpoints, blocklist, partitions, summary.path_prefixes, input_urls)
        return StageResult(partitions, functools.partial(self._create_output, summary))

    @classmethod
    def describe_drop_reason(cls, reason: str) -> str:
        """The language filter and the block lists also run here, before a page is extracted."""
        return cls.drop_reasons.get(reason) or get_drop_reason_description(reason) or ""

    def _create_output(self, summary: ReadSummary, corpus: PublishResult) -> StageOutput:
        inputs = [
            InputSummary(
                name=source_file.name,
                url=redact_url(source_file.file.url),
                source=source_file.source,
                kind=source_file.file.file_format,
                bytes=source_file.file.size,
                documents=summary.row_counts[source_file.name],
            )
            for source_file in self.reader.files
            if source_file.name in summary.row_counts
        ]
        fields = {
            "inputs": inputs,
            "crawls": self.crawls,
            "max_pages": self.max_pages if summary.is_truncated else None,
            "damage": summary.corrupt_files,
            "time": {"extract_core_seconds": round(summary.cpu_seconds, 2)},
        }
        if attribute_types := get_corpus_attribute_types(corpus.partitions):
            fields["attributes"] = dict(attribute_types)
        if summary.extractor_counts:
            fields["extractors"] = dict(sorted(summary.extractor_counts.items()))
        if any(source_file.file.file_format == "published" for source_file in self.reader.files):
            fields["origin_files"] = self.origin_files
        notes = [f"Reading stopped at --max-pages {self.max_pages:,}."] if summary.is_truncated else []
        is_any_blocked = any(outcome.reason in LIST_REASONS for outcome in corpus.outcome_counts)
        if self.reader.blocker and not is_any_blocked and corpus.statistics.hosts.before.keys() == {""}:
            notes.append("The block lists matched nothing: no document has an absolute URL in the field url.")
        return StageOutput(manifest_fields=fields, notes=notes + summary.notes)
