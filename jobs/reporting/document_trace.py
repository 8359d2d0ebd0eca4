"""What a run's published files record about one document."""

import dataclasses

from corpus.manifest import HistoryEntry, RunManifest

type CommandRecord = HistoryEntry | RunManifest


@dataclasses.dataclass(frozen=True)
class DocumentRow:
    """A published row (has `location`), a dropped row (has `reason`), or evidence of `overlap`."""

    id: str
    origin: str
    url: str | None
    source: str | None = None
    quality: float | None = None
    stage: str | None = None
    reason: str | None = None
    duplicate_of: str | None = None
    similarity: float | None = None
    location: str | None = None  # the file and the row index, formatted for display
    history_index: int | None = None  # of the earlier command that dropped it


@dataclasses.dataclass
class Cut:
    """A row of cuts/. `benchmark` and `example` are meaningful only if `is_match`."""

    id: str
    origin: str
    start: int
    end: int
    reason: str
    benchmark: str
    example: int
    history_index: int | None = None  # of the earlier command that made it
    matched_words: str = ""  # the example's longest match anywhere in the corpus

    @property
    def is_match(self) -> bool:
        return self.reason == "match"


@dataclasses.dataclass(frozen=True)
class RemovedParagraph:
    """A row of paragraphs/."""

    origin: str
    start: int
    end: int
    duplicate_of: str


@dataclasses.dataclass(frozen=True)
class ExampleReference:
    """A benchmark example that cites the document at `origin` as evidence."""

    benchmark: str
    index: int
    origin: str


@dataclasses.dataclass
class DocumentTrace:
    id: str
    rows: list[DocumentRow]  # several if the document was published as segments
    cuts: list[Cut] = dataclasses.field(default_factory=list)
    removed_paragraphs: list[RemovedParagraph] = dataclasses.field(default_factory=list)
    dirty_examples: list[ExampleReference] = dataclasses.field(default_factory=list)
    # For a duplicate: the documents that dedup kept and that have the id `duplicate_of`.
    representatives: list[DocumentTrace] = dataclasses.field(default_factory=list)
    # For a representative: its first duplicates, the count of all, and whether another one has the same id.
    duplicates: list[DocumentRow] = dataclasses.field(default_factory=list)
    duplicate_count: int = 0
    has_ambiguous_id: bool = False

    @property
    def first_row(self) -> DocumentRow:
        return self.rows[0]


def get_command_record(manifest: RunManifest, history_index: int | None) -> CommandRecord:
    """Return the settings and counts of an earlier command, or for None those of the run itself."""
    return manifest if history_index is None else manifest.history[history_index]
