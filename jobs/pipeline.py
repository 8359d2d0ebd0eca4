"""Runs a plan: each stage on what the previous one kept, then publication and the manifest."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from corpus.io import filesystem
from corpus.manifest import RunManifest
from jobs.manifest_builder import StageTimer, build_manifest
from jobs.plan import Plan
from jobs.planning.inputs import has_remote_snapshot_file
from jobs.planning.recipe import list_recipe_paths
from jobs.reporting.dataset_card import CARD_FILE, render_dataset_card
from jobs.reporting.excerpt_screening import screen_clusters, screen_samples
from jobs.reporting.html_report import REPORT_FILE, render_report
from jobs.spark.progress import log_status
from jobs.spark.runner import SparkRunner
from jobs.stages.base import PublishResult, RunContext, StageOutput, StageResult
from jobs.stages.dropped_rows import DroppedRowBuilder
from jobs.stages.publish import Publisher
from jobs.stages.registry import describe_drop_reason
from jobs.store.checkpoints import CheckpointStore
from jobs.store.output_access import open_output
from jobs.store.output_directory import OutputDirectory
from jobs.store.partitions import get_corpus_attribute_types

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def run_pipeline(plan: Plan, spark: SparkSession | None = None) -> RunManifest:
    """Run `plan` unless its output directory is up to date, and return the manifest."""
    directory = plan.context.output_directory
    with (
        open_output(directory, list_recipe_paths(plan.context.recipe)) as output,
        SparkRunner(f"{directory}/work", plan.context.recipe.spark, spark) as runner,
    ):
        if previous := find_current_manifest(plan, output):
            log_status("Nothing has changed since the last run, so nothing was redone.")
            return previous
        for url, crawl in plan.context.inputs.crawls.items():
            filesystem.write_json(url, crawl)
        plan.context.artifacts.flush()
        return _run_stages(plan, RunContext(CheckpointStore(directory, plan.reused_runs, runner), output))


def find_current_manifest(plan: Plan, output: OutputDirectory) -> RunManifest | None:
    """Return the manifest of `output` if it already contains everything that `plan` would publish."""
    previous = output.previous_manifest
    if not isinstance(previous, RunManifest) or previous.fingerprint != plan.key:
        return None
    if previous.damage and has_remote_snapshot_file(plan.context.inputs.files, previous.damage):
        return None
    return previous if output.contains_files(previous.files) else None


def execute_stages(
    plan: Plan, context: RunContext, enter_stage: Callable[[str], AbstractContextManager[None]]
) -> tuple[PublishResult, list[StageOutput]]:
    """Run and publish every stage. Each part of a stage's work runs inside `enter_stage(name)`."""
    recipe = plan.context.recipe
    results = {}
    result = StageResult(partitions=[])
    for name, stage in plan.stages.items():
        with enter_stage(name):
            result = stage.process_partitions(context, result.partitions)
        results[name] = result

    writes_documents = all(stage.publishes_documents for stage in plan.stages.values())
    side_tables = {
        name: writers for result in results.values() for name, writers in result.side_tables.items()
    }
    dropped = DroppedRowBuilder(
        recipe.dropped.include_text,
        get_corpus_attribute_types(result.partitions),
        plan.context.identifier_masker,
        [result.text_screen for result in results.values() if result.text_screen],
        has_block_list=plan.context.takedown_list is not None,
    )
    publisher = Publisher(
        output_directory=context.output.url,
        seed=recipe.seed,
        mask=recipe.mask,
        unquoted_list=result.unquoted_list,
        writes_documents=writes_documents,
        leak_scanner=result.leak_scanner,
        dropped=dropped,
    )
    with enter_stage("publish"):
        corpus = publisher.publish_partitions(context, result.partitions, side_tables)
    outputs = []
    for name, result in results.items():
        with enter_stage(name):
            outputs.append(result.finalize(corpus))
    if plan.history_publisher:
        with enter_stage("publish"):
            outputs.append(plan.history_publisher.publish_history(context, corpus, outputs))
    return corpus, outputs


def _run_stages(plan: Plan, context: RunContext) -> RunManifest:
    timer = StageTimer(context.checkpoints.runner)
    corpus, outputs = execute_stages(plan, context, timer.measure_stage)
    manifest = build_manifest(plan, corpus, outputs, timer)
    clusters = [cluster for output in outputs for cluster in output.largest_clusters]
    statistics = corpus.statistics
    for screen in filter(None, (output.excerpt_screen for output in outputs)):
        statistics = screen_samples(statistics, screen)
        clusters = screen_clusters(clusters, screen)
    report = render_report(manifest, statistics, clusters, context.output.url, describe_drop_reason)
    documentation = {REPORT_FILE: report, CARD_FILE: render_dataset_card(manifest)}
    files = manifest.files | context.output.write_small_files("documentation", documentation)
    manifest = RunManifest.model_validate(manifest.to_dict() | {"files": dict(sorted(files.items()))})
    context.output.write_manifest(manifest)
    return manifest
