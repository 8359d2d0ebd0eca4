"""Settings for removing near-duplicates."""

from typing import Literal

from pydantic import Field

from corpus.settings import Settings


class DedupSettings(Settings):
    threshold: float = Field(default=0.8, ge=0.3, le=1)
    """A document is removed if its exact Jaccard similarity to a kept document is at least this value. The
    paper gives no threshold."""

    shingle_words: int = Field(default=5, ge=1, le=64)
    """The shingle size: documents are compared as sets of n-grams of this many words. The paper compares
    single words."""

    permutations: int = Field(default=128, ge=16, le=1024)
    """The number of hash values in a MinHash signature. The paper uses 10."""

    scope: Literal["snapshot", "all"] = "snapshot"
    """`snapshot` compares crawled documents only within their own snapshot, and `all` compares them across
    snapshots. Curated sources and `--against` apply to every snapshot. The default follows FineWeb, whose
    models were worse after deduplication across snapshots."""

    paragraphs: bool = False
    """Also deduplicate lines: a line that occurs in several documents is removed from all but one of them.
    Code and table rows are exempt."""

    min_paragraph_length: int = Field(default=50, ge=10)
    """The minimum length in characters of a line that `paragraphs` removes. Headings and short replies repeat
    by coincidence."""
