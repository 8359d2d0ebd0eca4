"""The supported remote filesystems, and what differs between their clients."""

import dataclasses
import importlib.util
import pkgutil

from corpus.errors import CrawlmillError


@dataclasses.dataclass(frozen=True)
class Store:
    schemes: tuple[str, ...]
    client_module: str
    access_hint: str  # what to check after a failed request
    error_names: tuple[str, ...]  # the client's exception types that do not derive from OSError
    extra: str | None = None  # the optional dependency that installs `client_module`

    def require_client(self) -> None:
        """Raise CrawlmillError if the optional client is not installed."""
        if self.extra and importlib.util.find_spec(self.client_module) is None:
            raise CrawlmillError(
                f"{self.schemes[0]}:// URLs need the {self.client_module} package.\n"
                f"In the checkout, run make setup EXTRAS={self.extra}, or pip install '.[{self.extra}]'."
            )

    def import_error_types(self) -> tuple[type[Exception], ...]:
        self.require_client()
        return (OSError, *map(pkgutil.resolve_name, self.error_names))


S3 = Store(
    schemes=("s3", "s3a"),
    client_module="s3fs",
    access_hint="your AWS credentials and endpoint",
    error_names=(
        "botocore.exceptions:BotoCoreError",
        "botocore.exceptions:ClientError",
        "aiohttp:ClientError",
    ),
)
GOOGLE_CLOUD_STORAGE = Store(
    schemes=("gs", "gcs"),
    client_module="gcsfs",
    access_hint="your Google Cloud credentials",
    error_names=(
        "gcsfs.retry:HttpError",
        "google.auth.exceptions:GoogleAuthError",
        "google.api_core.exceptions:GoogleAPIError",
        "aiohttp:ClientError",
        "builtins:ValueError",  # HTTP 400
    ),
    extra="gcs",
)
AZURE_BLOB_STORAGE = Store(
    schemes=("abfs", "abfss", "az"),
    client_module="adlfs",
    access_hint="your AZURE_STORAGE_* variables",
    error_names=(
        "azure.core.exceptions:AzureError",
        "builtins:ValueError",  # no account name
        "builtins:RuntimeError",  # a failed upload
    ),
    extra="azure",
)
HUGGING_FACE_HUB = Store(
    schemes=("hf",),
    client_module="huggingface_hub",
    access_hint="your connection and HF_TOKEN",
    error_names=("huggingface_hub.errors:HTTPError", "builtins:ValueError"),
)
_STORES = (S3, GOOGLE_CLOUD_STORAGE, AZURE_BLOB_STORAGE, HUGGING_FACE_HUB)


def find_store(url: str) -> Store | None:
    """Return the store of `url`, or None for a local path, HTTP, or another scheme that fsspec may know."""
    scheme, separator, _ = url.partition("://")
    return next((store for store in _STORES if separator and scheme in store.schemes), None)
