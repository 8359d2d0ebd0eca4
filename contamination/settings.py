"""The recipe table `[decontaminate]`. For a benchmark matched by character, word counts are in characters."""

from typing import Literal

from pydantic import Field

from corpus.settings import Settings


class DecontaminationSettings(Settings):
    action: Literal["cut", "drop"] = "cut"
    """`cut` removes each match and its margins, as the paper does. `drop` removes the whole document, which
    suits code. Chat and multi-field records are dropped with either value."""

    gram: int = Field(default=13, ge=1, le=64)
    """The n-gram size for cutting: text is cut where it shares this many consecutive words with an example.
    From the paper."""

    margin: int = Field(default=200, ge=0)
    """The number of characters cut on each side of a match. The paper says "200 characters around it"; set
    100 to read that as the total of both sides."""

    min_piece: int = Field(default=200, ge=0)
    """The minimum length in characters of a segment of a cut document. Shorter segments are dropped. From the
    paper."""

    max_pieces: int = Field(default=10, ge=1)
    """The maximum number of segments of a cut document. A document with more is dropped. From the paper."""

    count_short_pieces: bool = True
    """Whether segments shorter than `min_piece` count toward `max_pieces`. The paper does not specify
    this."""

    common_above: int = Field(default=10, ge=1)
    """An n-gram that occurs in more documents than this counts as frequent, and is not cut. From the
    paper."""

    cut_copies: bool = True
    """Cut a copy of an example even if its n-grams are frequent. A copy is `copy_share` of a field, or a
    question followed by its answer or options. `false` gives the paper's rule, which keeps the most widely
    copied questions."""

    copy_share: float = Field(default=0.5, gt=0, le=1)
    """The fraction of a field's distinct n-grams that a document must contain to count as a copy."""

    cut_whole: bool = True
    """Also cut a complete example that is shorter than `gram`, and a question followed by its answer or
    options. `false` gives the paper's rule, which cuts only n-grams."""

    match_questions: bool = True
    """Match a short question on its own, and any question followed by its answer or options, both in cutting
    and in the splits. This finds pages that insert a word such as "Answer:". `false` gives the paper's
    rule."""

    min_whole: int = Field(default=8, ge=1, le=64)
    """The minimum word count of a copy, and of a text that is matched in full. A shorter example is
    `too_short`, unless its benchmark's `n` is even lower. The default is the paper's minimum n-gram size."""
