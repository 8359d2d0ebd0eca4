"""The interface of a stage."""

import abc
import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from corpus.artifacts import Artifact
from corpus.io.filesystem import FileEntry
from jobs.planning.context import PlanningContext
from jobs.reporting.clusters import DuplicateCluster
from jobs.store.checkpoints import CheckpointStore
from jobs.store.output_directory import OutputDirectory
from jobs.store.partitions import Partition

if TYPE_CHECKING:  # it imports Numba, which `explain` does not need
    from jobs.reporting.statistics import RunStatistics

# Writes a Parquet file at the URL and returns its entry, or returns None and writes nothing.
type SideTableWriter = Callable[[str], FileEntry | None]
# Returns the keys of the validation candidates that a batch of kept documents overlaps.
type LeakScanner = Callable[[pa.RecordBatch], list[int]]
# Returns the rows of a batch of dropped documents whose `text` and string attributes must not be published.
type TextScreen = Callable[[pa.RecordBatch], np.ndarray]


@dataclasses.dataclass(frozen=True)
class RunContext:
    """Storage and Spark. It has no settings: a stage reads only its own fields."""

    checkpoints: CheckpointStore  # `checkpoints.runner` runs jobs that are not checkpointed
    output: OutputDirectory


class Outcome(NamedTuple):
    """What happened to a document. `stage` and `reason` are None if it was kept."""

    source: str
    stage: str | None
    reason: str | None


@dataclasses.dataclass(frozen=True)
class PublishResult:
    """The corpus after the last stage, as counted while dropped/ and documents/ were written."""

    partitions: Sequence[Partition]
    files: dict[str, FileEntry]
    outcome_counts: Counter[Outcome]
    row_count: int  # a cut document has a row for each segment
    text_bytes: int
    cut_document_count: int
    has_rewritten_text: bool  # a stage replaced the text of a document, other than by cutting it
    leaked_keys: set[int]  # the union of the results of `StageResult.leak_scanner`
    statistics: RunStatistics


@dataclasses.dataclass(frozen=True)
class StageOutput:
    """A stage's contribution to the manifest and the report."""

    manifest_fields: Mapping[str, object] = dataclasses.field(default_factory=dict)
    """Top-level keys with JSON values. Two stages' objects under one key are merged."""
    notes: Sequence[str] = ()
    """Lines that a reader of the run's summary must not miss."""
    files: Mapping[str, FileEntry] = dataclasses.field(default_factory=dict)
    """The files that the stage published itself, by path relative to the output directory."""
    largest_clusters: Sequence[DuplicateCluster] = ()
    excerpt_screen: TextScreen | None = None
    """Finds the excerpts of documents that the report must not show."""


@dataclasses.dataclass(frozen=True)
class StageResult:
    partitions: Sequence[Partition]
    finalize: Callable[[PublishResult], StageOutput] = lambda _: StageOutput()
    """Called on the driver once every stage has run, to publish the stage's own files and summarize it."""
    side_tables: Mapping[str, Sequence[SideTableWriter]] = dataclasses.field(default_factory=dict)
    """By subdirectory, a writer for each of `group_partitions(partitions)`, run while dropped/ is written."""
    unquoted_list: Artifact | None = None
    """The last stage's: a block list whose documents are still kept, and that the report must not quote."""
    leak_scanner: LeakScanner | None = None
    """The last stage's is called while dropped/ is written, which saves a pass over the text."""
    text_screen: TextScreen | None = None
    """Called while dropped/ is written, if it has text or string attributes."""


@dataclasses.dataclass(frozen=True)
class SizeEstimate:
    """The size of a run before anything has been read, with no document dropped by a stage."""

    text_bytes: float
    document_count: float
    core_count: int


@dataclasses.dataclass(frozen=True)
class ShuffleEstimate:
    label: str
    map_task_count: int
    reduce_task_count: int
    total_bytes: float


class Stage(abc.ABC):
    """A frozen dataclass whose fields are everything that the stage reads: settings, models and user code.

    The run's cache key is derived from those fields. Files go into `context.artifacts`.
    """

    drop_reasons: ClassVar[Mapping[str, str]] = {}
    """A sentence for each `reason` that the stage gives, shown by the report and by `explain`."""
    publishes_documents: ClassVar[bool] = True
    """False if a command with this stage writes no documents/."""

    @classmethod
    @abc.abstractmethod
    def from_context(cls, context: PlanningContext) -> Self:
        """Validate the settings and fetch what the stage needs. Runs on the driver before Spark starts."""

    @abc.abstractmethod
    def process_partitions(self, context: RunContext, partitions: Sequence[Partition]) -> StageResult:
        """Return `partitions` with this stage's overlays."""

    def estimate_shuffles(self, size: SizeEstimate) -> list[ShuffleEstimate]:
        """Return the shuffles whose size follows from the corpus's size, for --dry-run."""
        return []

    @classmethod
    def describe_drop_reason(cls, reason: str) -> str:
        return cls.drop_reasons.get(reason, "")
