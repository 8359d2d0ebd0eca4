"""The entry points of a mix. The CLI and jobs.api import this module, so it defers its heavy imports."""

from __future__ import annotations  # inspect.signature would evaluate the name SparkSession

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from corpus.manifest import MixManifest
    from jobs.mixing.plan import MixPlan

DEFAULT_SEQUENCE_LENGTH = 2048  # the paper's
Location = str | os.PathLike[str]


def mix(
    out: Location,
    runs: Location | Sequence[Location],
    *,
    weights: Mapping[str, float] | None = None,
    group_by: str | None = None,
    repeat: str | None = None,
    tokens: int | None = None,
    sequence_length: int = DEFAULT_SEQUENCE_LENGTH,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> dict[str, Any]:
    """Run `crawlmill mix`, and return the manifest. A session passed as `spark` is left running."""
    from jobs.mixing.plan import create_mix_plan

    run_paths = [runs] if isinstance(runs, str | os.PathLike) else runs
    plan = create_mix_plan(
        [os.fspath(path) for path in run_paths],
        os.fspath(out),
        weights=weights or {},
        token_budget=None if tokens is None else int(tokens),
        sequence_length=sequence_length,
        settings=settings or {},
        group_by=group_by,
        repeat=repeat,
    )
    return write_mix(plan, spark).to_dict()


def write_mix(plan: MixPlan, spark: SparkSession | None = None) -> MixManifest:
    """Write or resume the mix, and return its manifest."""
    from jobs.mixing.assignments import assign_documents
    from jobs.mixing.index import build_document_index
    from jobs.mixing.manifest import build_mix_manifest
    from jobs.mixing.packing import write_sequence_shards
    from jobs.reporting.dataset_card import CARD_FILE, render_mix_card
    from jobs.spark.runner import SparkRunner
    from jobs.store.checkpoints import CheckpointStore
    from jobs.store.output_access import open_derived_output

    directory = plan.output_directory
    with (
        open_derived_output(directory, "mix") as output,
        SparkRunner(f"{directory}/work", plan.spark_settings, spark) as runner,
    ):
        plan = assign_documents(plan, CheckpointStore(directory, [], runner))
        index = build_document_index(plan, runner, output)
        quotas = plan.compute_quotas(index.count_tokens())
        shards = write_sequence_shards(plan, runner, output, index, quotas)
        manifest = build_mix_manifest(plan, index, quotas, shards)
        contents = plan.benchmark_files | {CARD_FILE: render_mix_card(manifest)}
        entries = output.write_small_files("mix-about", contents)
        entries |= plan.history.copy_tables(runner, output, "mix-history")
        files = dict(sorted((manifest.files | entries).items()))
        manifest = manifest.model_validate(manifest.to_dict() | {"files": files})
        output.write_manifest(manifest)
    return manifest
