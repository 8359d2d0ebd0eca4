"""An Aho-Corasick automaton, with which a kernel searches a byte range for many keywords in one pass."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from corpus.jit import inline_kernel

_START_STATE = 0
_MATCH_STATE = 1  # has no transition to another state


def build_automaton(keywords: Iterable[str]) -> np.ndarray:
    """Return the next state by state and byte, for a search of the ASCII `keywords` that ignores case."""
    trie: list[dict[int, int]] = [{}, {}]  # by state: its children, by byte
    for keyword in sorted({keyword.lower().encode() for keyword in keywords}):
        state = _START_STATE
        for byte in keyword[:-1]:
            if byte not in trie[state]:
                trie[state][byte] = len(trie)
                trie.append({})
            state = trie[state][byte]
            if state == _MATCH_STATE:  # another keyword is a prefix of this one
                break
        else:
            trie[state][keyword[-1]] = _MATCH_STATE

    transitions = np.full((len(trie), 256), _START_STATE, np.uint16)
    transitions[_MATCH_STATE] = _MATCH_STATE
    queue = deque([(_START_STATE, _START_STATE)])  # a state, and that of its longest proper suffix
    while queue:
        state, suffix_state = queue.popleft()
        transitions[state] = transitions[suffix_state]
        for byte, child in trie[state].items():
            if transitions[state, byte] != _MATCH_STATE:
                if child != _MATCH_STATE:
                    queue.append((child, int(transitions[state, byte])))
                transitions[state, byte] = child
    return np.ascontiguousarray(transitions[:, list(bytes(range(256)).lower())])


@inline_kernel
def contains_keyword(automaton: np.ndarray, data: np.ndarray, start: int, end: int) -> bool:
    """Return whether data[start:end] contains one of the keywords of `automaton`."""
    state = np.uint16(_START_STATE)
    for offset in range(start, end):
        state = automaton[state, data[np.uint64(offset)]]
    return bool(state == _MATCH_STATE)
