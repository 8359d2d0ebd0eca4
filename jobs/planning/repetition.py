"""`--recipe RUN/manifest.json`: repeats a run, and reports whatever changed since it was made."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.errors import translate_read_errors
from corpus.manifest import FileVersion, JsonObject, Provenance, RunManifest, UpdateSummary
from corpus.warc.commoncrawl import Crawl
from filters.blocklist import REASONS_BY_LIST, compile_blocklist, compute_list_checksums
from filters.settings import BlockSettings
from filters.step_reads import MISSING, compute_checksum
from jobs.planning.options import RunOptions
from jobs.planning.provenance import (
    AGAINST_GROUP,
    CRAWL_GROUP,
    INPUT_GROUP,
    REFERENCES_GROUP,
    get_group_name,
    hash_input_file,
)
from jobs.planning.recipe import Recipe, build_recipe
from jobs.planning.recorded_run import (
    get_provenance,
    get_recorded_recipe,
    list_decontamination_settings,
    read_run_manifest,
)
from jobs.store.blocked_urls import BlockedUrlChecker
from jobs.store.cache_keys import get_library_versions

_MAX_LISTED_VERSIONS = 5


@dataclasses.dataclass(frozen=True)
class Repetition:
    """What the user passes replaces the recorded value, and so is not compared with it."""

    url: str  # of the manifest
    manifest: RunManifest
    provenance: Provenance
    options: RunOptions  # as the user passed them

    @classmethod
    def from_options(cls, options: RunOptions) -> Self:
        assert options.recipe
        url = filesystem.normalize_url(options.recipe)
        manifest = read_run_manifest(url)
        return cls(filesystem.redact_url(url), manifest, get_provenance(manifest), options)

    @property
    def _replaces_crawled_input(self) -> bool:
        return bool(self.options.inputs or self.options.crawls or self.options.sample)

    @property
    def _has_update_benchmarks(self) -> bool:
        return any(update.benchmarks for update in self.manifest.updates)

    @property
    def _used_default_classifier(self) -> bool:
        quality = self.manifest.recipe["quality"]
        has_other_scores = any(quality.get(key) for key in ("model", "references", "column"))
        has_filter_stage = any(stage.name == "filter" for stage in self.manifest.stages)
        return has_filter_stage and quality["rule"] != "off" and not has_other_scores

    def merge_options(self, uses_against: bool) -> RunOptions:
        """Return the user's options, completed with the recorded ones."""
        options = self.options
        recorded = self.provenance
        if not self._replaces_crawled_input:
            crawls = [crawl.id for crawl in self.manifest.crawls]
            options = dataclasses.replace(
                options, inputs=recorded.inputs, crawls=crawls, sample=recorded.sample
            )
        if options.crawls:
            options = dataclasses.replace(
                options,
                limit=recorded.limit if options.limit is None and not options.all_files else options.limit,
                all_files=options.all_files or (recorded.all_files and not self._replaces_crawled_input),
                crawl_root=options.crawl_root or recorded.crawl_root,
            )
        elif options.limit is not None or options.crawl_root:
            raise CrawlmillError(
                f"--limit and --crawl-root require --crawl, which the run of {self.url} did not have.\n"
                "To read part of an --input, pass --max-pages N."
            )
        return dataclasses.replace(
            options,
            sources=self._merge_sources(),
            max_pages=options.max_pages or recorded.max_pages,
            against=options.against or (self.manifest.against if uses_against else ()),
        )

    def load_recipe(self, benchmarks: Mapping[str, str | None]) -> Recipe:
        """Return the recorded recipe, with the user's settings and the paths of `benchmarks`."""
        values = get_recorded_recipe(self.manifest)
        for name, settings in values["benchmarks"].items():
            if benchmarks.get(name) or self._is_overridden(f"benchmarks.{name}.path"):
                settings["revision"] = None
        if self._has_update_benchmarks:
            values["decontaminate"] = self._merge_decontamination_settings()
        return build_recipe(values, self.options.settings, benchmarks)

    def check_files(self, current: Provenance, crawls: Sequence[Crawl]) -> None:
        """Raise CrawlmillError unless the inputs are known to be those of the recorded run."""
        for group, recorded_files in self.provenance.files.items():
            if group not in self._list_replaced_groups() and group in current.files:
                self._check_group(group, recorded_files, current.files[group])
        if not self._replaces_crawled_input:
            total_counts = {crawl.id: crawl.total_files for crawl in crawls}
            for crawl in self.manifest.crawls:
                if total_counts[crawl.id] != crawl.total_files:
                    change = f"{crawl.id} has {total_counts[crawl.id]:,} files, not {crawl.total_files:,}"
                    raise self._create_error(change, "--crawl")

    def check_checksums(self, current: Mapping[str, str]) -> None:
        """Raise CrawlmillError if the content of a setting's files differs. `current` is by setting."""
        recorded = dict(self.provenance.checksums)
        for name in self._list_updated_block_lists():
            recorded.pop(f"block.{name}", None)  # see check_block_lists
        if "steps" in current and not self._is_overridden("steps"):
            for path, checksum in self.provenance.step_files.items():
                if compute_checksum(path) not in (checksum, MISSING):  # the step reports a missing file
                    raise self._create_error(f"{path}, which a step reads, has changed", "--set steps=VALUE")
        for name in self.options.parse_benchmarks():
            recorded.pop(f"benchmarks.{name}", None)
        for key, checksum in recorded.items():
            if current.get(key, checksum) == checksum:
                continue
            if key.startswith("benchmarks."):
                if not (self._is_overridden(f"{key}.path") or self._is_overridden(f"{key}.revision")):
                    option = f"--benchmark {key.removeprefix('benchmarks.')}"
                    raise self._create_error(f"the content of {key} has changed", option)
            elif not self._is_overridden(key):
                raise self._create_error(f"the content of {key} has changed", f"--set {key}=VALUE")

    def check_block_lists(self, current: BlockSettings) -> str | None:
        """Raise CrawlmillError if `current` would restore a document that an updated run blocked.

        Users extend a list and apply it again, so a list that has only changed returns a warning.
        """
        updates = [update for update in self.manifest.updates if update.blocklist_sha256]
        if not updates:
            return None
        updated_names = self._list_updated_block_lists()
        is_replaced = any(self._is_overridden(f"block.{name}") for name in updated_names)
        changed_reasons = [
            REASONS_BY_LIST[name] for name in updated_names if self._has_original_list_changed(name)
        ]
        if not (is_replaced or changed_reasons or any(map(_have_lists_changed, updates))):
            return None
        directory = filesystem.normalize_url(self.options.recipe or "").rpartition("/")[0]
        checker = BlockedUrlChecker.from_settings(directory, self.manifest, current)
        is_verified = checker.check_dropped(changed_reasons)
        if is_replaced:
            return None
        if not is_verified:
            raise self._create_error("a block list has changed", f"--set block.{updated_names[0]}=PATH")
        return "Warning: a block list has changed since it was applied, but still matches what it dropped."

    def iter_warnings(self, uses_benchmarks: bool) -> Iterator[str]:
        """Yield a line for each other reason why the result may differ from the recorded run's."""
        manifest = self.manifest
        if manifest.command != self.options.command:
            yield f"Warning: {self.url} was written by `{manifest.command}`, not by `{self.options.command}`."
        if manifest.updates:
            yield (
                "Warning: that run was updated afterwards. The block lists and benchmarks of its updates now "
                "apply from the start, so results may differ."
            )
        if self._has_update_benchmarks and not uses_benchmarks:
            yield (
                f"Warning: `{self.options.command}` does not apply the benchmarks of that run's updates. "
                "Pass them to `crawlmill update` afterwards."
            )
        if manifest.provenance is None:
            yield (
                f"Warning: {self.url} is from an earlier crawlmill, whose results may differ. It records "
                "only the sizes of the inputs, and no checksum of block lists, models or steps."
            )
            if self._used_default_classifier and not self._is_overridden("quality"):
                yield (
                    "Warning: that run used an earlier default classifier, so other documents will be kept. "
                    "For its scores, set quality.model to a copy of that version's filters/starter.model."
                )
        changed_versions = [
            f"{name} {manifest.versions[name]} is now {version}"
            for name, version in get_library_versions().items()
            if manifest.versions.get(name, version) != version
        ]
        if changed_versions:
            yield f"Warning: results may differ, as {', '.join(changed_versions[:_MAX_LISTED_VERSIONS])}."

    def reject_replacement(self, output_directory: str, plan_key: str) -> None:
        """A run deletes its directory's manifest, without which the same command could not resume."""
        manifest_directory = filesystem.resolve_links(self.url).rpartition("/")[0]
        is_same_directory = manifest_directory == filesystem.resolve_links(output_directory)
        if (
            is_same_directory
            and self.url.endswith("/manifest.json")
            and plan_key != self.manifest.fingerprint
        ):
            raise CrawlmillError(
                f"--recipe {self.url} is in the output directory, so this run would replace it.\n"
                f"Set --out to another directory, and pass --reuse {output_directory}."
            )

    def _merge_decontamination_settings(self) -> JsonObject:
        """Raise CrawlmillError for a setting that differs between benchmarks and is not overridden."""
        *earlier_settings, settings = list_decontamination_settings(self.manifest)
        for name, value in settings.items():
            other_values = [other[name] for other in earlier_settings if other[name] != value]
            if other_values and not self._is_overridden(f"decontaminate.{name}"):
                raise CrawlmillError(
                    f"The run of {self.url} and its updates used decontaminate.{name} = {other_values[0]} "
                    f"and {value}, but one command uses one value.\n"
                    f"Pass --set decontaminate.{name}=VALUE, or repeat the command and then each update."
                )
        return settings

    def _list_updated_block_lists(self) -> list[str]:
        """Return the names of the `block` settings to which an update added a file."""
        recipes = [update.recipe for update in self.manifest.updates]
        return [name for name in REASONS_BY_LIST if any(recipe["block"].get(name) for recipe in recipes)]

    def _has_original_list_changed(self, name: str) -> bool:
        """Return whether the command's own `block.{name}` has changed. False if the user replaced it."""
        checksum = self.provenance.checksums.get(f"block.{name}")
        if checksum is None or self._is_overridden(f"block.{name}"):
            return False
        paths = get_recorded_recipe(self.manifest.model_copy(update={"updates": []}))["block"][name]
        return compute_list_checksums(compile_blocklist(BlockSettings(**{name: paths})))[name] != checksum

    def _merge_sources(self) -> list[tuple[str, str]]:
        """Return the sources in their recorded order, on which origins and the order of rows depend."""
        pending = list(self.options.sources)
        replaced_names = {name for name, _ in pending}
        sources = []
        for name, path in self.provenance.sources:
            if name in replaced_names:
                sources += [source for source in pending if source[0] == name]
                pending = [source for source in pending if source[0] != name]
            else:
                sources.append((name, path))
        return sources + pending

    def _is_overridden(self, key: str) -> bool:
        """Return whether the user set `key`, a setting in it, or a table that contains it."""
        return any(
            f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}.") for name in self.options.settings
        )

    def _list_replaced_groups(self) -> list[str]:
        options = self.options
        resamples_crawl = options.limit or options.all_files or self._is_overridden("seed")
        is_replaced_by_group = {
            INPUT_GROUP: self._replaces_crawled_input,
            CRAWL_GROUP: self._replaces_crawled_input or options.crawl_root or resamples_crawl,
            AGAINST_GROUP: options.against,
            REFERENCES_GROUP: self._is_overridden(REFERENCES_GROUP),
            **{get_group_name(name): True for name, _ in options.sources},
        }
        return [group for group, is_replaced in is_replaced_by_group.items() if is_replaced]

    def _check_group(
        self, group: str, recorded: Mapping[str, FileVersion], current: Mapping[str, FileVersion]
    ) -> None:
        changes = [f"{url} is missing" for url in recorded if url not in current]
        if self.manifest.provenance:  # otherwise the files that --max-pages skipped were not recorded
            changes += [f"{url} is new" for url in current if url not in recorded]
        for url, version in recorded.items():
            if url in current and (change := _describe_change(url, version, current[url])):
                changes.append(f"{url} {change}")
        if changes:
            suffix = f" (and {len(changes) - 1:,} more)" if changes[1:] else ""
            option = f"--set {group}=PATH" if group == REFERENCES_GROUP else group
            raise self._create_error(changes[0] + suffix, option)

    def _create_error(self, change: str, option: str) -> CrawlmillError:
        return CrawlmillError(
            f"The run of {self.url} cannot be repeated: {change}.\n"
            f"Restore it, or pass {option} to use the current version."
        )


def _have_lists_changed(update: UpdateSummary) -> bool:
    compiled_lists = compile_blocklist(BlockSettings.model_validate(update.recipe["block"]))
    return hashlib.sha256(compiled_lists).hexdigest() != update.blocklist_sha256


def _describe_change(url: str, recorded: FileVersion, current: FileVersion) -> str | None:
    if current.bytes != recorded.bytes:
        return f"has {current.bytes} bytes, not {recorded.bytes}"
    if recorded.checksum:
        with translate_read_errors(url):
            return None if hash_input_file(url) == recorded.checksum else "has different content"
    if recorded.version not in (None, current.version):
        return "has another modification time or ETag, and no recorded checksum"
    return None
