"""Runs an update under the run's lock: recovery, validation, preparation, then the commit."""

from typing import TYPE_CHECKING

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.errors import translate_read_errors, translate_write_errors
from corpus.manifest import JOURNAL_FILE, UPDATE_DIRECTORY, Manifest, RunManifest
from jobs.formatting import format_count
from jobs.spark.progress import log_status
from jobs.spark.runner import SparkRunner
from jobs.store.checkpoints import CheckpointStore, create_artifact_store
from jobs.store.lock import lock_directory
from jobs.store.output_access import open_output
from jobs.store.run_reader import open_run
from jobs.update.journal import STAGING_DIRECTORY, Journal, list_foreign_work_paths, record_arguments
from jobs.update.options import UpdateOptions
from jobs.update.plan import UpdatePlan
from jobs.update.preparation import UpdatePreparation
from jobs.update.stored_run import StoredRun, reject_foreign_paths

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_REMEDIES_BY_COMMAND = {
    "mix": "its sequences have no URLs or text.\nUpdate the runs that it read, then repeat the mix.",
    "export": "it is a trainer's format.\nUpdate the run that it read, then repeat the export.",
    "overlap": "it has no documents.\nUpdate the run that it read, or repeat overlap with more benchmarks.",
}


def apply_update(options: UpdateOptions, spark: SparkSession | None = None) -> RunManifest:
    """Finish a committed update that was killed, apply `options`, and return the manifest."""
    directory = filesystem.normalize_url(options.run)
    has_recovered = _recover_update(directory)
    manifest = _check_command(directory, open_run(directory).typed_manifest)
    if not options.list_arguments():
        if has_recovered:
            return manifest
        raise CrawlmillError(
            "There is nothing to apply. Pass --block-urls FILE, --block-domains FILE or --benchmark NAME."
        )
    with open_output(directory, is_update=True) as output:
        assert output.previous_manifest
        run = StoredRun.from_ledger(_check_command(directory, output.previous_manifest), output.ledger)
        staging_directory = f"{directory}/{STAGING_DIRECTORY}"
        artifacts = create_artifact_store(f"{staging_directory}/work")
        plan = UpdatePlan.from_options(options, run.manifest, artifacts)
        notes = _list_notes(run, plan, record_arguments(directory, options))
        if not (plan.blocklist or plan.decontamination):
            filesystem.remove_directory(f"{directory}/{UPDATE_DIRECTORY}")
            for message in [*notes, "The run already has these block lists and benchmarks."]:
                log_status(message)
            return run.manifest
        artifacts.flush()
        with SparkRunner(f"{directory}/work", plan.recipe.spark, spark) as runner:
            preparation = UpdatePreparation(run, plan, CheckpointStore(staging_directory, [], runner), notes)
            manifest = preparation.prepare_files()
        changes = preparation.changes
        reject_foreign_paths(
            directory, output.ledger.find_foreign_paths(changes.staged.keys() | changes.removed_paths)
        )
        output.check_lock()
        Journal.from_changes(directory, manifest, changes, plan.blocklist is not None).commit_changes(
            directory
        )
    return manifest


def _recover_update(directory: str) -> bool:
    """Return whether the run had a journal, which is now applied."""
    journal_url = f"{directory}/{JOURNAL_FILE}"
    with translate_read_errors(directory):
        if filesystem.is_http_url(directory) or not filesystem.path_exists(journal_url):
            return False
    with translate_write_errors(directory), lock_directory(directory):
        if filesystem.path_exists(journal_url):  # another process may have held the lock to apply it
            Journal.read_stored(directory).apply_changes(directory)
    log_status("Finished an earlier update that was interrupted.")
    return True


def _check_command(directory: str, manifest: Manifest) -> RunManifest:
    if remedy := _REMEDIES_BY_COMMAND.get(manifest.command):
        raise CrawlmillError(
            f"{directory} is the output of {manifest.command}, which cannot be updated: {remedy}"
        )
    assert isinstance(manifest, RunManifest)
    return manifest


def _list_notes(run: StoredRun, plan: UpdatePlan, abandoned_arguments: list[str]) -> list[str]:
    notes = []
    if abandoned_arguments:
        notes.append(
            "An earlier update stopped before it changed the run, so these were not applied: "
            f"{' '.join(abandoned_arguments)}. Pass them again to apply them."
        )
    if run.has_edited_card:
        notes.append("README.md was edited, so it is left as it is, with its earlier counts.")
    if plan.blocklist and (paths := [path for path in run.missing_paths if "/" in path]):
        notes.append(
            f"The run lacks {format_count(len(paths), 'file')}, such as {min(paths)}. "
            "Blocked documents are not erased from copies of them."
        )
    if plan.blocklist and (paths := list_foreign_work_paths(run.directory)):
        files = format_count(len(paths), "file")
        notes.append(f"The update kept {files} that crawlmill did not write, such as {min(paths)}.")
    return notes
