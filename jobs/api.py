"""The Python API."""

from __future__ import annotations  # inspect.signature would evaluate the name SparkSession

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from corpus.errors import CrawlmillError
from corpus.schema import CRAWL_SOURCE
from jobs import export as export_job
from jobs.mixing import job as mix_job
from jobs.planning.arguments import DataFrameLike, validate_arguments
from jobs.planning.dataframe_inputs import get_dataframe_directory, store_dataframes
from jobs.planning.options import RunOptions
from jobs.spark.session import prelaunch_jvm
from jobs.store import run_reader
from jobs.store.run_reader import Run

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

__all__ = ["CrawlmillError", "Run", "export", "mix", "open_run", "run", "update"]

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]
Inputs = Location | DataFrameLike | Sequence[Location | DataFrameLike]

export = validate_arguments(export_job.export)
mix = prelaunch_jvm()(validate_arguments(mix_job.mix))
open_run = validate_arguments(run_reader.open_run)


@prelaunch_jvm()
@validate_arguments
def run(
    out: Location,
    inputs: Inputs = (),
    *,
    command: str = "run",
    recipe: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    crawls: str | Sequence[str] = (),
    limit: int | None = None,
    all_files: bool = False,
    crawl_root: Location | None = None,
    max_pages: int | None = None,
    sources: Mapping[str, Inputs] | None = None,
    benchmarks: str | Sequence[str] = (),
    against: Locations = (),
    reuse: Locations = (),
    sample: bool = False,
    spark: SparkSession | None = None,
) -> dict[str, Any]:
    """Do what `crawlmill COMMAND` does, and return the manifest. The arguments are that command's options.

    `settings` contains what `--set` would, by dotted name, and its `steps` may contain callables. A session
    given as `spark` is used as it is, and left running; the default is that of an input DataFrame. An error
    that the user can fix raises CrawlmillError.
    """
    from filters.user_callables import name_steps
    from jobs.pipeline import run_pipeline
    from jobs.plan import create_plan

    frames: dict[str, DataFrame] = {}
    input_paths = _list_input_paths(out, CRAWL_SOURCE, inputs, frames)
    source_paths = [
        (name, path)
        for name, source_inputs in (sources or {}).items()
        for path in _list_input_paths(out, name, source_inputs, frames)
    ]
    if spark is None and frames:
        spark = next(iter(frames.values())).sparkSession
    settings = dict(settings or {})
    step_functions: dict[str, Callable[..., object]] = {}
    steps = [settings["steps"]] if callable(settings.get("steps")) else settings.get("steps")
    if isinstance(steps, list | tuple):
        settings["steps"], step_functions = name_steps(steps)
    options = RunOptions(
        out=os.fspath(out),
        command=command,
        inputs=input_paths,
        crawls=_to_list(crawls),
        limit=limit,
        all_files=all_files,
        crawl_root=None if crawl_root is None else os.fspath(crawl_root),
        max_pages=max_pages,
        sources=source_paths,
        benchmarks=_to_list(benchmarks),
        against=_to_list(against),
        reuse=_to_list(reuse),
        recipe=None if recipe is None else os.fspath(recipe),
        settings=settings,
        step_functions=step_functions,
        sample=sample,
        on_cluster=spark is not None and not str(spark.conf.get("spark.master", "")).startswith("local"),
    )
    with store_dataframes(options, frames) as stored_options:
        return run_pipeline(create_plan(stored_options), spark).to_dict()


@prelaunch_jvm()
@validate_arguments
def update(
    run: Location,
    *,
    block_urls: Locations = (),
    block_domains: Locations = (),
    benchmarks: str | Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> dict[str, Any]:
    """Do what `crawlmill update RUN` does, and return the manifest."""
    from jobs.update.options import UpdateOptions
    from jobs.update.transaction import apply_update

    options = UpdateOptions(
        run=os.fspath(run),
        block_urls=_to_list(block_urls),
        block_domains=_to_list(block_domains),
        benchmarks=_to_list(benchmarks),
        settings=settings or {},
    )
    return apply_update(options, spark).to_dict()


def _list_input_paths(out: Location, source: str, inputs: Inputs, frames: dict[str, DataFrame]) -> list[str]:
    """Return a path for each of `inputs`, and add each DataFrame to `frames` under its path."""
    paths = []
    for index, item in enumerate(inputs if isinstance(inputs, list | tuple) else [inputs]):
        if isinstance(item, str | os.PathLike):
            paths.append(os.fspath(item))
        else:
            paths.append(get_dataframe_directory(os.fspath(out), source, index))
            frames[paths[-1]] = cast("DataFrame", item)
    return paths


def _to_list(paths: Locations) -> list[str]:
    return [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]
