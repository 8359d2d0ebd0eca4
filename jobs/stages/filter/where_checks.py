"""Reports the cases in which `where` cannot do what it appears to."""

from collections.abc import Sequence

from corpus.errors import CrawlmillError
from corpus.schema import CRAWL_SOURCE
from filters.base import DocumentFilter
from filters.quality_filter import QualityFilter
from filters.where_filter import WHERE_REASON, WhereFilter
from jobs.planning.context import PlanningContext
from jobs.planning.inputs import get_run_directory
from jobs.spark.progress import log_status
from jobs.stages.base import PublishResult


def check_where_columns(context: PlanningContext, filters: Sequence[DocumentFilter]) -> None:
    """Raise CrawlmillError if `where` reads a column that has no value yet."""
    where = _find_where_filter(filters)
    if where is None:
        return
    files = [
        source_file
        for source_file in context.inputs.files
        if where.applies_to_curated_sources or source_file.source == CRAWL_SOURCE
    ]
    if not files:
        log_status("Warning: every input is a --source, which is exempt from where unless it reads `source`.")
    if "duplicate_count" in where.predicate.columns:
        deduplicated_runs = {
            directory
            for directory, manifest in context.input_manifests.items()
            if manifest.dedup or any(entry.dedup for entry in manifest.history)
        }
        if any(get_run_directory(source_file.file) not in deduplicated_runs for source_file in files):
            raise CrawlmillError(
                "where reads duplicate_count, which dedup computes after the filter stage.\n"
                "Run `crawlmill filter` on the output of dedup, or use it in mix --repeat."
            )
    has_scorer = context.recipe.steps or any(isinstance(entry, QualityFilter) for entry in filters)
    has_archive = any(source_file.is_archive and source_file.source == CRAWL_SOURCE for source_file in files)
    if "quality" in where.predicate.columns and has_archive and not has_scorer:
        raise CrawlmillError(
            "where reads quality, but with quality.rule=off no model scores the pages.\n"
            "Set quality.model=webtext, or name another model."
        )


def describe_where_result(filters: Sequence[DocumentFilter], corpus: PublishResult) -> list[str]:
    """Return the notes about curated sources that `where` skipped, and about sources that it emptied."""
    where = _find_where_filter(filters)
    if where is None:
        return []
    notes = []
    sources = {outcome.source for outcome in corpus.outcome_counts}
    if not where.applies_to_curated_sources and (curated_sources := sorted(sources - {CRAWL_SOURCE})):
        notes.append(
            f"where was not applied to {', '.join(curated_sources)}: "
            "it applies to curated sources only if it reads `source`."
        )
    emptied_sources = {outcome.source for outcome in corpus.outcome_counts if outcome.reason == WHERE_REASON}
    emptied_sources -= {
        outcome.source for outcome in corpus.outcome_counts if outcome.stage not in ("extract", "filter")
    }
    if emptied_sources:
        notes.append(
            f"where kept no document of {', '.join(sorted(emptied_sources))}. "
            "It drops a document if a value that it compares is null."
        )
    return notes


def _find_where_filter(filters: Sequence[DocumentFilter]) -> WhereFilter | None:
    return next((entry for entry in filters if isinstance(entry, WhereFilter)), None)
