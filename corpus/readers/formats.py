"""Detect a file's format from its extension or, if that is unknown, from its first bytes."""

import codecs
import re

from corpus.errors import CrawlmillError
from corpus.io import streams
from corpus.io.filesystem import get_file_name, redact_url
from corpus.readers.settings import InputSettings
from corpus.readers.splits import FileFormat

SUPPORTED_FORMATS = "WARC, WET, ARC, JSONL, JSON, Parquet, Arrow, CSV, TSV or text"

_EXTENSIONS: dict[FileFormat, tuple[str, ...]] = {
    "archive": ("warc", "wet", "wat", "arc"),
    "json": ("jsonl", "ndjson", "jsonlines", "json"),
    "parquet": ("parquet", "parq", "pq"),
    "arrow": ("arrow", "feather"),
    "csv": ("csv",),
    "tsv": ("tsv", "tab"),
    "text": ("txt", "text", "md", "markdown", "rst", "lst"),
}
_FORMATS_BY_EXTENSION = {
    extension: file_format for file_format, extensions in _EXTENSIONS.items() for extension in extensions
}
_MAGIC_BYTES: dict[FileFormat, tuple[bytes, ...]] = {
    "archive": (b"WARC/", b"filedesc://"),
    "parquet": (b"PAR1",),
    "arrow": (b"ARROW1", b"\xff\xff\xff\xff"),  # an IPC file or stream
}
_MARKUP_EXTENSIONS = ("html", "htm", "xhtml", "xml", "pdf", "rtf")  # these may decode as text
_CONTAINER_EXTENSIONS = ("zip", "tar", "tgz", "7z", "wacz")
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz)$")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_BINARY_CHARACTER = re.compile(r"[\0-\x08]")
_PREFIX_BYTES = 1024


def get_extension(url: str) -> str:
    """Return the lowercase extension before any compression suffix, or "" if there is none."""
    name = _COMPRESSION_SUFFIX.sub("", get_file_name(url).lower())
    return name.rpartition(".")[2] if "." in name else ""


def has_text_extension(url: str) -> bool:
    """Return whether the extension is that of a text file, or is absent."""
    extension = get_extension(url)
    return not extension or extension in _EXTENSIONS["text"]


def detect_file_format(url: str, settings: InputSettings) -> FileFormat:
    """Return the file's format, or raise CrawlmillError if it is unsupported."""
    extension = get_extension(url)
    if extension in _FORMATS_BY_EXTENSION:
        return _FORMATS_BY_EXTENSION[extension]
    if extension == "paths":
        raise CrawlmillError(
            f"{redact_url(url)} lists a crawl's files and contains no pages. Name the crawl with --crawl."
        )
    with streams.open_decompressed(url, settings) as reader:
        prefix = streams.buffer_stream(reader).read(_PREFIX_BYTES)
    for file_format, magic_bytes in _MAGIC_BYTES.items():
        if prefix.startswith(magic_bytes):
            return file_format
    is_utf16 = prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = prefix.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    if _JSON_START.match(text):
        return "json"
    if _BINARY_CHARACTER.search(text) or extension in _MARKUP_EXTENSIONS:
        remedy = "Extract it" if extension in _CONTAINER_EXTENSIONS else "Convert it"
        raise CrawlmillError(
            f"{redact_url(url)} is not {SUPPORTED_FORMATS}.\n"
            f"{remedy}, or exclude it with a glob such as '*.jsonl'."
        )
    return "text"
