"""The types of manifest.json, and the names of the files that mark a run as finished or not.

Attribute names are the JSON keys, which docs/output.md documents. Every model preserves keys that it does not
declare, so a stage can contribute a top-level key without a change here. Such keys are in `model_extra`.
"""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, model_validator

from corpus.io.filesystem import FileEntry

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
LEDGER_FILE = "work/ledger.json"  # without MANIFEST_FILE, it marks an unfinished run
UPDATE_DIRECTORY = ".crawlmill-update"
JOURNAL_FILE = f"{UPDATE_DIRECTORY}/journal.json"  # without MANIFEST_FILE, it marks a half-updated run

type JsonObject = dict[str, Any]
type Seconds = int | float  # pydantic would serialize 0 as 0.0 for a plain float


class ManifestSection(BaseModel):
    """The base of every object in a manifest. Validators are built on first use, to keep imports fast."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)


class BenchmarkSummary(ManifestSection):
    """A benchmark's identity and its example counts. `clean` includes `removed`, and in 0.1 `too_short`."""

    n: int
    unit: str
    fields: list[str]
    guessed_fields: bool
    location: str
    revision: str | None
    sha256: str
    total: int
    dirty: int
    clean: int
    clean_share: float | None
    removed: int
    too_short: int
    eight_gram_share: float | None
    checkable: bool
    lm_eval_tasks: list[str] = []  # the tasks of lm_eval_samples.json; `{subject}` stands for each subject
    matcher_version: int = 1  # version 1 matched n-grams only, and wrote no such key
    has_published_text: bool = True
    notes: list[str]

    @property
    def has_unchecked_clean_examples(self) -> bool:
        """Whether the clean split has `too_short` examples, as one that crawlmill 0.1 wrote can."""
        return self.clean + self.dirty + self.too_short > self.total


class TokenizerSummary(ManifestSection):
    name: str
    vocabulary: int
    start_id: int | None
    end_id: int
    sha256: str


class InputSummary(ManifestSection):
    """One input file. `bytes` is None if the server did not report a size."""

    name: str
    url: str
    source: str
    kind: str
    bytes: int | None
    documents: int


class CrawlSummary(ManifestSection):
    id: str
    files: int
    total_files: int


class DocumentCounts(ManifestSection):
    """`rows` exceeds `kept` when documents were cut into several segments."""

    read: int
    dropped: int
    kept: int
    cut: int
    rows: int
    text_bytes: int


class StageSummary(ManifestSection):
    name: str
    documents_in: int
    documents_out: int
    dropped: dict[str, int]  # by reason, most frequent first
    seconds: Seconds


class SourceSummary(ManifestSection):
    read: int
    kept: int
    dropped: dict[str, int]  # by stage
    reasons: dict[str, dict[str, int]] = {}  # by stage, then by reason, most frequent first


class TimeSummary(ManifestSection):
    spark_start_seconds: Seconds
    publish_seconds: Seconds
    extract_core_seconds: Seconds
    cores: int | None  # None if Spark was not started


class SplitCounts(ManifestSection):
    """The size of one source in one split. A mix does not count documents."""

    documents: int | None = None
    tokens: int


class ParagraphSummary(ManifestSection):
    """`removed` counts paragraphs. The other two exclude the documents that were emptied and dropped."""

    removed: int
    documents_changed: int
    text_bytes_removed: int


class DedupSummary(ManifestSection):
    """The keys that other modules read. The dedup stage adds its diagnostics as further keys."""

    undecided: int = 0
    cluster_sizes: dict[str, int]  # the number of clusters, by size
    removed_by_source: dict[str, int]
    paragraphs: ParagraphSummary | None = None


class ClassifierSummary(ManifestSection):
    """Identifies the training of quality.model. Its evaluation metrics are further keys."""

    key: str
    files: list[str]


class FileVersion(ManifestSection):
    bytes: int | None
    version: str | None  # changes whenever the content may have changed
    checksum: str | None = None  # XXH3-128 of the content, if it was hashed


class Provenance(ManifestSection):
    """What a repetition of the run needs besides its recipe. Every local path is absolute."""

    inputs: list[str] = []
    sources: list[list[str]] = []  # each a name and a path
    sample: bool = False
    limit: int | None = None
    all_files: bool = False
    crawl_root: str | None = None
    max_pages: int | None = None
    paths: dict[str, str] = {}  # by the relative path in the recipe
    step_directory: str | None = None
    files: dict[str, dict[str, FileVersion]] = {}  # by option or setting, then by URL
    checksums: dict[str, str] = {}  # of the lists, models and code that were loaded, by setting
    step_files: dict[str, str] = {}  # the SHA-256 of each file that a user step opened, by path


class MixInput(ManifestSection):
    folder: str
    fingerprint: str


class MixSourceSummary(ManifestSection):
    documents: int
    tokens_held: int
    tokens_per_epoch: int | None = None  # with the copies of --repeat
    weight: float
    tokens: int
    share: float
    epochs: float


class ExportSplitSummary(ManifestSection):
    rows: int
    tokens: int | None  # None for a text format
    files: list[str]


class UpdateSummary(ManifestSection):
    """One `crawlmill update`. The run's other counts include its changes."""

    version: str  # of crawlmill
    previous_fingerprint: str
    recipe: JsonObject  # its `block`, `benchmarks` and `decontaminate` settings
    blocklist_sha256: str | None  # of the compiled lists
    benchmarks: list[str]
    dropped: dict[str, int]  # documents, by reason
    rewritten: list[str]  # the paths in documents/ or shards/
    notes: list[str]


class HistoryEntry(ManifestSection):
    """An earlier command whose output was an input, directly or not. The values are its own manifest's."""

    command: str
    fingerprint: str
    recipe: JsonObject
    against: list[str]
    documents: DocumentCounts
    stages: list[StageSummary]
    sources: dict[str, SourceSummary]
    dedup: DedupSummary | None
    benchmarks: dict[str, BenchmarkSummary]
    updates: list[UpdateSummary] = []

    @classmethod
    def from_manifest(cls, manifest: RunManifest) -> Self:
        return cls(**manifest.model_dump(include=set(cls.model_fields)))


class Manifest(ManifestSection):
    """The keys that can be read from the manifest of any command."""

    format_version: int
    command: str
    tokenizer: TokenizerSummary | None = None
    benchmarks: dict[str, BenchmarkSummary] = {}
    attributes: dict[str, str] = {}  # the type of each field of the `attributes` column
    history: list[HistoryEntry] = []  # each after those of its own inputs
    notes: list[str]
    files: dict[str, FileEntry]  # by path relative to the output directory

    _source: Any = None

    @model_validator(mode="wrap")
    @classmethod
    def _record_source(cls, source: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        manifest = validate(source)
        if isinstance(source, dict):
            manifest._source = source
        return manifest

    def to_dict(self) -> JsonObject:
        """Return the JSON object: only the keys that were provided, in the order in which they were."""
        ordered: JsonObject = _copy_key_order(self.model_dump(exclude_unset=True), self._source)
        return ordered


class RunManifest(Manifest):
    """Written by `run` and by every single-stage command. A key with a default depends on the stages run."""

    fingerprint: str
    recipe: JsonObject  # the resolved settings, whose models belong to the packages above this one
    versions: dict[str, str]
    inputs: list[InputSummary]
    crawls: list[CrawlSummary]
    max_pages: int | None
    against: list[str]
    damage: dict[str, str]  # the error, by file name
    documents: DocumentCounts
    stages: list[StageSummary]
    sources: dict[str, SourceSummary]
    time: TimeSummary
    origin_files: list[str] = []
    provenance: Provenance | None = None
    classifier: ClassifierSummary | None = None
    dedup: DedupSummary | None = None
    signatures: dict[str, int | str] | None = None
    splits: dict[str, dict[str, SplitCounts]] = {}  # by split, then by source
    validation_window_words: int | None = None  # no validation document shares this many with a training row
    masked: dict[str, int] = {}
    tokens: int | None = None
    updates: list[UpdateSummary] = []

    def list_origin_files(self) -> list[str]:
        """Return every file name that an origin in this run can refer to."""
        return self.origin_files or [summary.name for summary in self.inputs]


class MixManifest(Manifest):
    """Written by `mix`. `splits`, `sequences`, `leftover_tokens` and `dropped` are keyed by split."""

    versions: dict[str, str]
    runs: list[MixInput]
    seed: int
    sequence_length: int
    tokens_asked: int | None
    tokenizer: TokenizerSummary
    group_by: str | None = None
    repeat: str | None = None
    sources: dict[str, MixSourceSummary]  # by group, with `group_by`
    splits: dict[str, dict[str, SplitCounts]]
    sequences: dict[str, int]
    tokens: int
    leftover_tokens: dict[str, int]
    dropped: dict[str, dict[str, int]]


class ExportManifest(Manifest):
    """Written by `export`."""

    format: str
    run: str
    dtype: str | None
    splits: dict[str, ExportSplitSummary]


def _copy_key_order(value: Any, template: Any) -> Any:
    """Return `value` with the keys of its nested objects in the order that they have in `template`."""
    if isinstance(value, dict) and isinstance(template, dict):
        return {
            key: _copy_key_order(value[key], template.get(key)) for key in template | value if key in value
        }
    if isinstance(value, list) and isinstance(template, list) and len(value) == len(template):
        return list(map(_copy_key_order, value, template, strict=True))
    return value
