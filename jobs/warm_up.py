"""Compile most Numba kernels, in parallel: `python -m jobs.warm_up`.

Otherwise a first run compiles them one after another, in each of its workers. This runs commands on the
sample without Spark, each until it would start a shuffle.
"""

import contextlib
import gc
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NoReturn

from corpus.io.cache import get_cache_directory
from jobs.pipeline import execute_stages
from jobs.plan import create_plan
from jobs.planning.options import RunOptions
from jobs.sample.crawl import write_sample
from jobs.spark import GC_THRESHOLD
from jobs.spark.runner import SparkRunner
from jobs.stages.base import RunContext
from jobs.store.checkpoints import CheckpointStore
from jobs.store.output_access import open_output

_BENCHMARK_PATH = Path(__file__).parent / "sample/benchmark.jsonl"


class _SparkRequiredError(Exception):
    pass


class _InProcessRunner(SparkRunner):
    @property
    def spark(self) -> NoReturn:
        raise _SparkRequiredError

    def map_items[Item, Result](
        self, label: str, function: Callable[[Item], Result], items: Sequence[Item], *_: Any, **__: Any
    ) -> list[Result]:
        return list(map(function, items))


def _run_command(command: str, **options: Any) -> None:
    gc.set_threshold(GC_THRESHOLD)
    with tempfile.TemporaryDirectory() as directory, contextlib.suppress(_SparkRequiredError):
        plan = create_plan(RunOptions(directory, command, **options))
        with (
            open_output(directory, []) as output,
            _InProcessRunner(f"{directory}/work", plan.context.recipe.spark) as runner,
        ):
            plan.context.artifacts.flush()
            context = RunContext(CheckpointStore(directory, [], runner), output)
            execute_stages(plan, context, lambda _: contextlib.nullcontext())


def _warm_up_extraction() -> None:
    crawl_directory, _ = write_sample(get_cache_directory() / "sample")
    _run_command("extract", inputs=[str(crawl_directory)])


def _warm_up_text_stages() -> None:
    """The benchmark's questions serve as the documents, which needs none of the extractor's kernels."""
    options = {"inputs": [str(_BENCHMARK_PATH)], "settings": {"input.text_column": "question"}}
    _run_command("decontaminate", benchmarks=[f"sample={_BENCHMARK_PATH}"], **options)
    _run_command("filter", **options)
    _run_command("dedup", **options)


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        for future in [pool.submit(_warm_up_extraction), pool.submit(_warm_up_text_stages)]:
            future.result()
