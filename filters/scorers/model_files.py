"""Brings a model's files to the driver's disk: from the Hub, or from a URL."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from corpus.errors import CrawlmillError
from corpus.io import filesystem, streams
from corpus.io.cache import get_cache_directory

CONFIG_FILE_NAME = "config.json"

_HUB_URL_PATTERN = re.compile(
    r"hf://(?:(?P<type>dataset|space|model)s/)?(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.+))?"
)
_METADATA_PATTERNS = ("*.json", "*.txt", "*.model", "*.codes")  # the configuration and the vocabulary
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
_MAX_CAUSE_LENGTH = 200


class HubLocation(NamedTuple):
    repository: str
    repository_type: str | None
    revision: str | None
    path: str | None  # None for the whole repository


def parse_hub_url(url: str) -> HubLocation:
    match = _HUB_URL_PATTERN.fullmatch(url)
    if not match:
        raise CrawlmillError(
            f"quality.model is {url}, which names no repository.\n"
            "Set it to hf://OWNER/NAME, with an optional @REVISION and /FILE."
        )
    revision = match["revision"] and unquote(match["revision"])
    return HubLocation(match["repository"], match["type"], revision, match["path"])


def download_from_hub(location: HubLocation) -> Path:
    """Return the file, or a directory with a classifier's files, in the Hub client's cache."""
    from huggingface_hub import errors, hf_hub_download, utils

    utils.disable_progress_bars()
    utils.logging.set_verbosity_error()
    try:
        if location.path is None:
            return _download_repository(location)
        path = hf_hub_download(
            location.repository, location.path, repo_type=location.repository_type, revision=location.revision
        )
        return Path(path)
    except (OSError, ValueError, RuntimeError, errors.HTTPError, errors.EntryNotFoundError) as error:
        cause = str(error).strip().partition("\n")[0]  # hf_xet raises RuntimeError
        raise CrawlmillError(
            f"The model {location.repository} cannot be fetched from the Hub: {cause[:_MAX_CAUSE_LENGTH]}\n"
            "Check the name, HF_TOKEN and the network, or set quality.model to a local copy."
        ) from None


def download_file(url: str) -> Path:
    """Return a decompressed copy of `url` in the cache, under its checksum."""
    directory = get_cache_directory() / "files"
    directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        path = Path(temporary_directory, "model")
        with streams.open_bytes(url) as source, filesystem.open_atomic(str(path)) as destination:
            shutil.copyfileobj(source, destination)
        return path.replace(directory / destination.get_entry()["sha256"])


def list_model_files(directory: Path, name: str) -> list[Path]:
    """Return the files that from_pretrained may read, with the weights in one format."""
    weight_paths = next(filter(None, (list(directory.glob(pattern)) for pattern in _WEIGHT_PATTERNS)), [])
    if not (weight_paths and (directory / CONFIG_FILE_NAME).is_file()):
        raise CrawlmillError(
            f"{name} lacks {CONFIG_FILE_NAME} or weights in {' or '.join(_WEIGHT_PATTERNS)}.\n"
            f"Set quality.model to a sequence classifier, or to a fastText file, as in {name}/model.bin."
        )
    metadata_paths = [path for pattern in _METADATA_PATTERNS for path in directory.glob(pattern)]
    return sorted(path for path in weight_paths + metadata_paths if path.is_file())


def _download_repository(location: HubLocation) -> Path:
    from huggingface_hub import snapshot_download

    revision = location.revision
    for weight_pattern in _WEIGHT_PATTERNS:
        snapshot = snapshot_download(
            location.repository,
            repo_type=location.repository_type,
            revision=revision,
            allow_patterns=[*_METADATA_PATTERNS, weight_pattern],
            ignore_patterns=["*/*"],
        )
        directory = Path(snapshot)
        if any(directory.glob(weight_pattern)):
            break
        revision = directory.name  # the commit
    return directory
