"""The text that a pipeline command prints when it finishes."""

from typing import TYPE_CHECKING

from corpus.terminal import escape_control_characters
from jobs.formatting import format_count, format_percentage, format_reasons, format_size, format_table

if TYPE_CHECKING:
    from corpus.manifest import BenchmarkSummary, DocumentCounts, RunManifest, StageSummary
    from jobs.reporting.source_funnels import SourceFunnel


def format_run_summary(manifest: RunManifest, output_directory: str) -> str:
    """Return the tables of stages, sources and benchmarks, then the totals and the manifest's notes."""
    # This imports pyarrow, which would slow the start-up of the CLI.
    from jobs.reporting.source_funnels import build_source_funnels, describe_kept_documents

    sections = [_format_stage_table(manifest.stages)]
    if len(manifest.sources) > 1:
        sections.append(_format_source_table(build_source_funnels(manifest)))
    if manifest.benchmarks:
        sections.append(_format_benchmark_table(manifest.benchmarks))
    lines = [_format_document_totals(manifest.documents, describe_kept_documents(manifest))]
    if manifest.tokens is not None:
        lines.append(_format_token_totals(manifest))
    if any(manifest.masked.values()):
        emails = format_count(manifest.masked["emails"], "e-mail address", "e-mail addresses")
        ip_addresses = format_count(manifest.masked["ip_addresses"], "IP address", "IP addresses")
        lines.append(f"Masked: {emails}, {ip_addresses}.")
    lines += manifest.notes
    lines.append(f"Wrote {output_directory}. Open report.html there for the details.")
    sections.append("\n".join(map(escape_control_characters, lines)))
    return "\n\n".join(sections)


def _format_stage_table(stages: list[StageSummary]) -> str:
    rows: list[list[str | int]] = [
        [
            stage.name,
            stage.documents_in,
            stage.documents_out,
            f"{stage.seconds:.1f} s",
            format_reasons(stage.dropped),
        ]
        for stage in stages
    ]
    return format_table(["Stage", "In", "Out", "Time", "Dropped"], rows)


def _format_source_table(funnels: list[SourceFunnel]) -> str:
    """Return each source's documents after each stage."""
    rows: list[list[str | int]] = [
        [
            funnel.name,
            funnel.read,
            *(stage.documents_out for stage in funnel.stages),
            format_percentage(funnel.kept, funnel.read),
            "-" if funnel.tokens is None else funnel.tokens,
        ]
        for funnel in funnels
    ]
    return format_table(
        ["Source", "Read", *(stage.name for stage in funnels[0].stages), "Kept", "Tokens"], rows
    )


def _format_benchmark_table(benchmarks: dict[str, BenchmarkSummary]) -> str:
    headings = [
        "Benchmark",
        "N",
        "Examples",
        "Found",
        "Removed",
        "Dirty",
        "Clean",
        "Clean share",
        "8-grams held",
    ]
    rows: list[list[str | int]] = [
        [
            name,
            benchmark.n,
            benchmark.total,
            benchmark.removed + benchmark.dirty,
            benchmark.removed,
            benchmark.dirty,
            benchmark.clean,
            "not checkable" if benchmark.clean_share is None else f"{benchmark.clean_share:.1%}",
            "-" if benchmark.eight_gram_share is None else f"{benchmark.eight_gram_share:.2%}",
        ]
        for name, benchmark in benchmarks.items()
    ]
    return format_table(headings, rows)


def _format_document_totals(documents: DocumentCounts, kept_phrase: str) -> str:
    text_size = format_size(documents.text_bytes)
    text = f"Kept {kept_phrase}, {text_size} of text."
    if documents.cut:
        cut_documents = format_count(documents.cut, "document")
        segments = format_count(documents.rows - documents.kept + documents.cut, "segment")
        text += f" Benchmark text was cut from {cut_documents}, leaving {segments}."
    return text


def _format_token_totals(manifest: RunManifest) -> str:
    from corpus.schema import CRAWL_SOURCE  # imports pyarrow, which would slow the CLI's start-up

    validation_tokens = sum(counts.tokens for counts in manifest.splits["validation"].values())
    text = f"Tokens: {manifest.tokens:,}, of which {validation_tokens:,} are for validation."
    archive_count = sum(file.kind == "archive" and file.source == CRAWL_SOURCE for file in manifest.inputs)
    if archive_count and not manifest.max_pages:
        crawl_tokens = sum(
            split[CRAWL_SOURCE].tokens for split in manifest.splits.values() if CRAWL_SOURCE in split
        )
        text += f" The crawl yielded {crawl_tokens // archive_count:,} tokens per input file."
    return text
