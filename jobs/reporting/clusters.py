"""The duplicate clusters that the report shows, and the word-level difference between their members."""

import dataclasses
import difflib

MAX_COMPARED_LENGTH = 700  # characters of each text


@dataclasses.dataclass(frozen=True)
class ClusterMember:
    origin: str
    location: str  # the URL, or the id if there is none
    text: str  # a masked excerpt


@dataclasses.dataclass(frozen=True)
class DuplicateCluster:
    size: int  # documents, including the kept one
    kept: ClusterMember
    removed: ClusterMember  # one of the duplicates


@dataclasses.dataclass
class TextSpan:
    text: str
    is_different: bool


def compare_texts(first_text: str, second_text: str) -> tuple[list[TextSpan], list[TextSpan]]:
    """Return the start of each text as spans of words that the other text either has or lacks."""
    first_words = first_text.split()
    second_words = second_text.split()
    blocks = difflib.SequenceMatcher(None, first_words, second_words, autojunk=False).get_matching_blocks()
    first_matches = {block.a + offset for block in blocks for offset in range(block.size)}
    second_matches = {block.b + offset for block in blocks for offset in range(block.size)}
    return _group_into_spans(first_words, first_matches), _group_into_spans(second_words, second_matches)


def _group_into_spans(words: list[str], matching_indices: set[int]) -> list[TextSpan]:
    spans: list[TextSpan] = []
    remaining_length = MAX_COMPARED_LENGTH
    for index, word in enumerate(words):
        if remaining_length <= 0:
            spans.append(TextSpan("…", is_different=False))
            break
        is_different = index not in matching_indices
        if spans and spans[-1].is_different == is_different:
            spans[-1].text += f" {word[:remaining_length]}"
        else:
            spans.append(TextSpan(word[:remaining_length], is_different))
        remaining_length -= len(word) + 1
    return spans
