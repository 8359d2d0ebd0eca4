"""Resolve an `--input` to its files, and validate them before a run starts."""

import contextlib
import posixpath
import re
from collections.abc import Sequence

from corpus.errors import CorruptFileError, CrawlmillError
from corpus.io import filesystem, streams
from corpus.io.listing import ListedFile, list_url
from corpus.readers import formats, json_reader, run_outputs
from corpus.readers.settings import InputSettings
from corpus.readers.splits import FileFormat, InputFile

# Files that accompany data and contain no documents: markers, checksums, indexes, images and metadata.
_SIDECAR_NAME = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(started|committed)_\d+|Thumbs\.db|desktop\.ini|(md5|sha\d+)sums(\.txt)?"
    r"|dataset_(infos?|dict)\.json|~\$.*|.*_\$folder\$"
    r"|.*\.(crc|md5|sha\d*|cdxj?|idx|paths|lock|png|jpe?g|gif|svg|webp)(\.gz)?",
    re.IGNORECASE,
)
_DOCUMENTATION_NAME = re.compile(r"(readme|licen[cs]e|notice|copying)(\.(md|txt|rst))?", re.IGNORECASE)


def list_files(path: str, settings: InputSettings | None = None) -> list[InputFile]:
    """Return the input files of a file, directory, glob or URL, sorted by name.

    The output directory of a run contributes only the documents that its manifest lists.
    """
    settings = settings or InputSettings()
    if not path.strip():
        raise CrawlmillError("An input's path is empty. Pass a file, directory, glob or URL.")
    url = filesystem.normalize_url(path)
    listing = list_url(url, settings)
    other_files = listing.files
    input_files: list[InputFile] = []
    for directory, manifest in run_outputs.find_run_directories(listing).items():
        name_prefix = directory[len(listing.root) + 1 :]
        other_files = [file for file in other_files if not file.name.startswith(name_prefix)]
        input_files += run_outputs.list_published_files(directory, name_prefix, manifest)
    if listing.is_directory or len(other_files) > 1:
        other_files = _exclude_sidecar_files(other_files)

    # A run's files that are selected individually also keep their origin and source.
    published_urls = run_outputs.find_published_urls(other_files)
    for file in other_files:
        is_published = file.url in published_urls
        file_format = "published" if is_published else _detect_format(file, listing.is_directory, settings)
        input_files.append(InputFile(file.url, file.name, file.size, file.version, file_format))
    if not input_files:
        raise CrawlmillError(
            f"{filesystem.redact_url(url)} contains no documents. Pass {formats.SUPPORTED_FORMATS} files."
        )
    return sorted(input_files, key=lambda file: file.name)


def _detect_format(file: ListedFile, is_from_directory: bool, settings: InputSettings) -> FileFormat:
    """Return the file's format. In a directory, text with another extension, such as code, is an error."""
    file_format = formats.detect_file_format(file.url, settings)
    if is_from_directory and file_format == "text" and not formats.has_text_extension(file.url):
        raise CrawlmillError(
            f"{file.url} does not have the extension of {formats.SUPPORTED_FORMATS}.\n"
            "Move it out of the directory, or select files with a glob such as 'data/*.txt'."
        )
    return file_format


def _exclude_sidecar_files(files: list[ListedFile]) -> list[ListedFile]:
    """Return `files` without sidecars, and without README and license files unless all the data is text."""
    names = {file.name for file in files}

    def is_sidecar(name: str) -> bool:
        directory, base_name = posixpath.split(name)
        if base_name == "state.json":  # written by `datasets`
            return posixpath.join(directory, "dataset_info.json") in names
        return bool(_SIDECAR_NAME.fullmatch(base_name))

    candidates = [file for file in files if not is_sidecar(file.name)]
    data_files = [
        file for file in candidates if not _DOCUMENTATION_NAME.fullmatch(posixpath.basename(file.name))
    ]
    is_text_corpus = all(formats.has_text_extension(file.url) for file in data_files)
    return candidates if is_text_corpus else data_files


def validate_file(file: InputFile, settings: InputSettings) -> None:
    """Raise CrawlmillError if the start of `file` shows a usage error. The run itself reports corruption."""
    with contextlib.suppress(CorruptFileError):
        # Deferred imports: listing files needs neither warcio nor pyarrow.
        if file.file_format == "archive":
            from corpus.warc.pages import validate_archive

            validate_archive(file, settings)
        else:
            from corpus.readers.documents import validate_text_column

            validate_text_column(file, settings)


def validate_files(files: Sequence[InputFile], settings: InputSettings) -> None:
    """Raise CrawlmillError if the start of any of `files`, which are of one source, shows a usage error."""
    for file in files:
        validate_file(file, settings)
    if any(file.file_format != "archive" for file in files):
        from corpus.readers.documents import check_text_fields

        with contextlib.suppress(CorruptFileError):
            check_text_fields(files, settings)


def can_split(file: InputFile) -> bool:
    """Return whether splits of `file` can be read independently. For JSON, this reads the file's start."""
    if not file.size or filesystem.is_http_url(file.url):  # an HTTP server may ignore Range
        return False
    match file.file_format:
        case "parquet" | "published":
            return True
        case "archive":
            return filesystem.is_local(file.url)
        case "json":
            with (
                contextlib.suppress(CorruptFileError),
                streams.open_decompressed(file.url, InputSettings()) as reader,
            ):
                return not reader.is_compressed and json_reader.is_utf8_jsonl(streams.buffer_stream(reader))
    return False
