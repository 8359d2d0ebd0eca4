"""A pure-Python reference implementation of corpus.words, and of the n-grams and shingles built on it."""

import unicodedata

import regex

IGNORED_PATTERN = regex.compile(
    r"['‘’‛ʼ´＇\p{Cf}\u034f\u115f\u1160\u180b-\u180f\u3164\uffa0\ufe00-\ufe0f\U000e0000-\U000e0fff]"
)
UNSPACED_LETTERS = (
    r"[\p{L}\p{N}]&&[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u312f\u31f0-\u31ff\u3400-\u9fff"
    r"\uf900-\ufaff\U00020000-\U0003ffff]"
)
WORD_PATTERN = regex.compile(
    rf"[{UNSPACED_LETTERS}]\p{{M}}*|[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_LETTERS}]]+", regex.V1
)
CHARACTER_PATTERN = regex.compile(r"[\p{L}\p{N}\p{M}]\p{M}*")


def split_words(text, characters=False):
    folded = unicodedata.normalize("NFKC", IGNORED_PATTERN.sub("", text)).casefold()
    normalized = IGNORED_PATTERN.sub("", unicodedata.normalize("NFKC", folded))
    pattern = CHARACTER_PATTERN if characters else WORD_PATTERN
    return pattern.findall(normalized)


def list_ngrams(sequence, n):
    return [tuple(sequence[start : start + n]) for start in range(len(sequence) - n + 1)]


def compute_shingles(text, length=5):
    """Return the word n-grams. A shorter text is one shingle, and so is a text without words."""
    words = split_words(text)
    if not words:
        return {text.strip()}
    return set(list_ngrams(words, min(length, len(words))))


def compute_similarity(first_text, second_text, length=5):
    """Return the Jaccard similarity of the texts' shingles."""
    first_shingles = compute_shingles(first_text, length)
    second_shingles = compute_shingles(second_text, length)
    return len(first_shingles & second_shingles) / len(first_shingles | second_shingles)
