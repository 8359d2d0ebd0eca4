"""Download of known benchmarks from the Hugging Face Hub or from their authors, into a local cache."""

import contextlib
import glob
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote

from contamination.benchmarks import file_selection
from contamination.benchmarks.catalogue import BenchmarkSpec
from contamination.benchmarks.file_selection import BenchmarkFiles
from corpus.errors import CrawlmillError
from corpus.io import filesystem, remote
from corpus.io.cache import get_cache_directory
from corpus.readers.settings import InputSettings

PARQUET_BRANCH = "refs/convert/parquet"  # the Hub's conversion of a data set that has only a loading script
TIMEOUT_SECONDS = 8
THREAD_COUNT = 8
MAX_CAUSE_LENGTH = 200


@dataclass(frozen=True, slots=True)
class DownloadRequest:
    spec: BenchmarkSpec
    revision: str | None  # None selects the latest commit on the Hub, or `spec.revision`


def download_benchmarks(requests: Sequence[DownloadRequest]) -> list[BenchmarkFiles]:
    """Return the cached files for each request, in order. A failure cancels the pending downloads."""
    if not requests:
        return []
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    with _disable_xet(), ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(_download_benchmark, requests))


@contextlib.contextmanager
def _disable_xet() -> Iterator[None]:
    """Download over plain HTTP. Xet ignores HF_ENDPOINT, and gains nothing on files this small."""
    from huggingface_hub import constants

    was_disabled = constants.HF_HUB_DISABLE_XET
    constants.HF_HUB_DISABLE_XET = True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_XET = was_disabled


def _download_benchmark(request: DownloadRequest) -> BenchmarkFiles:
    return _download_url(request) if request.spec.url else _download_from_hub(request)


def _download_url(request: DownloadRequest) -> BenchmarkFiles:
    spec = request.spec
    revision = request.revision or spec.revision
    url = spec.url.format(revision=revision, config=spec.config)
    path = get_cache_directory() / "benchmarks" / quote(revision, safe="") / filesystem.get_file_name(url)
    if not path.exists():
        try:
            with remote.open_raw(url, InputSettings()) as file:
                filesystem.write_bytes(str(path), file.readall())
        except (OSError, CrawlmillError) as error:
            raise _build_download_error(spec, url, _format_cause(error), "Try again, or pass") from error
    return BenchmarkFiles([str(path)], url, revision)


def _download_from_hub(request: DownloadRequest) -> BenchmarkFiles:
    from huggingface_hub import errors

    spec = request.spec
    revisions = [request.revision] if request.revision else ["main", PARQUET_BRANCH]
    remedy = "Pass"
    try:
        if files := _download_or_read_cache(spec, revisions):
            return files
        cause = f"it has no files for {spec.config} {spec.split}"
    except errors.GatedRepoError:
        cause = "the repository is gated"
        remedy = "Accept its terms on the Hub and set HF_TOKEN, or pass"
    except errors.RepositoryNotFoundError:
        cause = "the repository is missing or private"
        remedy = "Check HF_TOKEN and HF_ENDPOINT, or pass"
    except errors.RevisionNotFoundError:
        if request.revision:
            cause = f"it has no revision {request.revision!r}"
            remedy = "Correct `revision`, or pass"
        else:
            cause = "it has no files for this split"
    except errors.OfflineModeIsEnabled:
        cause = "HF_HUB_OFFLINE is set and the files are not cached"
        remedy = "Unset it, or pass"
    except (errors.HTTPError, OSError, ValueError, CrawlmillError) as error:
        cause = _format_cause(error)
        remedy = "Try again, or pass"
    raise _build_download_error(spec, f"{spec.repo} on the Hub", cause, remedy)


def _download_or_read_cache(spec: BenchmarkSpec, revisions: list[str]) -> BenchmarkFiles | None:
    """Return the split's files in the first revision that has any, from the cache if the Hub is down."""
    from huggingface_hub import HfApi, errors, get_cached_repo_tree

    try:
        for revision in revisions:
            info = HfApi().dataset_info(spec.repo, revision=revision, timeout=TIMEOUT_SECONDS)
            repo_names = [file.rfilename for file in info.siblings or ()]
            if files := _fetch_split(spec, revision, repo_names, local_files_only=False):
                return files
        return None
    except (errors.HTTPError, OSError) as error:
        if isinstance(error, errors.HfHubHTTPError) and _is_permanent_status(error.response.status_code):
            raise
        for revision in revisions:
            with contextlib.suppress(errors.CachedRepoTreeNotFoundError, errors.LocalEntryNotFoundError):
                tree = get_cached_repo_tree(spec.repo, repo_type="dataset", revision=revision)
                if files := _fetch_split(spec, revision, [file.path for file in tree], local_files_only=True):
                    return files
        raise


def _is_permanent_status(status: int) -> bool:
    return HTTPStatus.BAD_REQUEST <= status < HTTPStatus.TOO_MANY_REQUESTS


def _fetch_split(
    spec: BenchmarkSpec, revision: str, repo_names: list[str], local_files_only: bool
) -> BenchmarkFiles | None:
    """Return the files of the scored config and split, or None if `repo_names` has none."""
    from huggingface_hub import snapshot_download

    names = file_selection.select_hub_files(repo_names, spec)
    if not names:
        return None
    snapshot_directory = Path(
        snapshot_download(
            spec.repo,
            repo_type="dataset",
            revision=revision,
            allow_patterns=list(map(glob.escape, names)),
            local_files_only=local_files_only,
        )
    )
    location = f"hf://datasets/{spec.repo}"
    if len(names) == 1:
        location += f"/{names[0]}"
    paths = [str(snapshot_directory / name) for name in names]
    return BenchmarkFiles(paths, location, commit=snapshot_directory.name)


def _format_cause(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return first_line.rstrip(".")[:MAX_CAUSE_LENGTH] or type(error).__name__


def _build_download_error(spec: BenchmarkSpec, source: str, cause: str, remedy: str) -> CrawlmillError:
    return CrawlmillError(
        f"Benchmark {spec.name} cannot be fetched from {source}: {cause}.\n"
        f"{remedy} a copy with --benchmark {spec.name}=PATH."
    )
