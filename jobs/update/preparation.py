"""Prepares every file of an update in the staging directory, without changing the run."""

import time
from collections import Counter
from collections.abc import Sequence

from pydantic import TypeAdapter

from corpus.manifest import BenchmarkSummary, RunManifest, UpdateSummary
from jobs.manifest_builder import redact_urls
from jobs.reporting.excerpt_screening import screen_excerpts
from jobs.stages.extract.blocking import DocumentBlocker
from jobs.store.cache_keys import get_library_versions
from jobs.store.checkpoints import CheckpointStore
from jobs.store.erased_documents import ErasedDocuments
from jobs.update import additions, documentation, splits
from jobs.update.accounting import DocumentChanges, account_documents
from jobs.update.erasure import erase_blocked_documents
from jobs.update.manifest import ManifestChanges
from jobs.update.plan import UpdatePlan
from jobs.update.redaction import redact_benchmark_text
from jobs.update.shards import RewriteResult, ShardRewriter
from jobs.update.staging import FileChanges
from jobs.update.stored_run import DOCUMENT_PATHS, PublishedTable, StoredRun


class UpdatePreparation:
    """The published files are the partitions, to which the pipeline's own stages add overlays."""

    def __init__(
        self, run: StoredRun, plan: UpdatePlan, checkpoints: CheckpointStore, notes: Sequence[str]
    ) -> None:
        self.changes = FileChanges(run)
        self._run = run
        self._plan = plan
        self._checkpoints = checkpoints
        self._directory = f"{checkpoints.directory}/driver"  # for the files that the driver writes
        self._tables = self.changes.list_tables(DOCUMENT_PATHS)
        self._partitions = [table.partition for table in self._tables]
        self._notes = list(notes)

    def prepare_files(self) -> RunManifest:
        """Fill `changes`, and return the manifest that the run has after them."""
        start_time = time.monotonic()
        erased = self._block_documents()
        benchmarks = self._remove_benchmark_text()
        splits.stage_examples(self._directory, benchmarks, erased, self.changes)
        rewrites = self._rewrite_tables()
        documents = account_documents(
            self._checkpoints,
            self._run.manifest.documents,
            self._partitions,
            self.changes,
            self._plan.recipe.mask,
        )
        self.changes.append_parts("dropped", documents.dropped_files)
        statistics = documentation.collect_statistics(self._checkpoints, self._plan.recipe, self.changes)
        manifest = ManifestChanges(
            summary=self._summarize_update(documents, list(rewrites)),
            documents=documents,
            rewrites=rewrites,
            benchmarks=benchmarks,
            files=self.changes.get_entries(),
            seconds=time.monotonic() - start_time - self._checkpoints.runner.start_seconds,
        ).apply_to(self._run.manifest)
        excerpts = documentation.read_excerpts(self._run, erased)
        if self._plan.decontamination and (screen := self._plan.decontamination.create_excerpt_screen()):
            excerpts = screen_excerpts(excerpts, screen)
        documentation.stage_documentation(
            self._directory, self._run, manifest, statistics, excerpts, self.changes
        )
        return RunManifest.model_validate(manifest.to_dict() | {"files": self.changes.get_entries()})

    def _block_documents(self) -> ErasedDocuments | None:
        blocklist = self._plan.blocklist
        if blocklist is None:
            return None
        blocker = DocumentBlocker(blocklist)
        unblocked_partitions = self._partitions
        self._partitions = blocker.drop_documents(self._checkpoints, unblocked_partitions)
        if not any(partition.overlays for partition in self._partitions):
            self._notes.append("No published document has a URL that is on the block lists.")
        result = erase_blocked_documents(
            self._checkpoints, self._run, blocklist, self._partitions, self.changes
        )
        if self._has_complete_originals():
            digest_files = additions.stage_originals(
                self._checkpoints, self._plan.hasher, unblocked_partitions, self._partitions, is_takedown=True
            )
            self.changes.append_parts("originals", digest_files)
        self._notes += result.notes
        return result.erased

    def _remove_benchmark_text(self) -> dict[str, BenchmarkSummary]:
        """Return the summaries of all the run's benchmarks."""
        stage = self._plan.decontamination
        if stage is None:
            return self._run.manifest.benchmarks
        uncut_partitions = self._partitions
        result = stage.cut_partitions(self._checkpoints, uncut_partitions)
        self._partitions = result.partitions
        has_cuts = self._run.get_next_part_number("cuts") > 0  # otherwise an empty part gives the schema
        cut_files = additions.stage_cuts(self._checkpoints, result.cut_writers)
        self.changes.append_parts("cuts", (file for file in cut_files if file.entry["rows"] or not has_cuts))
        if self._has_complete_originals():
            originals_files = additions.stage_originals(
                self._checkpoints, self._plan.hasher, uncut_partitions, result.partitions
            )
            self.changes.append_parts("originals", originals_files)
        redact_benchmark_text(self._checkpoints, stage.create_text_screen(), self.changes)
        checked = stage.write_splits(self._directory, result.counts_before, result.counts_after)
        return splits.add_checked_benchmarks(self._run, self._directory, checked, self.changes)

    def _has_complete_originals(self) -> bool:
        """--against warns about a run that has cut documents and no originals/. A part would silence it."""
        return not self._run.manifest.documents.cut or self._run.get_next_part_number("originals") > 0

    def _rewrite_tables(self) -> dict[str, RewriteResult]:
        tables = [
            PublishedTable(table.path, partition)
            for table, partition in zip(self._tables, self._partitions, strict=True)
            if partition.overlays
        ]
        rewriter = ShardRewriter(
            mask=self._plan.recipe.mask,
            tokenizer=self._run.manifest.tokenizer,
            tokenizer_file=self._plan.tokenizer_file,
            hasher=self._plan.hasher if self._run.manifest.signatures else None,
            retained_path=self._tables[0].path,
        )
        weights = [table.partition.weight for table in tables]
        checkpoints = self._checkpoints.map_items(
            "rewrite", "Rewriting", rewriter.rewrite_table, tables, weights
        )
        parse_result = TypeAdapter(RewriteResult).validate_python
        results = {}
        for table, checkpoint in zip(tables, checkpoints, strict=True):
            results[table.path] = parse_result(checkpoint.result)
            self.changes.add_files(checkpoint.path_prefix, results[table.path].files)
        return results

    def _summarize_update(self, documents: DocumentChanges, rewritten_paths: list[str]) -> UpdateSummary:
        plan = self._plan
        reason_counts = Counter[str]()
        for outcome, count in sorted(documents.outcome_counts.items()):
            reason_counts[str(outcome.reason)] += count
        return UpdateSummary(
            version=get_library_versions()["crawlmill"],
            previous_fingerprint=self._run.manifest.fingerprint,
            recipe=redact_urls(plan.recipe.model_dump(include={"block", "benchmarks", "decontaminate"})),
            blocklist_sha256=plan.blocklist.sha256 if plan.blocklist else None,
            benchmarks=[benchmark.name for benchmark in plan.decontamination.benchmarks]
            if plan.decontamination
            else [],
            dropped=dict(reason_counts.most_common()),
            rewritten=rewritten_paths,
            notes=self._notes,
        )
