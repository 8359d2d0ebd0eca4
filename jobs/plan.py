"""Validates and fetches everything that a run needs before Spark starts, so that a mistake costs seconds."""

import dataclasses
import functools
import os
from typing import TYPE_CHECKING

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.cache import get_cache_directory
from corpus.manifest import LEDGER_FILE, Provenance
from jobs.planning.context import PlanningContext
from jobs.planning.options import RunOptions
from jobs.planning.provenance import build_provenance
from jobs.planning.recipe import find_recipe_file, load_recipe
from jobs.planning.repetition import Repetition
from jobs.planning.unused_settings import describe_unused_settings, reject_disabled_settings
from jobs.spark.progress import log_status
from jobs.stages import registry
from jobs.stages.base import Stage
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import create_artifact_store

if TYPE_CHECKING:
    from jobs.history.publisher import HistoryPublisher


@dataclasses.dataclass(frozen=True)
class Plan:
    context: PlanningContext
    reused_runs: list[str]
    stages: dict[str, Stage]  # by name, in order
    history_publisher: HistoryPublisher | None  # None if no input is the output of an earlier command
    provenance: Provenance

    @functools.cached_property
    def key(self) -> str:
        """Two plans with the same key publish the same files."""
        recipe = self.context.recipe.model_dump(exclude={"spark"})
        return compute_cache_key(self.context.options.command, recipe, self.stages, self.history_publisher)


def create_plan(options: RunOptions, work_directory: str | None = None) -> Plan:
    """Return the plan. Its artifacts are stored in `work_directory`, by default the output's work/."""
    entries = registry.get_command_stages(options.command)
    _reject_unused_options(options)
    repetition = Repetition.from_options(options) if options.repeats_run else None
    if repetition:
        options = repetition.merge_options(options.command in registry.list_commands_with_option("--against"))
    expanded_options = _add_sample_inputs(options) if options.sample else options
    benchmarks = expanded_options.parse_benchmarks()
    if repetition:
        recipe = repetition.load_recipe(benchmarks)
        recipe_directory = repetition.provenance.step_directory or os.path.dirname(repetition.url)
    else:
        recipe = load_recipe(options.recipe, options.settings, benchmarks)
        recipe_directory = str(find_recipe_file(options.recipe).parent) if options.recipe else os.getcwd()
    output_directory = filesystem.normalize_url(options.out)
    context = PlanningContext(
        options=expanded_options,
        recipe=recipe,
        output_directory=output_directory,
        stage_names=[entry.name for entry in entries],
        artifacts=create_artifact_store(work_directory or f"{output_directory}/work"),
        recipe_directory=recipe_directory,
    )
    reject_disabled_settings(context.recipe, options.settings, options.repeats_run)
    reused_runs = [_resolve_reused_run(path) for path in options.reuse]
    # Every command starts by reading its inputs, which turns archives into text.
    all_entries = dict.fromkeys([registry.STAGES[0], *entries])
    stages = {entry.name: entry.load_class().from_context(context) for entry in all_entries}
    for warning in describe_unused_settings(context):
        log_status(warning)
    provenance = build_provenance(options, context, stages)
    plan = Plan(context, reused_runs, stages, _plan_history(context), provenance)
    if repetition:
        _check_repetition(repetition, plan)
    return plan


def _check_repetition(repetition: Repetition, plan: Plan) -> None:
    repetition.check_checksums(plan.provenance.checksums)
    repetition.check_files(plan.provenance, list(plan.context.inputs.crawls.values()))
    repetition.reject_replacement(plan.context.output_directory, plan.key)
    if warning := repetition.check_block_lists(plan.context.recipe.block):
        log_status(warning)
    uses_benchmarks = plan.context.options.command in registry.list_commands_with_option("--benchmark")
    for warning in repetition.iter_warnings(uses_benchmarks):
        log_status(warning)


def _plan_history(context: PlanningContext) -> HistoryPublisher | None:
    if not any(source_file.file.file_format == "published" for source_file in context.inputs.files):
        return None
    from jobs.history.publisher import HistoryPublisher  # imports Numba

    return HistoryPublisher.from_inputs(
        context.inputs.files, context.takedown_list, context.identifier_masker
    )


def _reject_unused_options(options: RunOptions) -> None:
    for option, values in (("--against", options.against), ("--benchmark", options.benchmarks)):
        commands = registry.list_commands_with_option(option)
        if values and options.command not in commands:
            raise CrawlmillError(
                f"{options.command} would ignore {option}. These commands use it: {', '.join(commands)}."
            )


def _add_sample_inputs(options: RunOptions) -> RunOptions:
    from jobs.sample.crawl import write_sample

    crawl_directory, benchmark_path = write_sample(get_cache_directory() / "sample")
    return dataclasses.replace(
        options,
        inputs=[str(crawl_directory), *options.inputs],
        benchmarks=[f"sample={benchmark_path}", *options.benchmarks],
    )


def _resolve_reused_run(path: str) -> str:
    directory = filesystem.normalize_url(path)
    if not filesystem.path_exists(f"{directory}/{LEDGER_FILE}"):
        raise CrawlmillError(
            f"{directory} has no work/ directory to reuse. Set --reuse to another run's output directory."
        )
    return directory
