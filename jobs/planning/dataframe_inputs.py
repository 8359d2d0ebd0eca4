"""Stores the DataFrames that `api.run` is given in work/, so that the run reads them as Parquet inputs."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from corpus.io import filesystem
from jobs.planning.options import RunOptions
from jobs.spark import cluster
from jobs.spark.progress import show_activity
from jobs.store.cache_keys import hash_values

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_SUBDIRECTORY = "work/dataframes"


def get_dataframe_directory(out: str, source: str, index: int) -> str:
    """Return the path that stands for a source's input number `index` in RunOptions."""
    return f"{filesystem.normalize_url(out)}/{_SUBDIRECTORY}/{hash_values(source, index)}"


@contextlib.contextmanager
def store_dataframes(options: RunOptions, frames: Mapping[str, DataFrame]) -> Iterator[RunOptions]:
    """Yield `options` with the files of `frames`, which are by directory, and delete the files on exit.

    A DataFrame's plan does not show whether its data changed, so every run evaluates it.
    """
    if not frames:
        yield options
        return
    from jobs.planning.recipe import load_recipe
    from jobs.spark.dataframes import store_dataframe
    from jobs.store.output_access import open_output

    if not options.repeats_run:
        load_recipe(options.recipe, options.settings, options.parse_benchmarks())  # fails before any job
    output_directory = filesystem.normalize_url(options.out)
    with contextlib.ExitStack() as stack:
        with open_output(output_directory), show_activity("Reading the DataFrame"):
            stack.callback(filesystem.remove_directory, f"{output_directory}/{_SUBDIRECTORY}")
            stored_inputs = {}
            for directory, frame in frames.items():
                cluster.check_spark_version(frame.sparkSession.version)
                log_url = f"{output_directory}/work/failure.log"
                stored_inputs[directory] = store_dataframe(frame, directory, log_url)
        yield dataclasses.replace(options, stored_inputs=stored_inputs)
