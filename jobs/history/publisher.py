"""Adds the record of a pipeline command's inputs to its output directory."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

from pydantic import TypeAdapter

from contamination.splits.merge import render_splits
from corpus.artifacts import Artifact
from corpus.manifest import BenchmarkSummary, RunManifest
from corpus.manifest_reader import read_manifest
from corpus.readers.splits import InputFile
from filters.identifier_masking import IdentifierMasker
from jobs.history.benchmarks import REWRITTEN_CAUSE, EarlierBenchmarks, describe_missing_splits
from jobs.history.blocking import HistoryBlocker
from jobs.history.tables import EarlierRun, History
from jobs.planning.inputs import SourceFile, get_run_directory
from jobs.stages.base import PublishResult, RunContext, StageOutput
from jobs.stages.dedup.history import EarlierOriginals

_SUMMARIES = TypeAdapter(dict[str, BenchmarkSummary])


@dataclasses.dataclass(frozen=True)
class HistoryPublisher:
    history: History
    benchmarks: EarlierBenchmarks
    originals: EarlierOriginals
    blocker: HistoryBlocker | None  # None without domain and URL lists

    @classmethod
    def from_inputs(
        cls, source_files: Sequence[SourceFile], blocklist: Artifact | None, masker: IdentifierMasker
    ) -> Self:
        files_by_run = defaultdict[tuple[str, str], list[InputFile]](list)
        for source_file in source_files:
            files_by_run[get_run_directory(source_file.file), source_file.origin_prefix].append(
                source_file.file
            )
        runs = []
        has_unchecked_inputs = False
        for (directory, prefix), files in files_by_run.items():
            manifest = read_manifest(directory) if directory else None
            if isinstance(manifest, RunManifest):
                runs.append(EarlierRun(manifest, directory, masker, prefix))
                # A file that is selected individually is read even if it was modified after its run.
                has_unchecked_inputs |= any(
                    file.size != manifest.files[file.url.removeprefix(f"{directory}/")]["bytes"]
                    for file in files
                )
            else:
                has_unchecked_inputs = True
        benchmarks = EarlierBenchmarks.from_runs(runs, has_unchecked_inputs)
        blocker = HistoryBlocker.from_runs(runs, blocklist) if blocklist else None
        return cls(History.from_runs(runs), benchmarks, EarlierOriginals.from_runs(runs, blocker), blocker)

    def publish_history(
        self, context: RunContext, corpus: PublishResult, stage_outputs: Sequence[StageOutput]
    ) -> StageOutput:
        """Copy the earlier tables, and merge the earlier splits into the stages' benchmarks/."""
        files = self.history.copy_tables(context.checkpoints.runner, context.output, "history")
        is_masked = any("masked" in output.manifest_fields for output in stage_outputs)
        erased_by_run = self.blocker.find_erased_by_run(context.checkpoints) if self.blocker else {}
        files |= self.originals.copy_files(context, is_masked, erased_by_run)
        notes = [*self.history.notes, *self.originals.notes]
        checked: dict[str, BenchmarkSummary] = {}
        for output in stage_outputs:
            checked |= _SUMMARIES.validate_python(output.manifest_fields.get("benchmarks", {}))
        earlier = self.benchmarks.erase_evidence(erased_by_run) if self.blocker else self.benchmarks
        if corpus.has_rewritten_text:
            earlier = earlier.invalidate_splits(REWRITTEN_CAUSE)
        summaries = checked
        if earlier.list_valid_names() or checked.keys() & earlier.splits.keys():
            rendered = render_splits(earlier.iter_benchmarks(context.output.url, checked))
            files |= context.output.write_small_files("benchmarks", rendered.contents)
            summaries = rendered.benchmarks
            notes += [note for name in summaries if name not in checked for note in summaries[name].notes]
        return StageOutput(
            manifest_fields={
                "benchmarks": {name: summary.model_dump() for name, summary in summaries.items()},
                "history": [entry.model_dump() for entry in self.history.entries],
            },
            notes=notes + describe_missing_splits(self.history.entries, summaries, earlier.causes),
            files=files,
        )
