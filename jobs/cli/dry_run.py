"""The text that --dry-run prints: the input files, size estimates, and the stages that would run."""

import itertools
from typing import TYPE_CHECKING

from corpus.terminal import escape_control_characters
from jobs.formatting import format_count, format_size, format_table

if TYPE_CHECKING:
    from jobs.ablation.forecast import RunForecast, StepForecast
    from jobs.plan import Plan
    from jobs.planning.context import PlanningContext

MAX_LISTED_FILES = 5
ENGLISH_TEXT_FRACTION = 0.04  # the size of an archive's English text, relative to the archive
ALL_LANGUAGES_FACTOR = 2.5  # the text in all languages, relative to the English text
COMPRESSION_RATIO = 3  # assumed for files with COMPRESSED_SUFFIXES
COMPRESSED_SUFFIXES = (".gz", ".zst", ".parquet")
DISK_FACTOR = 2.5  # work/ and the published files, relative to the text
DOCUMENT_BYTES = 5000  # the mean size of a web page's text


def format_dry_run(plan: Plan, forecast: RunForecast) -> str:
    from jobs.stages.extract.task import PAGE_BYTES  # imported here to keep the CLI's start-up fast

    context = plan.context
    lines = [
        f"{crawl.id}: {len(crawl.files):,} of {crawl.total_files:,} files"
        for crawl in context.inputs.crawls.values()
    ]
    lines += [f"  {source_file.file.name}" for source_file in context.inputs.files[:MAX_LISTED_FILES]]
    if len(context.inputs.files) > MAX_LISTED_FILES:
        lines.append("  ...")

    input_bytes = sum(source_file.weight for source_file in context.inputs.files)
    qualifier = "about " if any(source_file.file.size is None for source_file in context.inputs.files) else ""
    input_files = format_count(len(context.inputs.files), "file")
    lines.append(f"Input: {input_files}, {qualifier}{format_size(input_bytes)}")

    archive_bytes = sum(source_file.weight for source_file in context.inputs.files if source_file.is_archive)
    max_pages = context.options.max_pages
    if max_pages and max_pages * PAGE_BYTES < archive_bytes:
        archive_bytes = max_pages * PAGE_BYTES
        lines.append(f"Read under --max-pages: about {format_size(archive_bytes)}")

    text_bytes = _estimate_text_bytes(context, archive_bytes)
    disk_size = format_size(DISK_FACTOR * text_bytes)
    lines.append(
        f"Disk needed in {context.output_directory}: about {disk_size}. Input is streamed, and not stored."
    )
    lines += _describe_shuffles(plan, text_bytes)
    lines += ["", *_describe_forecast(forecast), "Nothing was run."]
    return "\n".join(map(escape_control_characters, lines))


def _describe_forecast(forecast: RunForecast) -> list[str]:
    from jobs.ablation.forecast import Action

    rows = [
        [stage.name, stage.action, ", ".join(map(_describe_step, stage.steps))] for stage in forecast.stages
    ]
    lines = [*format_table(["Stage", "Action", "Checkpoints found"], rows).splitlines(), ""]
    if forecast.is_up_to_date:
        lines.append("The output directory is up to date.")
    if any(stage.action == Action.RUN_ON_CHANGE for stage in forecast.stages):
        lines.append(
            f"{Action.RUN_ON_CHANGE}: it runs, except on input that the earlier stages leave as it was."
        )
    return lines


def _describe_step(step: StepForecast) -> str:
    return f"{step.name} {step.reused_count:,} of {step.task_count:,}"


def _describe_shuffles(plan: Plan, text_bytes: float) -> list[str]:
    from jobs.spark import cluster, session
    from jobs.spark.shuffle import plan_task_counts
    from jobs.stages.base import SizeEstimate

    is_local = session.is_local(plan.context.recipe.spark)
    core_count = session.get_local_core_count() if is_local else cluster.UNKNOWN_CORE_COUNT
    size = SizeEstimate(text_bytes, text_bytes / DOCUMENT_BYTES, core_count)
    rows = []
    for name, stage in plan.stages.items():
        for shuffle in stage.estimate_shuffles(size):
            task_counts = plan_task_counts(shuffle.map_task_count, shuffle.reduce_task_count)
            block_counts = [first * second for first, second in itertools.pairwise(task_counts)]
            rows.append(
                [
                    f"{name}: {shuffle.label}",
                    " to ".join(f"{count:,}" for count in task_counts),
                    " + ".join(f"{count:,}" for count in block_counts),
                    format_size(shuffle.total_bytes),
                ]
            )
    if not rows:
        return []
    table = format_table(["Shuffle", "Tasks", "Blocks", "Size"], rows)
    return ["", f"Estimated for {core_count} cores, if no document is dropped:", *table.splitlines()]


def _estimate_text_bytes(context: PlanningContext, archive_bytes: float) -> float:
    """Return the size of the text in `archive_bytes` of web archives and in all the other input files."""
    language_factor = 1 if context.recipe.languages else ALL_LANGUAGES_FACTOR
    document_bytes = sum(
        source_file.weight * (COMPRESSION_RATIO if source_file.file.name.endswith(COMPRESSED_SUFFIXES) else 1)
        for source_file in context.inputs.files
        if not source_file.is_archive
    )
    return archive_bytes * ENGLISH_TEXT_FRACTION * language_factor + document_bytes
