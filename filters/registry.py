"""The ordered list of document filters."""

import dataclasses

from corpus.attributes import merge_attribute_types
from filters import structured_rewrites
from filters.base import DocumentFilter, FilterContext
from filters.blocklist import BlocklistFilter
from filters.heuristics.rule_filter import RuleFilter
from filters.language_filter import LanguageFilter
from filters.quality_filter import QualityFilter
from filters.user_steps import UserStep
from filters.where_filter import WhereFilter

# A document passes through these in order, until one drops it.
FILTER_CLASSES: list[type[DocumentFilter]] = [
    LanguageFilter,
    BlocklistFilter,
    RuleFilter,
    UserStep,
    QualityFilter,
    WhereFilter,
]

DROP_REASONS = {
    reason: description
    for filter_class in FILTER_CLASSES
    for reason, description in filter_class.drop_reasons.items()
} | structured_rewrites.DROP_REASONS


def create_filters(context: FilterContext) -> tuple[DocumentFilter, ...]:
    """Return the filters that `context.settings` enables, in order. Invalid settings raise CrawlmillError."""
    filters: list[DocumentFilter] = []
    for filter_class in FILTER_CLASSES:
        filters += filter_class.create_filters(context)
        type_sets = [context.attribute_types, *(entry.get_attribute_types() for entry in filters)]
        context = dataclasses.replace(context, attribute_types=merge_attribute_types(type_sets))
    return tuple(filters)


def get_drop_reason_description(reason: str) -> str | None:
    """Return the description of `reason`, or None if no filter declares it, as for a user step's reasons."""
    return DROP_REASONS.get(reason)
