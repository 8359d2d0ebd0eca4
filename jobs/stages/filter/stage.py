"""The `filter` stage: runs the filters of filters/registry.py on every crawled document."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

from corpus.artifacts import Artifact
from corpus.attributes import merge_attribute_types
from corpus.errors import CrawlmillError
from filters.base import DocumentFilter, FilterContext
from filters.quality.settings import QualitySettings
from filters.quality_filter import QualityFilter
from filters.registry import DROP_REASONS, create_filters
from jobs.planning.context import PlanningContext
from jobs.stages.base import PublishResult, RunContext, Stage, StageOutput, StageResult
from jobs.stages.filter.annotation_cache import list_annotation_files
from jobs.stages.filter.step_versions import bind_data_versions, collect_step_files, copy_traces
from jobs.stages.filter.task import STAGE_NAME, FilterInput, filter_partition
from jobs.stages.filter.top_fraction import keep_top_fraction
from jobs.stages.filter.where_checks import check_where_columns, describe_where_result
from jobs.store.partitions import Partition, get_weights

if TYPE_CHECKING:
    from jobs.stages.filter.classifier_training import ClassifierTrainer


@dataclasses.dataclass(frozen=True)
class FilterStage(Stage):
    drop_reasons: ClassVar[Mapping[str, str]] = DROP_REASONS

    filters: tuple[DocumentFilter, ...]
    trainer: ClassifierTrainer | None  # set if the run trains its own classifier
    quality: QualitySettings
    seed: int

    @classmethod
    def from_context(cls, context: PlanningContext) -> Self:
        options = context.options
        filter_context = FilterContext(
            settings=context.recipe,
            artifacts=context.artifacts,
            blocklist=context.blocklist,
            recipe_directory=context.recipe_directory,
            has_user_input=bool(options.inputs or options.crawls),
            attribute_types=context.attribute_types,
            step_functions=options.step_functions,
        )
        filters = bind_data_versions(create_filters(filter_context), context)
        check_where_columns(context, filters)
        trainer = None
        if any(isinstance(entry, QualityFilter) and entry.needs_training for entry in filters):
            from jobs.stages.filter.classifier_training import ClassifierTrainer  # imports Numba

            trainer = ClassifierTrainer.from_context(context)
        return cls(filters, trainer, context.recipe.quality, context.recipe.seed)

    def process_partitions(self, context: RunContext, partitions: Sequence[Partition]) -> StageResult:
        copy_traces(self.filters, context.checkpoints)
        classifier = self.trainer.load_or_train(context, partitions) if self.trainer else None
        filters = _bind_model(self.filters, classifier.model) if classifier else self.filters

        def create_output(corpus: PublishResult) -> StageOutput:
            output = classifier.publish_model(context.output) if classifier else StageOutput()
            step_files = collect_step_files(filters)
            fields = {**output.manifest_fields, "provenance": {"step_files": step_files}}
            return dataclasses.replace(
                output, manifest_fields=fields, notes=describe_where_result(filters, corpus)
            )

        return StageResult(self._filter_partitions(context, partitions, filters), create_output)

    @classmethod
    def describe_drop_reason(cls, reason: str) -> str:
        return cls.drop_reasons.get(reason, "A user step of the recipe returned this reason.")

    def _filter_partitions(
        self, context: RunContext, partitions: Sequence[Partition], filters: tuple[DocumentFilter, ...]
    ) -> Sequence[Partition]:
        """Return `partitions` with the decisions of `filters`, and of the rule `top` if it is selected."""
        task = functools.partial(filter_partition, filters)
        annotation_urls = list_annotation_files(context.checkpoints)
        items = [
            FilterInput(partition, annotation_urls.get(partition.input_key, ())) for partition in partitions
        ]
        checkpoints = context.checkpoints.map_items(
            STAGE_NAME, "Filtering", task, items, get_weights(partitions)
        )
        scored_count = sum(checkpoint.result["scored_count"] for checkpoint in checkpoints)
        unscored_count = sum(checkpoint.result["unscored_count"] for checkpoint in checkpoints)
        if self.quality.column and unscored_count and not scored_count:
            raise CrawlmillError(
                f"No document has a score in the field {self.quality.column!r}.\n"
                "Set quality.column to a field of the input; use dots for nested fields."
            )
        partitions = [
            partition.add_overlay(f"{checkpoint.path_prefix}.parquet")
            if checkpoint.result["has_overlay"]
            else partition
            for partition, checkpoint in zip(partitions, checkpoints, strict=True)
        ]
        attribute_types = merge_attribute_types(
            [
                *(entry.get_attribute_types() for entry in filters),
                *(checkpoint.result["attribute_types"] for checkpoint in checkpoints),
            ]
        )
        partitions = [partition.add_attribute_types(attribute_types) for partition in partitions]
        if self.quality.fraction is None:  # it is set exactly when quality.rule is `top`
            return partitions
        return keep_top_fraction(
            context.checkpoints, partitions, self.quality.fraction, scored_count, self.seed
        )


def _bind_model(filters: Sequence[DocumentFilter], model: Artifact) -> tuple[DocumentFilter, ...]:
    """Return `filters` with the quality filter set to score with `model`."""
    return tuple(entry.with_model(model) if isinstance(entry, QualityFilter) else entry for entry in filters)
