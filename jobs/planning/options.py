"""The options of a pipeline command, from the command line or the Python API."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from corpus.errors import CrawlmillError
from corpus.readers.splits import InputFile


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """A field without a comment is the option, or the `api.run` argument, of the same name."""

    out: str
    command: str = "run"
    inputs: Sequence[str] = ()
    crawls: Sequence[str] = ()
    limit: int | None = None
    all_files: bool = False
    crawl_root: str | None = None
    max_pages: int | None = None
    sources: Sequence[tuple[str, str]] = ()
    benchmarks: Sequence[str] = ()
    against: Sequence[str] = ()
    reuse: Sequence[str] = ()
    recipe: str | None = None
    settings: Mapping[str, object] = dataclasses.field(default_factory=dict)
    sample: bool = False
    dry_run: bool = False
    on_cluster: bool = False  # the caller's own Spark session is not local
    # The callable of each entry of the setting `steps` that stands for one.
    step_functions: Mapping[str, Callable[..., object]] = dataclasses.field(default_factory=dict)
    # The files of each path in `inputs` or `sources` that stands for a DataFrame.
    stored_inputs: Mapping[str, list[InputFile]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.out.strip():
            raise CrawlmillError("--out is empty. Set it to a directory.")
        if not (self.inputs or self.crawls or self.sources or self.sample or self.repeats_run):
            raise CrawlmillError("There is nothing to read. Pass --input PATH, --crawl ID or --sample.")
        if not (self.crawls or self.repeats_run) and (self.limit is not None or self.crawl_root):
            raise CrawlmillError(
                "--limit and --crawl-root require --crawl.\nTo read part of an --input, pass --max-pages N."
            )
        if self.max_pages is not None and self.max_pages < 1:
            raise CrawlmillError(f"--max-pages is {self.max_pages}. It must be at least 1.")

    @property
    def repeats_run(self) -> bool:
        """Whether `recipe` is the manifest of a run, which supplies the options that are not given."""
        return self.recipe is not None and self.recipe.endswith(".json")

    def parse_benchmarks(self) -> dict[str, str | None]:
        """Return the path of each `NAME[=PATH]` by name, or None for a bare name."""
        paths: dict[str, str | None] = {}
        for argument in self.benchmarks:
            name, separator, path = argument.partition("=")
            optional_path = path if separator else None
            if paths.setdefault(name.strip(), optional_path) != optional_path:
                raise CrawlmillError(
                    f"Benchmark {name} is given twice, with different paths.\n"
                    "Use two names, or one directory or glob."
                )
        return paths
