"""Assembles a run's manifest from its plan, its document counts and its stages' outputs."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from corpus.io import filesystem
from corpus.manifest import FORMAT_VERSION, DocumentCounts, RunManifest, SourceSummary, StageSummary
from jobs.plan import Plan
from jobs.planning.provenance import add_input_checksums
from jobs.spark.runner import SparkRunner
from jobs.stages.base import Outcome, PublishResult, StageOutput
from jobs.store.cache_keys import get_library_versions


class StageTimer:
    """Each stage's wall time in this attempt, without Spark's start-up."""

    def __init__(self, runner: SparkRunner) -> None:
        self.runner = runner
        self._seconds = defaultdict[str, float](float)

    @contextlib.contextmanager
    def measure_stage(self, name: str) -> Iterator[None]:
        """Add the block's time to the stage `name`, and name its Spark jobs after that stage."""
        start_time = self._read_clock()
        with self.runner.name_stage(name):
            yield
        self._seconds[name] += self._read_clock() - start_time

    def get_seconds(self, name: str) -> float:
        return round(self._seconds[name], 2)

    def _read_clock(self) -> float:
        return time.monotonic() - self.runner.start_seconds


def build_manifest(
    plan: Plan, corpus: PublishResult, outputs: Sequence[StageOutput], timer: StageTimer
) -> RunManifest:
    outcome_counts = sorted(corpus.outcome_counts.items(), key=lambda item: str(tuple(item[0])))
    stages = _summarize_stages(list(plan.stages), outcome_counts, timer)
    documents = DocumentCounts(
        read=stages[0].documents_in,
        dropped=stages[0].documents_in - stages[-1].documents_out,
        kept=stages[-1].documents_out,
        cut=corpus.cut_document_count,
        rows=corpus.row_count,
        text_bytes=corpus.text_bytes,
    )
    fields: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "command": plan.context.options.command,
        "fingerprint": plan.key,
        "recipe": plan.context.recipe.model_dump(exclude={"spark": {"config"}}),
        "versions": get_library_versions(),
        "provenance": add_input_checksums(plan.provenance).model_dump(),
        "against": [],
        "documents": documents,
        "stages": stages,
        "sources": _summarize_sources(outcome_counts),
        "time": {
            "spark_start_seconds": round(timer.runner.start_seconds, 2),
            "publish_seconds": timer.get_seconds("publish"),
            "cores": timer.runner.core_count if timer.runner.is_started else None,
        },
        "benchmarks": {},
    }
    notes = describe_empty_result(documents)
    files = dict(corpus.files)
    for output in outputs:
        for key, value in output.manifest_fields.items():
            fields[key] = fields[key] | value if isinstance(fields.get(key), dict) else value
        notes += output.notes
        files |= output.files
    return RunManifest.model_validate(redact_urls(fields) | {"notes": notes, "files": files})


def _summarize_stages(
    names: Sequence[str], outcome_counts: Sequence[tuple[Outcome, int]], timer: StageTimer
) -> list[StageSummary]:
    summaries = []
    document_count = sum(count for _, count in outcome_counts)
    for name in names:
        reason_counts = Counter[str]()
        for outcome, count in outcome_counts:
            if outcome.stage == name and outcome.reason:
                reason_counts[outcome.reason] += count
        summary = StageSummary(
            name=name,
            documents_in=document_count,
            documents_out=document_count - reason_counts.total(),
            dropped=dict(reason_counts.most_common()),
            seconds=timer.get_seconds(name),
        )
        summaries.append(summary)
        document_count = summary.documents_out
    return summaries


def _summarize_sources(outcome_counts: Sequence[tuple[Outcome, int]]) -> dict[str, SourceSummary]:
    stage_counts_by_source = defaultdict[str, Counter[str | None]](Counter)
    for outcome, count in outcome_counts:
        stage_counts_by_source[outcome.source][outcome.stage] += count
    reasons_by_source = defaultdict[str, dict[str, dict[str, int]]](dict)
    for outcome, count in sorted(outcome_counts, key=lambda item: -item[1]):
        if outcome.stage and outcome.reason:
            reasons_by_source[outcome.source].setdefault(outcome.stage, {})[outcome.reason] = count
    return {
        source: SourceSummary(
            read=stage_counts.total(),
            kept=stage_counts[None],
            dropped={stage: count for stage, count in stage_counts.items() if stage},
            reasons=reasons_by_source[source],
        )
        for source, stage_counts in stage_counts_by_source.items()
    }


def describe_empty_result(documents: DocumentCounts) -> list[str]:
    if not documents.read:
        return ["The input contains no pages or documents."]
    if not documents.kept:
        return [f"No document was kept, of {documents.read:,} read. dropped/ gives the reason for each."]
    return []


def redact_urls(value: Any) -> Any:
    """A manifest is shared with the data, and a URL may contain a password or a signature."""
    if isinstance(value, dict):
        return {key: redact_urls(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(redact_urls, value))
    return filesystem.redact_url(value) if isinstance(value, str) and filesystem.is_http_url(value) else value
