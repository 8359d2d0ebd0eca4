"""Lists and validates a run's input files, and names them so that no two documents share an origin."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Sequence

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.errors import translate_read_errors
from corpus.manifest import MANIFEST_FILE, RunManifest
from corpus.manifest_reader import read_manifest
from corpus.readers import discovery
from corpus.readers.settings import InputSettings, SourceSettings
from corpus.readers.splits import InputFile
from corpus.schema import CRAWL_SOURCE
from corpus.warc import commoncrawl
from corpus.warc.commoncrawl import Crawl
from jobs.planning.options import RunOptions
from jobs.planning.recipe import Recipe
from jobs.spark import session
from jobs.store.cache_keys import hash_values

VALIDATED_FILE_COUNT = 3  # files of each path whose first bytes are checked before Spark starts
MAX_LOCAL_CRAWL_FILES = 100  # a local run needs --all to read more of a snapshot


@dataclasses.dataclass(frozen=True)
class SourceFile:
    file: InputFile
    source: str
    origin_prefix: str = ""  # needed where another input has a file of the same name
    estimated_bytes: int = (
        commoncrawl.TYPICAL_FILE_BYTES
    )  # if the file's size is unknown; it changes no result

    def get_cache_key(self) -> tuple[InputFile, str, str]:
        return self.file, self.source, self.origin_prefix

    @property
    def name(self) -> str:
        """The name in its documents' origins and in the manifest."""
        return self.origin_prefix + self.file.name

    @property
    def weight(self) -> int:
        return self.estimated_bytes if self.file.size is None else self.file.size

    @property
    def is_archive(self) -> bool:
        return self.file.file_format == "archive"


@dataclasses.dataclass(frozen=True)
class InputListing:
    files: list[SourceFile]
    origin_files: list[str]  # every file name that an origin can refer to, also through earlier runs
    crawls: dict[str, Crawl] = dataclasses.field(default_factory=dict)  # by the URL of its copy in work/


@dataclasses.dataclass(frozen=True)
class _FileGroup:
    """The files of one --input, --source or --crawl."""

    source: str
    label: str  # the base of its origin prefix, if it needs one
    files: list[InputFile]
    estimated_bytes: int = commoncrawl.TYPICAL_FILE_BYTES  # of each file whose size is unknown


def list_run_inputs(options: RunOptions, recipe: Recipe, output_directory: str) -> InputListing:
    """Return the files of --crawl, --input and --source, in that order."""
    crawls = _list_crawls(options, recipe, output_directory)
    _check_crawl_size(options, recipe, crawls.values())
    paths = [(CRAWL_SOURCE, path) for path in options.inputs]
    paths += [(validate_source_name(name), path) for name, path in options.sources]
    groups = [
        _FileGroup(
            CRAWL_SOURCE, crawl.id, crawl.files, commoncrawl.estimate_file_bytes(crawl.files[0], recipe.input)
        )
        for crawl in crawls.values()
    ]
    listings = [
        (source, options.stored_inputs.get(path) or _list_files(path, recipe.input, output_directory))
        for source, path in paths
    ]
    _check_source_settings(recipe, listings)
    groups += [
        _create_group(source, files, recipe.input, recipe.sources.get(source)) for source, files in listings
    ]
    return dataclasses.replace(_assign_origin_prefixes(groups), crawls=crawls)


def list_paths(paths: Sequence[str], settings: InputSettings, output_directory: str) -> list[SourceFile]:
    """Return the files of an auxiliary input, such as --against or quality.references."""
    groups = [
        _create_group(CRAWL_SOURCE, _list_files(path, settings, output_directory), settings) for path in paths
    ]
    return _assign_origin_prefixes(groups).files


def get_run_directory(file: InputFile) -> str:
    """Return the output directory in which an earlier command published `file`, or "" for any other file."""
    return file.url.rsplit("/", 2)[0] if file.file_format == "published" else ""


def has_remote_snapshot_file(files: Iterable[SourceFile], names: Collection[str]) -> bool:
    """Return whether one of the `files` with these `names` can be repaired without getting a new version."""
    return any(item.name in names and item.file.is_remote_snapshot_file for item in files)


def check_not_nested(url: str, output_directory: str) -> None:
    if not url:
        return
    input_prefix = filesystem.resolve_links(url).rstrip("/") + "/"
    output_prefix = filesystem.resolve_links(output_directory) + "/"
    if input_prefix.startswith(output_prefix) or output_prefix.startswith(input_prefix):
        raise CrawlmillError(
            f"The output directory {output_directory} and the input {filesystem.redact_url(url)} overlap, so "
            "the run would read its own output.\nSet --out to a separate directory."
        )


def validate_source_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,63}", name) or name.lower() == CRAWL_SOURCE:
        raise CrawlmillError(
            f"{name[:80]!r} cannot name a curated source.\nUse letters, digits, `_`, `-` and `.`, as in "
            f"--source books=PATH; `{CRAWL_SOURCE}` is reserved for --input."
        )
    return name


def _list_crawls(options: RunOptions, recipe: Recipe, output_directory: str) -> dict[str, Crawl]:
    """An unfinished run keeps its saved file lists, since `latest` and the current month's news change."""
    with translate_read_errors(output_directory):
        is_resumed = options.crawls and not filesystem.path_exists(f"{output_directory}/{MANIFEST_FILE}")
    crawls = {}
    for name in dict.fromkeys(options.crawls):
        arguments = (name, options.crawl_root, options.limit, recipe.seed)
        url = f"{output_directory}/work/crawls/{hash_values(*arguments)}.json"
        saved_crawl = _read_saved_crawl(url) if is_resumed else None
        crawls[url] = saved_crawl or commoncrawl.list_crawl(*arguments, recipe.input)
    return crawls


def _read_saved_crawl(url: str) -> Crawl | None:
    if not filesystem.path_exists(url):
        return None
    content = filesystem.read_json(url)
    files = [InputFile(**fields) for fields in content["files"]]
    if any(file.size is not None for file in files):  # files on a disk may have changed
        return None
    return Crawl(content["id"], files, content["total_files"])


def _check_crawl_size(options: RunOptions, recipe: Recipe, crawls: Collection[Crawl]) -> None:
    if options.limit or options.max_pages or options.all_files or options.dry_run or options.on_cluster:
        return
    file_count = sum(len(crawl.files) for crawl in crawls)
    if file_count > MAX_LOCAL_CRAWL_FILES and session.is_local(recipe.spark):
        raise CrawlmillError(
            f"This would read {file_count:,} files of about 1.1 GB each on one machine.\n"
            "Pass --limit N or --max-pages N to read a part, or --all to confirm."
        )


def _list_files(path: str, settings: InputSettings, output_directory: str) -> list[InputFile]:
    if path.strip():
        check_not_nested(filesystem.normalize_url(path), output_directory)
    files = discovery.list_files(path, settings)
    for file in files:
        if file.url.startswith(f"{output_directory}/"):  # a glob reaches into it
            check_not_nested(file.url, output_directory)
    return files


def _create_group(
    source: str,
    files: list[InputFile],
    settings: InputSettings,
    source_settings: SourceSettings | None = None,
) -> _FileGroup:
    """Return the files with their source's settings, after validating the first few."""
    if source_settings:
        files = [dataclasses.replace(file, text_column=source_settings.text_column) for file in files]
    try:
        discovery.validate_files(files[:VALIDATED_FILE_COUNT], settings)
    except CrawlmillError as error:
        if source == CRAWL_SOURCE:
            raise
        raise CrawlmillError(
            str(error).replace("--set input.text_", f"--set sources.{source}.text_")
        ) from None
    root = files[0].url.removesuffix(files[0].name).rstrip("/")
    return _FileGroup(source, root.rpartition("/")[2] if source == CRAWL_SOURCE else source, files)


def _check_source_settings(recipe: Recipe, listings: Sequence[tuple[str, list[InputFile]]]) -> None:
    """Reject the settings of a source that is not given, unless a chain of commands may have read it."""
    source_names = {source for source, _ in listings}
    is_chained = any(file.file_format == "published" for _, files in listings for file in files)
    for name in map(validate_source_name, recipe.sources):
        if name not in source_names and not is_chained:
            raise CrawlmillError(
                f"sources.{name} is set, but there is no such source.\n"
                f"Pass --source {name}=PATH, or remove sources.{name}."
            )


def _assign_origin_prefixes(groups: Sequence[_FileGroup]) -> InputListing:
    """Return each file once, with a prefix if an earlier group already uses its name."""
    source_files: list[SourceFile] = []
    sources_by_url: dict[str, str] = {}
    origin_files: dict[str, None] = {}  # an ordered set
    for group in groups:
        files_by_run = collections.defaultdict(list)
        for file in group.files:
            if _register_file(file, group.source, sources_by_url):
                files_by_run[get_run_directory(file)].append(file)
        for run_directory, files in files_by_run.items():
            names = _read_origin_files(run_directory) if run_directory else [file.name for file in files]
            prefix = _choose_prefix(run_directory.rpartition("/")[2] or group.label, names, origin_files)
            origin_files.update(dict.fromkeys(prefix + name for name in names))
            source_files += [SourceFile(file, group.source, prefix, group.estimated_bytes) for file in files]
    return InputListing(source_files, list(origin_files))


def _register_file(file: InputFile, source: str, sources_by_url: dict[str, str]) -> bool:
    """Record the file's source, and return False if the file was already listed."""
    url = filesystem.resolve_links(file.url)
    is_new = url not in sources_by_url
    if sources_by_url.setdefault(url, source) != source:
        raise CrawlmillError(
            f"{filesystem.redact_url(file.url)} is in two sources, {sources_by_url[url]} and {source}.\n"
            "Pass it once, or move it out of the other source's directory."
        )
    return is_new


def _choose_prefix(label: str, names: Sequence[str], used_names: Collection[str]) -> str:
    candidates = itertools.chain(["", f"{label}/"], (f"{label}-{number}/" for number in itertools.count(2)))
    return next(prefix for prefix in candidates if not any(prefix + name in used_names for name in names))


def _read_origin_files(run_directory: str) -> list[str]:
    manifest = read_manifest(run_directory)
    if not isinstance(manifest, RunManifest):
        return []
    return manifest.list_origin_files()
