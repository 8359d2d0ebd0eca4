"""Overlap between texts, by brute force on tuples of words."""

import re

WINDOW_WORDS = 50


def list_windows(text):
    words = tuple(re.findall(r"[^\W_]+", text.lower()))
    return {words[start : start + WINDOW_WORDS] for start in range(max(1, len(words) - WINDOW_WORDS + 1))}


def find_overlapping_texts(texts, other_texts):
    """Return those of `texts` that share a window with any of `other_texts`."""
    other_windows = set().union(*map(list_windows, other_texts))
    return [text for text in texts if list_windows(text) & other_windows]
