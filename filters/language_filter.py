"""The filter for the `languages` setting."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar, Self

import pyarrow as pa
import pyarrow.compute as pc

from filters.base import DocumentFilter, FilterContext, FilterResult, build_reasons
from filters.language_codes import check_languages_detectable


@dataclasses.dataclass(frozen=True)
class LanguageFilter(DocumentFilter):
    """Drops documents by their `language` column, which the filter stage has already filled."""

    drop_reasons: ClassVar[Mapping[str, str]] = {"language": "Its language is not in the languages setting."}

    languages: tuple[str, ...]

    @classmethod
    def create_filters(cls, context: FilterContext) -> list[Self]:
        languages = tuple(context.settings.languages)
        check_languages_detectable(languages)
        return [cls(languages)] if languages else []

    def filter_batch(self, documents: pa.RecordBatch) -> FilterResult:
        is_allowed = pc.is_in(documents["language"], pa.array(self.languages))
        return FilterResult(documents, build_reasons(pc.invert(is_allowed), "language"))
