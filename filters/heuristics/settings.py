"""Settings of the heuristic rule sets."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from corpus.settings import Settings

Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0)]
Ratio = Annotated[float, Field(ge=0)]
Phrase = Annotated[str, Field(min_length=1)]
Word = Annotated[str, Field(pattern=r"^\S+$")]
RuleSetName = Literal["gopher_quality", "gopher_repetition", "c4", "fineweb"]

ENGLISH_STOP_WORDS = ["the", "be", "to", "of", "and", "that", "have", "with"]
TOP_NGRAM_SIZES = range(2, 5)  # the sizes that max_top_gram_characters has a threshold for
REPEATED_NGRAM_SIZES = range(5, 11)  # likewise for max_repeated_gram_characters


class GopherQualitySettings(Settings):
    min_words: Count = 50
    """The minimum word count, excluding symbols. From Gopher."""
    max_words: Count = 100_000
    """The maximum word count, excluding symbols. From Gopher."""
    min_mean_word_length: Ratio = 3
    """The minimum mean word length, in characters. From Gopher."""
    max_mean_word_length: Ratio = 10
    """The maximum mean word length, in characters. From Gopher."""
    max_symbols_per_word: Ratio = 0.1
    """The maximum number of `#` signs per word, and of ellipses per word. From Gopher."""
    max_bullet_lines: Fraction = 0.9
    """The maximum fraction of lines that start with a bullet. From Gopher."""
    max_ellipsis_lines: Fraction = 0.3
    """The maximum fraction of lines that end in an ellipsis. From Gopher."""
    min_words_with_letters: Fraction = 0.8
    """The minimum fraction of words that contain a letter. From Gopher."""
    stop_words: list[Word] = ENGLISH_STOP_WORDS
    """Words that occur in any prose of the language. The default is Gopher's English list."""
    min_stop_words: Count = 2
    """The minimum number of distinct stop words in a document; 0 disables the rule. From Gopher."""

    @model_validator(mode="after")
    def _check_satisfiable(self) -> Self:
        for name, maximum_name, maximum in (
            ("min_words", "max_words", self.max_words),
            ("min_mean_word_length", "max_mean_word_length", self.max_mean_word_length),
            ("min_stop_words", "the number of distinct stop_words", len(set(self.stop_words))),
        ):
            minimum = getattr(self, name)
            if minimum > maximum:
                raise ValueError(
                    f"{name} ({minimum:g}) exceeds {maximum_name} ({maximum:g}), so every document would "
                    f"be dropped. Lower {name}."
                )
        return self


class GopherRepetitionSettings(Settings):
    max_repeated_paragraphs: Fraction = 0.3
    """The maximum fraction of paragraphs that repeat an earlier one. From Gopher."""
    max_repeated_paragraph_characters: Fraction = 0.2
    """The maximum fraction of characters in repeated paragraphs. From Gopher."""
    max_repeated_lines: Fraction = 0.3
    """The maximum fraction of lines that repeat an earlier one. From Gopher."""
    max_repeated_line_characters: Fraction = 0.2
    """The maximum fraction of characters in repeated lines. From Gopher."""
    max_top_gram_characters: list[Ratio] = Field(default=[0.2, 0.18, 0.16], min_length=3, max_length=3)
    """The maximum fraction of characters in the most frequent 2-, 3- and 4-gram. From Gopher."""
    max_repeated_gram_characters: list[Fraction] = Field(
        default=[0.15, 0.14, 0.13, 0.12, 0.11, 0.1], min_length=6, max_length=6
    )
    """The maximum fraction of characters in 5-, 6-, ... 10-grams that repeat an earlier one. From Gopher."""


class C4Settings(Settings):
    min_line_words: Count = 5
    """The minimum word count of a line. Shorter lines are removed. From C4; datatrove uses 3."""
    min_sentences: Count = 3
    """The minimum number of sentences that must remain. From C4; datatrove uses 5."""
    max_word_length: Count = 1000
    """The maximum word length in characters. A line with a longer word is removed. From C4's code."""
    final_punctuation: bool = True
    """Remove lines that do not end in punctuation. From C4; FineWeb disables it."""
    notices: list[Phrase] = Field(
        default=[
            "terms of use",
            "privacy policy",
            "cookie policy",
            "uses cookies",
            "use of cookies",
            "use cookies",
        ]
    )
    """A line that contains one of these phrases (case-insensitive) is removed. From C4's code."""


class FineWebSettings(Settings):
    min_punctuated_lines: Fraction = 0.12
    """The minimum fraction of lines that end in punctuation. From FineWeb."""
    short_line_length: Count = 30
    """A line of at most this many characters is short. From FineWeb."""
    max_short_lines: Fraction = 0.67
    """The maximum fraction of short lines. From FineWeb."""
    max_repeated_line_characters: Fraction = 0.1
    """The maximum fraction of characters in repeated lines. From the FineWeb paper; datatrove uses 0.01."""
    max_newlines_per_word: Ratio = 0.3
    """The maximum number of line breaks per word. From FineWeb's code."""


class RuleSettings(Settings):
    use: list[RuleSetName] = Field(default_factory=list)
    """The rule sets to apply. Regardless of the list's order, they run as in FineWeb: `gopher_repetition`,
    `gopher_quality`, `c4`, `fineweb`. GPT-3 used none."""
    annotate: list[RuleSetName] = Field(default_factory=list)
    """The rule sets whose measurements are recorded in `attributes`, without dropping or editing anything."""
    split_punctuation: bool = False
    """Count punctuation marks as separate words, as datatrove does. Gopher splits only on whitespace."""
    gopher_quality: GopherQualitySettings = GopherQualitySettings()
    gopher_repetition: GopherRepetitionSettings = GopherRepetitionSettings()
    c4: C4Settings = C4Settings()
    fineweb: FineWebSettings = FineWebSettings()
