"""Resolves --against: earlier runs whose signatures can be used as they are, and files that must be read."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Self

from corpus.artifacts import Artifact
from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.filesystem import FileEntry
from corpus.manifest import HistoryEntry, RunManifest, UpdateSummary
from corpus.manifest_reader import find_manifest
from dedup.minhash import get_signature_parameters
from dedup.settings import DedupSettings
from filters.blocklist import Blocklist
from filters.settings import BlockSettings, MaskSettings
from jobs.formatting import format_count
from jobs.planning.context import PlanningContext
from jobs.planning.inputs import SourceFile, list_paths
from jobs.stages.dedup import originals
from jobs.stages.dedup.sources import NO_MASK, SignedPartition
from jobs.store.blocked_urls import BlockedUrlChecker
from jobs.store.partitions import Partition


@dataclasses.dataclass(frozen=True)
class SignedRun:
    """An earlier run that published the signatures of its output, or originals/, or both."""

    directory: str
    files: dict[str, FileEntry]  # of documents that have signatures
    originals_files: dict[str, FileEntry]
    mask: MaskSettings

    def iter_partitions(self) -> Iterator[SignedPartition]:
        """Yield each published file as a partition, with the URL of its signatures."""
        for path, entry in self.files.items():
            signatures_url = f"{self.directory}/signatures/{path.rpartition('/')[2]}"
            yield SignedPartition(self._create_partition(path, entry), signatures_url)

    def iter_originals(self) -> Iterator[SignedPartition]:
        for path, entry in self.originals_files.items():
            partition = self._create_partition(path, entry)
            yield SignedPartition(partition, partition.url, is_originals=True)

    def _create_partition(self, path: str, entry: FileEntry) -> Partition:
        return Partition(entry["sha256"], f"{self.directory}/{path}", entry["rows"], entry["text_bytes"])


@dataclasses.dataclass(frozen=True)
class AgainstCorpus:
    """What a search compares its input with."""

    unsigned: Sequence[Partition] = ()
    signed: Sequence[SignedPartition] = ()
    mask: MaskSettings = NO_MASK  # is applied to the input and to `unsigned`, as it was to `signed`
    blocklist: Artifact | None = None  # blocked documents are compared, but the report must not quote them

    @classmethod
    def from_runs(
        cls,
        runs: Sequence[SignedRun],
        unsigned: Sequence[Partition],
        mask: MaskSettings,
        blocklist: Artifact | None,
    ) -> Self:
        """A run's signatures are recomputed if it masked less than `mask`."""
        return cls(
            unsigned=[
                *unsigned,
                *(signed.partition for run in runs if run.mask != mask for signed in run.iter_partitions()),
            ],
            signed=[
                *(signed for run in runs if run.mask == mask for signed in run.iter_partitions()),
                *(signed for run in runs for signed in run.iter_originals()),
            ],
            mask=mask,
            blocklist=blocklist,
        )

    def is_blocked(self, url: str | None) -> bool:
        return bool(self.blocklist and Blocklist(self.blocklist.get_local_path()).get_drop_reason(url, False))


@dataclasses.dataclass(frozen=True)
class ResolvedAgainst:
    unsigned_files: list[SourceFile]
    signed_runs: list[SignedRun]
    mask: MaskSettings  # everything that any of the earlier runs masked
    notes: list[str]


def resolve_against(context: PlanningContext) -> ResolvedAgainst:
    unsigned_files = []
    signed_runs = []
    masks: list[MaskSettings] = []
    notes = []
    for path in dict.fromkeys(context.options.against):
        files = list_paths([path], context.recipe.input, context.output_directory)
        for directory, manifest in _find_runs(files).items():
            updates = [update for command in _list_commands(manifest) for update in command.updates]
            require_takedown_lists(directory, updates, context.recipe.block)
            if context.takedown_list and any(update.blocklist_sha256 for update in updates):
                checker = BlockedUrlChecker.from_settings(directory, manifest, context.recipe.block)
                checker.check_dropped()
                checker.check_history()
            masks += map(_get_mask, _list_commands(manifest))
            originals_files = {}
            if directory == filesystem.normalize_url(path):
                run = _open_signed_run(directory, manifest, files, context.recipe.dedup)
                signed_runs.append(run)
                originals_files = run.originals_files
                files = [] if run.files else files
            if cut_count := _count_cuts_without_originals(manifest, originals_files):
                notes.append(
                    f"Only the pieces of {format_count(cut_count, 'cut document')} of "
                    f"{filesystem.redact_url(directory)} were compared, "
                    "so uncut copies may remain. Pass --against the uncut input, or an "
                    "output directory that has originals/ with the same dedup settings."
                )
        unsigned_files += files
    return ResolvedAgainst(unsigned_files, signed_runs, _merge_masks(masks), notes)


def require_takedown_lists(directory: str, updates: Sequence[UpdateSummary], settings: BlockSettings) -> None:
    """Raise CrawlmillError if `settings` lacks a block list that one of `updates` applied to the run.

    The updates kept only the blocked documents' digests, so an edited version would be published again.
    """
    options = []
    for name in ("urls", "domains"):
        configured_paths = getattr(settings, name)
        applied_paths = [path for update in updates for path in update.recipe["block"].get(name, [])]
        if missing_paths := _find_missing_lists(applied_paths, configured_paths):
            paths = map(filesystem.redact_url, [*configured_paths, *missing_paths])
            options.append(f"--set block.{name}={','.join(paths)}")
    if options:
        raise CrawlmillError(
            f"{filesystem.redact_url(directory)} or its input was updated with a block list, and this run "
            f"could publish the blocked documents again.\nAdd {' '.join(options)}."
        )


def _find_missing_lists(applied_paths: Sequence[str], configured_paths: Sequence[str]) -> list[str]:
    """Return the `applied_paths` that `configured_paths` lacks.

    A local list that no longer exists is assumed to have been moved or merged into a configured one.
    """
    configured_urls = {
        filesystem.redact_url(filesystem.resolve_links(filesystem.normalize_url(path)))
        for path in configured_paths
    }
    return [
        path
        for path in dict.fromkeys(applied_paths)
        if filesystem.resolve_links(path) not in configured_urls
        and not (configured_paths and filesystem.is_local(path) and not filesystem.path_exists(path))
    ]


def _find_runs(files: Iterable[SourceFile]) -> dict[str, RunManifest]:
    """Return the manifest of each run that published any of `files`, by its directory."""
    urls = (source_file.file.url for source_file in files if source_file.file.file_format == "published")
    directories = dict.fromkeys(url.rsplit("/", 2)[0] for url in urls)
    manifests = {directory: find_manifest(directory) for directory in directories}
    return {
        directory: manifest for directory, manifest in manifests.items() if isinstance(manifest, RunManifest)
    }


def _list_commands(manifest: RunManifest) -> list[HistoryEntry]:
    """Return the commands behind the run's output, with the run's own last."""
    return [*manifest.history, HistoryEntry.from_manifest(manifest)]


def _get_mask(command: HistoryEntry) -> MaskSettings:
    """Return the masking that `command` applied to its text. Only the stage `tokenize` masks."""
    has_tokenize = any(stage.name == "tokenize" for stage in command.stages)
    return MaskSettings.model_validate(command.recipe["mask"]) if has_tokenize else NO_MASK


def _count_cuts_without_originals(manifest: RunManifest, paths: Collection[str]) -> int:
    """Return the documents that were cut by the commands of which `paths` has no file of originals/."""
    return sum(
        command.documents.cut
        for index, command in enumerate(_list_commands(manifest))
        if not originals.select_command_files(manifest, index).keys() & paths
    )


def _merge_masks(masks: Sequence[MaskSettings]) -> MaskSettings:
    return MaskSettings(
        emails=any(mask.emails for mask in masks), ip_addresses=any(mask.ip_addresses for mask in masks)
    )


def _open_signed_run(
    directory: str, manifest: RunManifest, files: Sequence[SourceFile], settings: DedupSettings
) -> SignedRun:
    """Return the run's signatures, if it has any, and the originals that are comparable under `settings`."""
    signed_files = {}
    if manifest.signatures:
        _check_parameters(directory, manifest, settings, files[0].file.url.rpartition("/")[0])
        _check_files_exist(directory, manifest, "signatures")
        signed_files = {source_file.file.name: manifest.files[source_file.file.name] for source_file in files}
    _check_files_exist(directory, manifest, originals.SUBDIRECTORY)
    commands = _list_commands(manifest)
    originals_files: dict[str, FileEntry] = {}
    for index, command in enumerate(commands):
        command_files = originals.select_command_files(manifest, index)
        if command_files and _has_same_hashes(command, settings):
            originals_files |= command_files
    return SignedRun(directory, signed_files, originals_files, _get_mask(commands[-1]))


def _has_same_hashes(command: HistoryEntry, settings: DedupSettings) -> bool:
    command_settings = DedupSettings.model_validate(command.recipe["dedup"])
    return get_signature_parameters(command_settings) == get_signature_parameters(settings)


def _check_parameters(
    directory: str, manifest: RunManifest, settings: DedupSettings, text_directory: str
) -> None:
    stored_parameters = manifest.signatures or {}
    for name, value in get_signature_parameters(settings).items():
        if stored_parameters.get(name) != value:
            raise CrawlmillError(
                f"The signatures in {directory} have {name} = {stored_parameters.get(name)}, and this run's "
                f"have {value}.\nUse the same dedup settings, or recompute them: --against {text_directory}"
            )


def _check_files_exist(directory: str, manifest: RunManifest, subdirectory: str) -> None:
    """Raise CrawlmillError if a file that the manifest lists in `subdirectory` is missing."""
    existing_names = filesystem.list_file_sizes(f"{directory}/{subdirectory}")
    for path in manifest.files:
        parent, _, name = path.partition("/")
        if parent == subdirectory and name not in existing_names:
            raise CrawlmillError(f"{directory}/{path} is missing. Restore it, or repeat that run.")
