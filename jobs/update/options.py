"""The options of an update, from the command line or the Python API."""

import dataclasses
from collections.abc import Mapping, Sequence

from corpus.io.filesystem import redact_url


@dataclasses.dataclass(frozen=True)
class UpdateOptions:
    """Each field is the `api.update` argument of the same name."""

    run: str
    block_urls: Sequence[str] = ()
    block_domains: Sequence[str] = ()
    benchmarks: Sequence[str] = ()
    settings: Mapping[str, object] = dataclasses.field(default_factory=dict)

    def list_arguments(self) -> list[str]:
        """Return each block list and benchmark name as a command-line option, for messages."""
        return [
            *(f"--block-urls {redact_url(path)}" for path in self.block_urls),
            *(f"--block-domains {redact_url(path)}" for path in self.block_domains),
            *(f"--benchmark {argument.partition('=')[0]}" for argument in self.benchmarks),
        ]
