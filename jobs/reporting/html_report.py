"""report.html: one page about a run, with no script, no external link and no network access."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from corpus.io import parquet
from corpus.manifest import RunManifest, StageSummary
from filters.pii import mask_pii
from filters.quality.settings import QualitySettings
from filters.settings import MaskSettings
from jobs.reporting import histograms
from jobs.reporting.clusters import DuplicateCluster, compare_texts
from jobs.reporting.excerpts import ReportExcerpts, mask_locations
from jobs.reporting.method import describe_method
from jobs.reporting.samples import MAX_EXCERPT_LENGTH, MAX_NAME_LENGTH, Sample
from jobs.reporting.source_funnels import build_source_funnels, describe_kept_documents
from jobs.reporting.statistics import KEPT_OUTCOME, Distribution, RunStatistics
from jobs.reporting.templating import render_template

REPORT_FILE = "report.html"
SNAPSHOT_PAGE_COUNT = 3_000_000_000
SECONDS_PER_HOUR = 3600
MAX_REASONS_PER_STAGE = 40
MAX_SOURCES = 20
MAX_EXAMPLES_PER_STATUS = 2

# Control characters, and the bidirectional controls that would reverse the text after them.
_UNSAFE_CHARACTERS = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_REPLACEMENT_CHARACTER = "\ufffd"


@dataclasses.dataclass(frozen=True)
class SnapshotEstimate:
    """The core-hours for SNAPSHOT_PAGE_COUNT pages, extrapolated from a run on `page_count` pages."""

    page_count: int
    extract_hours: float
    other_hours: float


@dataclasses.dataclass(frozen=True)
class _FunnelReason:
    name: str
    description: str
    documents: int
    input_bytes: int
    text_bytes: int
    samples: list[Sample]


@dataclasses.dataclass(frozen=True)
class _FunnelStage:
    name: str
    documents_in: int
    documents_out: int
    text_bytes: int  # remaining after the stage
    cut_bytes: int  # removed from documents that were kept
    reasons: list[_FunnelReason]
    other_documents: int  # dropped for reasons beyond MAX_REASONS_PER_STAGE


def render_report(
    manifest: RunManifest,
    statistics: RunStatistics,
    largest_clusters: Sequence[DuplicateCluster],
    output_directory: str,
    describe_drop_reason: Callable[[str, str], str],
) -> bytes:
    """Return the page as UTF-8. `output_directory` must already contain the run's benchmarks/.

    `describe_drop_reason` maps a stage name and a drop reason to a sentence.
    """
    mask_text = functools.partial(_mask_text, MaskSettings(**manifest.recipe["mask"]))
    has_filter_stage = any(stage.name == "filter" for stage in manifest.stages)
    quality = QualitySettings(**manifest.recipe["quality"]) if has_filter_stage else None
    cluster_sizes = manifest.dedup.cluster_sizes if manifest.dedup else {}
    clusters = [mask_locations(cluster, mask_text) for cluster in largest_clusters]
    excerpts = ReportExcerpts(statistics.samples_by_outcome, statistics.samples_by_score, clusters)
    page = render_template(
        REPORT_FILE,
        manifest=manifest,
        statistics=statistics,
        funnel=_build_funnel(manifest, statistics, describe_drop_reason),
        bytes_read=sum(statistics.input_bytes_by_outcome.values()),
        sources=build_source_funnels(manifest)[:MAX_SOURCES],
        kept_phrase=describe_kept_documents(manifest),
        method=describe_method(manifest),
        quality=quality,
        scores=histograms.build_score_chart(statistics, quality),
        length_rows=histograms.build_length_rows(statistics.lengths),
        language_rows=histograms.build_name_rows(statistics.languages),
        host_tables=[
            _build_host_rows(statistics.hosts, mask_text, rank_by_kept=False),
            _build_host_rows(statistics.hosts, mask_text, rank_by_kept=True),
        ],
        cluster_size_rows=histograms.build_cluster_size_rows(cluster_sizes),
        clusters=clusters,
        excerpts_json=excerpts.to_json(),
        examples_by_benchmark={
            name: _read_overlapping_examples(f"{output_directory}/benchmarks/{name}/examples.parquet")
            for name in manifest.benchmarks
        },
        seconds_by_step={
            "starting Spark": manifest.time.spark_start_seconds,
            **{stage.name: stage.seconds for stage in manifest.stages},
            "writing": manifest.time.publish_seconds,
        },
        estimate=estimate_snapshot_hours(manifest),
        mask_text=mask_text,
        compare_texts=compare_texts,
        MAX_EXCERPT_LENGTH=MAX_EXCERPT_LENGTH,
        MAX_NAME_LENGTH=MAX_NAME_LENGTH,
        SNAPSHOT_PAGE_COUNT=SNAPSHOT_PAGE_COUNT,
    )
    return _UNSAFE_CHARACTERS.sub(_REPLACEMENT_CHARACTER, page).encode(errors="replace")


def estimate_snapshot_hours(manifest: RunManifest) -> SnapshotEstimate | None:
    """Return the cost of a whole snapshot at this run's cost per page, or None if it read no archive."""
    page_count = sum(file.documents for file in manifest.inputs if file.kind == "archive")
    if not page_count:
        return None
    scale = SNAPSHOT_PAGE_COUNT / page_count / SECONDS_PER_HOUR
    other_seconds = manifest.time.publish_seconds + sum(stage.seconds for stage in manifest.stages[1:])
    return SnapshotEstimate(
        page_count=page_count,
        extract_hours=manifest.time.extract_core_seconds * scale,
        other_hours=other_seconds * (manifest.time.cores or 1) * scale,
    )


def _mask_text(settings: MaskSettings, text: str | None) -> str:
    masked, _ = mask_pii(pa.array([text or ""]), settings)
    return str(masked[0].as_py())


def _build_host_rows(
    hosts: Distribution, mask_text: Callable[[str], str], rank_by_kept: bool
) -> list[histograms.ComparisonRow]:
    rows = histograms.build_name_rows(hosts, rank_by_kept)
    return [dataclasses.replace(row, label=mask_text(row.label)) for row in rows if row.label]


def _build_funnel(
    manifest: RunManifest, statistics: RunStatistics, describe_drop_reason: Callable[[str, str], str]
) -> list[_FunnelStage]:
    """Return the manifest's stages, with the text remaining after each and the details of its reasons."""
    paragraphs = manifest.dedup.paragraphs if manifest.dedup else None
    cut_bytes_by_stage = {
        "dedup": paragraphs.text_bytes_removed if paragraphs else 0,
        "decontaminate": statistics.text_bytes_by_outcome.get(KEPT_OUTCOME, 0)
        - manifest.documents.text_bytes,
    }
    # The statistics count each text without its repeated paragraphs.
    remaining_bytes = sum(statistics.text_bytes_by_outcome.values()) + cut_bytes_by_stage["dedup"]
    funnel = []
    for stage in manifest.stages:
        reasons = _build_reasons(stage, statistics, describe_drop_reason)
        cut_bytes = cut_bytes_by_stage.get(stage.name, 0)
        remaining_bytes -= cut_bytes + sum(reason.text_bytes for reason in reasons)
        funnel.append(
            _FunnelStage(
                name=stage.name,
                documents_in=stage.documents_in,
                documents_out=stage.documents_out,
                text_bytes=remaining_bytes,
                cut_bytes=cut_bytes,
                reasons=reasons[:MAX_REASONS_PER_STAGE],
                other_documents=sum(reason.documents for reason in reasons[MAX_REASONS_PER_STAGE:]),
            )
        )
    return funnel


def _build_reasons(
    stage: StageSummary, statistics: RunStatistics, describe_drop_reason: Callable[[str, str], str]
) -> list[_FunnelReason]:
    reasons = []
    for reason, document_count in stage.dropped.items():
        outcome = f"{stage.name}/{reason}"
        reasons.append(
            _FunnelReason(
                name=reason,
                description=describe_drop_reason(stage.name, reason),
                documents=document_count,
                input_bytes=statistics.input_bytes_by_outcome.get(outcome, 0),
                text_bytes=statistics.text_bytes_by_outcome.get(outcome, 0),
                samples=statistics.samples_by_outcome.get(outcome, []),
            )
        )
    return reasons


def _read_overlapping_examples(url: str) -> list[dict[str, Any]]:
    """Return rows of examples.parquet that have evidence: the most overlapping dirty and removed examples."""
    examples = parquet.read_file(url, ["index", "status", "overlap", "length", "evidence"])
    examples = examples.filter(pc.greater(examples["evidence"].value_lengths(), 0))
    examples = examples.sort_by([("overlap", "descending"), ("index", "ascending")])
    selected = []
    for status in ("dirty", "removed"):
        selected += examples.filter(pc.equal(examples["status"], status))[
            :MAX_EXAMPLES_PER_STATUS
        ].to_pylist()
    return selected
