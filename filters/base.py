"""The interface of every document filter, built in or user-defined."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.artifacts import Artifact, ArtifactStore
from corpus.attributes import AttributeTypes
from filters.settings import FilterSettings


@dataclasses.dataclass(frozen=True)
class FilterContext:
    """The values that filters are created from, on the driver."""

    settings: FilterSettings
    artifacts: ArtifactStore  # distributes large files, such as models, to the workers
    blocklist: Artifact  # `settings.block`, compiled once for the extract and filter stages
    recipe_directory: str  # the first directory that is searched for user steps
    has_user_input: bool  # False if the run reads only curated sources
    # Those of the input and of earlier filters, except user steps.
    attribute_types: AttributeTypes = dataclasses.field(default_factory=dict)
    # The callable of each entry of `settings.steps` that stands for one.
    step_functions: Mapping[str, Callable[..., object]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class FilterResult:
    """A filter's decisions for one batch."""

    documents: pa.RecordBatch  # every input row in order; only `quality`, `text` and `attributes` may differ
    reasons: pa.Array  # one string per row: its drop reason, or null to keep it


class DocumentFilter(abc.ABC):
    """Drops, scores or rewrites crawled documents.

    A subclass is a frozen dataclass whose fields hold everything that `filter_batch` reads: settings, the
    seed, source code, and file contents as bytes or as an `Artifact`. Instances are pickled to the workers,
    and the filter stage's cache key is derived from their fields.

    To add one, write its module, list it in filters/registry.py, and add its settings to `FilterSettings`.
    `crawlmill explain` imports the module for `drop_reasons`, so import Numba kernels inside the methods.
    """

    drop_reasons: ClassVar[Mapping[str, str]]
    """A one-sentence description of each drop reason, for the report and `crawlmill explain`."""

    @classmethod
    @abc.abstractmethod
    def create_filters(cls, context: FilterContext) -> Sequence[Self]:
        """Return the instances that the settings enable: none if the filter is off.

        This runs before Spark starts. Raise CrawlmillError here for invalid settings or files.
        """

    @abc.abstractmethod
    def filter_batch(self, documents: pa.RecordBatch) -> FilterResult:
        """Return the decisions for a non-empty batch with the schema `corpus.schema.DOCUMENTS`.

        The struct `attributes` follows those columns, unless there are none. A document's result must not
        depend on the other rows of its batch.
        """

    def rewrite_texts(self, documents: pa.RecordBatch) -> pa.Array:
        """Return the texts as it rewrites them, ignoring drops. The rows are a structured record's fields."""
        return self.filter_batch(documents).documents["text"]

    @property
    def applies_to_curated_sources(self) -> bool:
        """Whether it also gets the curated documents, in batches of their own."""
        return False

    def get_attribute_types(self) -> AttributeTypes:
        """Return the attributes that it writes, as far as they are known before it runs."""
        return {}


def build_reasons(should_drop: pa.Array | np.ndarray, reason: str) -> pa.Array:
    """Return a `FilterResult.reasons` column: `reason` where `should_drop` is true, and null elsewhere."""
    return pc.if_else(should_drop, reason, pa.scalar(None, pa.string()))
