"""Applies an update's counts to the run's manifest."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from corpus.io.filesystem import FileEntry
from corpus.manifest import BenchmarkSummary, JsonObject, RunManifest, StageSummary, UpdateSummary
from jobs.manifest_builder import describe_empty_result
from jobs.stages.decontaminate import NO_BENCHMARK_NOTE
from jobs.stages.registry import UPDATE_STAGE
from jobs.store.cache_keys import hash_values
from jobs.update.accounting import DocumentChanges
from jobs.update.shards import RewriteResult
from jobs.update.stored_run import DOCUMENT_PATHS


@dataclasses.dataclass(frozen=True)
class ManifestChanges:
    summary: UpdateSummary
    documents: DocumentChanges
    rewrites: Mapping[str, RewriteResult]  # by path
    benchmarks: Mapping[str, BenchmarkSummary]  # all of the run's
    files: Mapping[str, FileEntry]  # all of the run's
    seconds: float

    def apply_to(self, manifest: RunManifest) -> RunManifest:
        """Return `manifest` after the update. Its `recipe` stays that of the original command."""
        content = manifest.to_dict()
        checksums = {path: entry["sha256"] for path, entry in self.files.items() if "/" in path}
        content["fingerprint"] = hash_values(manifest.fingerprint, checksums)
        content["updates"] = [*content.get("updates", ()), self.summary.model_dump()]
        content["benchmarks"] = {
            name: summary.model_dump(exclude_unset=True) for name, summary in self.benchmarks.items()
        }
        content["files"] = dict(self.files)
        self._count_documents(content)
        self._count_stage(content)
        if manifest.tokenizer:
            self._count_tokens(content)
        return RunManifest.model_validate(
            content | {"notes": self._list_notes(manifest, RunManifest.model_validate(content))}
        )

    def _count_documents(self, content: JsonObject) -> None:
        entries = [entry for path, entry in self.files.items() if re.fullmatch(DOCUMENT_PATHS, path)]
        counts = content["documents"]
        counts["dropped"] += self.documents.outcome_counts.total()
        counts["kept"] -= self.documents.outcome_counts.total()
        counts["cut"] = self.documents.cut_document_count
        counts["rows"] = sum(entry["rows"] for entry in entries)
        counts["text_bytes"] = sum(entry["text_bytes"] for entry in entries)
        for outcome, count in self.documents.outcome_counts.items():
            source = content["sources"][outcome.source]
            source["kept"] -= count
            source["dropped"][UPDATE_STAGE] = source["dropped"].get(UPDATE_STAGE, 0) + count
            if "reasons" in source:
                reason_counts = Counter(source["reasons"].get(UPDATE_STAGE)) + Counter(
                    {outcome.reason: count}
                )
                source["reasons"][UPDATE_STAGE] = dict(reason_counts.most_common())

    def _count_stage(self, content: JsonObject) -> None:
        """All of a run's updates are one stage, the last."""
        stages = content["stages"]
        reason_counts = Counter(self.summary.dropped)
        if stages[-1]["name"] == UPDATE_STAGE:
            reason_counts.update(stages.pop()["dropped"])
        stage = StageSummary(
            name=UPDATE_STAGE,
            documents_in=stages[-1]["documents_out"],
            documents_out=content["documents"]["kept"],
            dropped=dict(reason_counts.most_common()),
            seconds=round(self.seconds, 2),
        )
        stages.append(stage.model_dump())

    def _count_tokens(self, content: JsonObject) -> None:
        for split, sources in content["splits"].items():
            totals = defaultdict[str, Counter[str]](
                Counter, {name: Counter(sources[name]) for name in sources}
            )
            for path, result in self.rewrites.items():
                if path.startswith(f"shards/{split}-"):
                    for source, deltas in result.source_deltas.items():
                        totals[source].update(deltas)
            content["splits"][split] = {
                name: dict(counts) for name, counts in totals.items() if counts["documents"]
            }
        content["tokens"] = sum(
            counts["tokens"] for split in content["splits"].values() for counts in split.values()
        )
        for result in self.rewrites.values():
            for name, count in result.masked_counts.items():
                content["masked"][name] += count

    def _list_notes(self, previous: RunManifest, updated: RunManifest) -> list[str]:
        checked_names = self.summary.benchmarks
        stale_notes = {
            note
            for name, summary in previous.benchmarks.items()
            if name in checked_names
            for note in summary.notes
        }
        if checked_names:
            stale_notes.add(NO_BENCHMARK_NOTE)
        notes = [
            *describe_empty_result(updated.documents),
            *(note for note in previous.notes if note not in stale_notes),
            *(note for name in checked_names for note in self.benchmarks[name].notes),
        ]
        return list(dict.fromkeys(notes))
