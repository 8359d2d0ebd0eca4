"""Turns a real text into each kind of degenerate text that the quality models must reject."""

import random
import re
from collections.abc import Callable

_SENTENCE_BOUNDARY = re.compile(r"(?<=[.?!])\s+")


def shuffle_words(text: str, rng: random.Random) -> str:
    tokens = text.split()
    rng.shuffle(tokens)
    return " ".join(tokens)


def pick_sentence(text: str, rng: random.Random) -> str:
    return rng.choice(_SENTENCE_BOUNDARY.split(text))


def repeat_numbered_sentence(text: str, rng: random.Random) -> str:
    sentence = pick_sentence(text, rng)
    return "\n".join(f"{number}. {sentence}" for number in range(50))


GENERATORS: dict[str, Callable[[str, random.Random], str]] = {
    "a sentence 300 times": lambda text, rng: " ".join([pick_sentence(text, rng)] * 300),
    "a sentence 3 times": lambda text, rng: " ".join([pick_sentence(text, rng)] * 3),
    "a numbered sentence 50 times": repeat_numbered_sentence,
    "the text twice": lambda text, _: f"{text}\n{text}",
    "shuffled words": shuffle_words,
    "50 shuffled words": lambda text, rng: shuffle_words(" ".join(text.split()[:50]), rng),
    "words shuffled within sentences": lambda text, rng: " ".join(
        shuffle_words(sentence, rng) for sentence in _SENTENCE_BOUNDARY.split(text)
    ),
    "reversed words": lambda text, _: " ".join(reversed(text.split())),
    "a list of keywords": lambda text, _: ", ".join(dict.fromkeys(re.findall(r"\w{6,}", text))),
    "a list of names": lambda text, _: ", ".join(dict.fromkeys(re.findall(r"[A-Z]\w+(?: [A-Z]\w+)*", text))),
}
