"""Selection of a benchmark's files from a directory, a glob or a Hub repository."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from contamination.benchmarks import harness
from contamination.benchmarks.catalogue import BenchmarkSpec, normalize_name
from corpus.errors import CrawlmillError
from corpus.io import filesystem, listing
from corpus.readers.settings import InputSettings

# In order of preference, for a split that exists in several formats.
FORMATS = ("parquet", "arrow", "jsonl", "ndjson", "json", "csv", "tsv", "raw", "tokens", "txt")
DATA_FILE = re.compile(
    rf"(?P<stem>.*)\.(?P<format>{'|'.join(FORMATS)})(?:\.(?:gz|zst|zstd|bz2|xz))?", re.IGNORECASE
)
METADATA_FILE = re.compile(
    r"(^|/)(\.|__)|(^|/)(readme|licen[cs]e|requirements|dataset_infos?|dataset_dict|state)\.[^/]*$",
    re.IGNORECASE,
)
SHARD_SUFFIX = re.compile(r"(?<![^/_-])\d{4,5}(-of-\d{5}(-[0-9a-f]+)?)?$")
SPLIT_PATTERNS = {"train": "train|training", "validation": "validation|valid|val|dev", "test": "test"}
ANY_SPLIT_PATTERN = "|".join(SPLIT_PATTERNS.values())
MAX_LISTED_NAMES = 5


@dataclass(frozen=True, slots=True)
class BenchmarkFiles:
    urls: list[str]  # in reading order
    location: str  # what the manifest and error messages report
    commit: str | None = None  # set for a download


def resolve_files(url: str, spec: BenchmarkSpec | None, benchmark_name: str | None = None) -> list[str]:
    """Return the file at `url`, the files that it matches as a glob, or the benchmark's in a directory.

    Of a directory's harness logs, only those of `benchmark_name` are returned, unless it is None.
    """
    if filesystem.is_http_url(url):
        return [url]
    file_listing = listing.list_url(url, InputSettings())
    urls_by_name = {entry.name: entry.url for entry in file_listing.files}
    if file_listing.is_directory:
        names = _filter_data_files(urls_by_name)
        if log_names := [name for name in names if harness.parse_task_name(name)]:
            names = _select_logs(log_names, spec, benchmark_name) if benchmark_name else log_names
        else:
            names = _select_directory_files(names, spec)
    elif url in urls_by_name.values():
        return [url]
    else:
        # The listing includes the contents of matching directories, which may be other splits.
        pattern = url.removeprefix(f"{file_listing.root}/")
        names = [name for name in urls_by_name if PurePosixPath(name).full_match(pattern)]
    if not names:
        expected = f"the {spec.split} split" if spec and spec.split else "the examples"
        raise CrawlmillError(
            f"no file matches {expected} among: {_format_names(list(urls_by_name)) or 'none'}.\n"
            "Pass the path of the file."
        )
    return [urls_by_name[name] for name in names]


def select_hub_files(names: Iterable[str], spec: BenchmarkSpec) -> list[str]:
    """Return the names of the files of `spec.config` and `spec.split`, or an empty list."""
    data_names = _filter_data_files(names)
    if spec.file_name in data_names:
        return [spec.file_name]
    split_names = _filter_by_split(data_names, spec.split)
    config_names = _filter_by_config(split_names, spec)
    if spec.subjects and not config_names:
        config_names = split_names
    return _select_single_copy(config_names, spec)


def parse_subject(url: str) -> str:
    """Return `anatomy` for `anatomy_test.csv` or `anatomy/test-00000-of-00001.parquet`, else ""."""
    components = _strip_shard_suffix(url).split("/")[-3:]
    for component in reversed(components):
        subject = re.sub(rf"(^|[_-])({ANY_SPLIT_PATTERN})[_-]?$", "", component.lower())
        if subject:
            return "" if subject in ("all", "mmlu", "data") else subject
    return ""


def _select_directory_files(names: list[str], spec: BenchmarkSpec | None) -> list[str]:
    if spec is None:
        _check_unambiguous(names)
        return names
    if spec.file_name in names:
        return [spec.file_name]
    if len(names) == 1 and not _filter_by_split(names, "train"):
        return names
    if spec.config and not spec.subjects and not _filter_by_config(names, spec):
        # A subdirectory that is not named after a split belongs to another config.
        names = [name for name in names if re.fullmatch(rf"((data|{ANY_SPLIT_PATTERN})/)*[^/]*", name)]
    base_split = spec.split.partition("_")[0]
    names_without_split = [name for name in names if not _contains_word(name, ANY_SPLIT_PATTERN)]
    names = _filter_by_split(names, spec.split) or _filter_by_split(names, base_split) or names_without_split
    return _select_single_copy(_filter_by_config(names, spec) or names, spec)


def _select_logs(log_names: list[str], spec: BenchmarkSpec | None, benchmark_name: str) -> list[str]:
    """Return the logs of the benchmark's first task variant that has any, by exact task name."""
    tasks_by_name = {name: harness.parse_task_name(name) or "" for name in log_names}
    variants = [spec.list_tasks(template) for template in spec.task_templates] if spec else []
    for variant_tasks in (*variants, [benchmark_name]):
        expected_tasks = set(map(normalize_name, variant_tasks))
        if names := [name for name, task in tasks_by_name.items() if normalize_name(task) in expected_tasks]:
            return names
    raise CrawlmillError(
        f"no log is of its task; the logged tasks are {_format_names(sorted({*tasks_by_name.values()}))}.\n"
        "Name the benchmark after its task, or pass the logs as a file or a glob."
    )


def _check_unambiguous(names: list[str]) -> None:
    """Raise CrawlmillError if `names` includes several splits, or one file in several formats."""
    splits = [split for split in SPLIT_PATTERNS if _filter_by_split(names, split)]
    if len(splits) > 1:
        contents = "several splits"
    elif len(set(map(_get_stem, names))) < len(names):
        contents = "the same file in several formats"
    else:
        return
    raise CrawlmillError(
        f"the directory contains {contents}: {_format_names(names)}.\nPass one file or a glob."
    )


def _select_single_copy(names: list[str], spec: BenchmarkSpec) -> list[str]:
    """Return the shards of one copy of the split, in the preferred format."""
    preferred_format = min(map(_get_format, names), key=FORMATS.index, default="")
    names = [name for name in names if _get_format(name) == preferred_format]
    if spec.subjects:
        return names
    # Prefer test.jsonl to a variant such as test_socratic.jsonl.
    exact_matches = [name for name in names if _get_stem(name).rpartition("/")[2] == spec.split]
    names = exact_matches or names
    if len(set(map(_strip_shard_suffix, names))) > 1:
        raise CrawlmillError(f"several files match: {_format_names(names)}.\nPass one file or a glob.")
    return names


def _filter_data_files(names: Iterable[str]) -> list[str]:
    """Return the names of data files in natural order: `2.jsonl` precedes `10.jsonl`."""
    data_names = [name for name in names if DATA_FILE.fullmatch(name) and not METADATA_FILE.search(name)]
    return sorted(data_names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))


def _filter_by_split(names: list[str], split: str) -> list[str]:
    """Return the names that contain each word of `split`: `test_r1` also selects `R1/test.jsonl`."""
    patterns = [SPLIT_PATTERNS.get(word, word) for word in split.split("_") if word]
    return [name for name in names if all(_contains_word(name, pattern) for pattern in patterns)]


def _filter_by_config(names: list[str], spec: BenchmarkSpec) -> list[str]:
    if not spec.config:
        return names
    return [name for name in names if _contains_word(name, re.escape(spec.config))]


def _contains_word(name: str, pattern: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9])({pattern})(?![a-z0-9])", _get_stem(name), re.IGNORECASE))


def _get_stem(name: str) -> str:
    """Return a data file's path without its format and compression extensions."""
    match = DATA_FILE.fullmatch(name)
    return match["stem"] if match else name


def _get_format(name: str) -> str:
    match = DATA_FILE.fullmatch(name)
    return match["format"].lower() if match else ""


def _strip_shard_suffix(name: str) -> str:
    return SHARD_SUFFIX.sub("", _get_stem(name))


def _format_names(names: list[str]) -> str:
    listed = ", ".join(names[:MAX_LISTED_NAMES])
    omitted_count = len(names) - MAX_LISTED_NAMES
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed
