"""The filter for the `rules` settings."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import pyarrow as pa

from corpus import schema
from corpus.attributes import AttributeTypes, get_attribute_types, set_attributes
from corpus.errors import CrawlmillError
from filters.base import DocumentFilter, FilterContext, FilterResult
from filters.heuristics.settings import (
    ENGLISH_STOP_WORDS,
    REPEATED_NGRAM_SIZES,
    TOP_NGRAM_SIZES,
    RuleSettings,
)

_UNSUPPORTED_LANGUAGES = ("bo", "dz")  # Tibetan script separates syllables by a mark, not words by spaces


@dataclasses.dataclass(frozen=True)
class RuleFilter(DocumentFilter):
    """Applies all enabled rule sets. They are one filter because they share one pass over the text."""

    drop_reasons: ClassVar[Mapping[str, str]] = {
        "empty": "It is empty.",
        "gopher_repeated_paragraphs": "Gopher rule: too many of its paragraphs are repeats.",
        "gopher_repeated_paragraph_characters": "Gopher rule: too much of it is in repeated paragraphs.",
        "gopher_repeated_lines": "Gopher rule: too many of its lines are repeats.",
        "gopher_repeated_line_characters": "Gopher rule: too much of it is in repeated lines.",
        **{
            f"gopher_top_{size}_gram": f"Gopher rule: too much of it is in its most frequent {size}-gram."
            for size in TOP_NGRAM_SIZES
        },
        **{
            f"gopher_repeated_{size}_grams": f"Gopher rule: too much of it is in repeated {size}-grams."
            for size in REPEATED_NGRAM_SIZES
        },
        "gopher_too_few_words": "Gopher rule: it has too few words.",
        "gopher_too_many_words": "Gopher rule: it has too many words.",
        "gopher_short_words": "Gopher rule: its mean word length is too low.",
        "gopher_long_words": "Gopher rule: its mean word length is too high.",
        "gopher_hash_signs": "Gopher rule: it has too many # signs per word.",
        "gopher_ellipses": "Gopher rule: it has too many ellipses per word.",
        "gopher_bullet_lines": "Gopher rule: too many of its lines start with a bullet.",
        "gopher_ellipsis_lines": "Gopher rule: too many of its lines end in an ellipsis.",
        "gopher_few_letters": "Gopher rule: too few of its words contain a letter.",
        "gopher_stop_words": "Gopher rule: it has too few distinct stop words.",
        "c4_lorem_ipsum": "C4 rule: it contains lorem ipsum placeholder text.",
        "c4_curly_bracket": "C4 rule: it contains a curly bracket, which indicates source code.",
        "c4_too_few_sentences": "C4 rule: too few sentences remain after line removal.",
        "fineweb_unpunctuated_lines": "FineWeb rule: too few of its lines end in punctuation.",
        "fineweb_short_lines": "FineWeb rule: too many of its lines are short.",
        "fineweb_repeated_lines": "FineWeb rule: too much of it is in repeated lines.",
        "fineweb_list": "FineWeb rule: it has too many line breaks per word.",
    }

    settings: RuleSettings

    @classmethod
    def create_filters(cls, context: FilterContext) -> list[Self]:
        settings = context.settings.rules
        check_languages(settings, context.settings.languages)
        return [cls(settings)] if settings.use or settings.annotate else []

    def get_attribute_types(self) -> AttributeTypes:
        if not self.settings.annotate:
            return {}
        return get_attribute_types(self.filter_batch(pa.record_batch({"text": ["A word."]})).documents.schema)

    def filter_batch(self, documents: pa.RecordBatch) -> FilterResult:
        from filters.heuristics.rule_sets import apply_rules, measure_rules

        documents = set_attributes(documents, measure_rules(documents["text"], self.settings))
        reasons, texts = apply_rules(documents["text"], self.settings)
        return FilterResult(schema.replace_columns(documents, text=texts), reasons)

    def rewrite_texts(self, documents: pa.RecordBatch) -> pa.Array:
        from filters.heuristics.rule_sets import remove_c4_lines

        return remove_c4_lines(documents["text"], self.settings)


def check_languages(settings: RuleSettings, languages: Sequence[str]) -> None:
    """Raise CrawlmillError if the rules would drop nearly all text in one of `languages` (empty is all)."""
    unsupported_languages = [code for code in languages if code in _UNSUPPORTED_LANGUAGES]
    if settings.use and unsupported_languages:
        raise CrawlmillError(
            f"The rule filters cannot split {', '.join(unsupported_languages)} into words.\n"
            "Set rules.use=[], or process that language in a separate run."
        )
    gopher = settings.gopher_quality
    requires_english = gopher.min_stop_words > 0 and set(gopher.stop_words) <= set(ENGLISH_STOP_WORDS)
    other_languages = [code for code in languages if code != "en"]
    if "gopher_quality" in settings.use and requires_english and (other_languages or not languages):
        raise CrawlmillError(
            "English stop words would drop nearly all text in "
            f"{', '.join(other_languages) or 'other languages'}.\n"
            "Set rules.gopher_quality.stop_words to common words of each language, "
            "or rules.gopher_quality.min_stop_words=0."
        )
