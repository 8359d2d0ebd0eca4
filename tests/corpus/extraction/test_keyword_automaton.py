import random

import numpy as np

from corpus.extraction.keyword_automaton import build_automaton, contains_keyword


def test_search_matches_substring_tests():
    generator = random.Random(0)

    def create_text(min_length, max_length):
        return "".join(generator.choices("abAB-", k=generator.randint(min_length, max_length)))

    for _ in range(500):
        keywords = [create_text(1, 6) for _ in range(generator.randint(1, 5))]
        automaton = build_automaton(keywords)
        for _ in range(20):
            text = create_text(1, 12)
            expected = any(keyword.lower() in text[1:].lower() for keyword in keywords)
            assert (
                contains_keyword(automaton, np.frombuffer(text.encode(), np.uint8), 1, len(text)) == expected
            )
