"""Decides which benchmark splits of the inputs still hold for a command's output, and writes them.

Splits hold while all of the published text is text that was checked. Dropping a document or cutting it into
segments keeps that true. Adding an unchecked input does not, nor does rewriting text: removing a line can
join the two halves of a question.
"""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Self

from contamination.splits import merge
from contamination.splits.files import get_benchmark_path
from contamination.splits.merge import StoredSplits
from contamination.splits.writer import ClassifiedBenchmark
from corpus.manifest import BenchmarkSummary, HistoryEntry
from jobs.history.tables import EarlierRun
from jobs.store.erased_documents import ErasedDocuments

REWRITTEN_CAUSE = "this command rewrote text"


@dataclasses.dataclass(frozen=True)
class EarlierBenchmarks:
    splits: dict[str, list[StoredSplits]]  # by benchmark name: one for each input that has it
    causes: dict[str, str]  # by benchmark name: why its splits do not hold for all the inputs together

    @classmethod
    def from_runs(cls, runs: Sequence[EarlierRun], has_unchecked_inputs: bool) -> Self:
        splits: dict[str, list[StoredSplits]] = {}
        causes = {}
        for run in runs:
            for name, summary in run.manifest.benchmarks.items():
                if run.has_files(get_benchmark_path(name)):
                    stored = StoredSplits(
                        run.directory, name, summary, run.origin_prefix, [run.masker.mask_evidence]
                    )
                    splits.setdefault(name, []).append(stored)
                else:
                    causes[name] = "files in an input's benchmarks/ are missing or modified"
        for name, (first, *others) in splits.items():
            if has_unchecked_inputs or len(splits[name]) < len(runs):
                causes.setdefault(name, "not every input was checked")
            for other in others:
                if field := merge.find_differing_field(first.summary, other.summary):
                    causes.setdefault(name, f"the inputs' copies of it differ in {field}")
        return cls(splits, causes)

    def invalidate_splits(self, cause: str) -> EarlierBenchmarks:
        return EarlierBenchmarks(self.splits, dict.fromkeys(self.splits, cause) | self.causes)

    def erase_evidence(self, erased_by_run: Mapping[str, ErasedDocuments]) -> EarlierBenchmarks:
        """`erased_by_run` must have the directory of every run that has splits."""
        splits = {
            name: [
                dataclasses.replace(
                    stored,
                    evidence_filters=[
                        erased_by_run[stored.run_directory].erase_evidence,
                        *stored.evidence_filters,
                    ],
                )
                for stored in run_splits
            ]
            for name, run_splits in self.splits.items()
        }
        return EarlierBenchmarks(splits, self.causes)

    def list_valid_names(self) -> list[str]:
        return [name for name in self.splits if name not in self.causes]

    def iter_benchmarks(
        self, output_directory: str, checked_benchmarks: Mapping[str, BenchmarkSummary]
    ) -> Iterator[ClassifiedBenchmark]:
        """Yield the benchmarks that this command wrote to `output_directory`, then the carried ones."""
        for name, summary in checked_benchmarks.items():
            latest = StoredSplits(output_directory, name, summary)
            yield merge.add_earlier_removals(latest, self.splits.get(name, []))
        for name in self.list_valid_names():
            if name not in checked_benchmarks:
                yield merge.merge_benchmark(self.splits[name])


def describe_missing_splits(
    history: Sequence[HistoryEntry], published_names: Collection[str], causes: Mapping[str, str]
) -> list[str]:
    """Return notes on the benchmarks that an earlier command checked, and that have no splits any more."""
    names_by_cause: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for entry in history for name in entry.benchmarks):
        if name not in published_names:
            cause = causes.get(name, "an earlier command added or rewrote text")
            names_by_cause.setdefault(cause, []).append(name)
    return [
        f"The earlier splits of {', '.join(names)} no longer hold, and are omitted: {cause}. "
        "Run `crawlmill decontaminate` on the documents again."
        for cause, names in names_by_cause.items()
    ]
