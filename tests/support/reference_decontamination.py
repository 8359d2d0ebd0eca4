"""A reference implementation of the removal and status rules, on Python sets of word tuples."""

import itertools
import re
import urllib.parse
from collections import Counter, defaultdict
from typing import NamedTuple
from unicodedata import normalize

from contamination.ngrams.escapes import decode_backslash_escapes
from contamination.ngrams.records import iter_objects
from contamination.ngrams.repair import ENCODED_CHARACTER_PATTERN, MAX_DECODING_PASSES, decode_character
from contamination.ngrams.variants import MAX_ESCAPE_LEVELS, remove_script_marks
from contamination.settings import DecontaminationSettings
from tests.support import reference_words
from tests.support.reference_words import IGNORED_PATTERN, WORD_PATTERN, list_ngrams

DEFAULT_SETTINGS = DecontaminationSettings()


def decode_text(text):
    """Return the decoded text, and the offset in `text` of each of its characters and of its end."""
    offsets = range(len(text) + 1)
    for _ in range(MAX_DECODING_PASSES):
        if not (matches := list(ENCODED_CHARACTER_PATTERN.finditer(text))):
            break
        for match in reversed(matches):
            if len(character := decode_character(match)) == 1:
                text = text[: match.start()] + character + text[match.end() :]
                offsets = list(offsets) if isinstance(offsets, range) else offsets
                del offsets[match.start() + 1 : match.end()]
    return text, offsets


def split_words(text, by_character=False):
    return reference_words.split_words(decode_text(text)[0], by_character)


def compute_variants(text):
    """Return `text` and its forms without escapes, and without any subset of the kinds of script mark."""
    variants = {text}
    for _ in range(MAX_ESCAPE_LEVELS):
        variants |= set(map(decode_backslash_escapes, variants))
    variants |= set(map(urllib.parse.unquote, variants))
    for pattern in (r"(?<=[A-Za-z0-9])_", r"(?<=[A-Za-z])\^", r"(?<=[0-9])\^"):
        variants |= {re.sub(pattern + "(?=[0-9])", "", variant) for variant in variants}
    return variants


def split_variants(text, by_character=False):
    return [split_words(variant, by_character) for variant in compute_variants(text)]


def split_fields(example, by_character):
    return [split_words(field, by_character) for field in example.fields]


def compute_ngrams(example, by_character, n):
    words = [word for field in split_fields(example, by_character) for word in field]
    return set(list_ngrams(words, n))


def compute_short_texts(example, by_character, n, settings):
    """Return the example and its question, as word tuples, if they are too short for an n-gram."""
    fields = split_fields(example, by_character)
    candidates = [[word for field in fields for word in field]]
    if settings.match_questions and example.question is not None:
        candidates.append(fields[example.question])
    return {tuple(words) for words in candidates if settings.min_whole <= len(words) < n}


def iter_ngrams(words, length):
    return zip(*(words[start:] for start in range(length)), strict=False)


def find_ngrams(words, target_ngrams, lengths):
    """Return those of `target_ngrams`, whose lengths are `lengths`, that occur in `words`."""
    return set().union(*(target_ngrams.intersection(iter_ngrams(words, length)) for length in lengths))


class CopyRule(NamedTuple):
    example: tuple[str, int]  # the benchmark's name and the example's index
    options: list[tuple]
    answers: list[tuple] | None  # None if every option is required
    is_removable: bool


class ReferenceCopyFinder:
    """Compares every option of every example at each occurrence of its question or first field."""

    def __init__(self, benchmarks, settings):
        self.settings = settings
        self.rules_by_anchor = defaultdict(list)
        for benchmark in benchmarks if settings.match_questions else ():
            for index, example in enumerate(benchmark.examples):
                self._add_example(benchmark, index, example)
        self.lengths_by_prefix = defaultdict(set)
        for anchor in self.rules_by_anchor:
            self.lengths_by_prefix[anchor[:3]].add(len(anchor))

    def _add_example(self, benchmark, index, example):
        fields = list(map(tuple, split_fields(example, benchmark.characters)))
        key = (benchmark.name, index)
        word_count = sum(map(len, fields))
        if min(self.settings.min_whole, benchmark.n) <= word_count and max(map(len, fields)) < max(
            self.settings.gram, benchmark.n
        ):
            first_field, *other_fields = filter(None, fields)
            rule = CopyRule(key, other_fields, None, word_count >= self.settings.min_whole)
            self.rules_by_anchor[first_field].append(rule)
        if example.question is None:
            return
        texts = (example.fields[example.question], *example.answers, *example.wrong_options)
        for variant in {texts, tuple(map(remove_script_marks, texts))}:
            question, *options = (tuple(split_words(text, benchmark.characters)) for text in variant)
            if question:
                rule = CopyRule(key, list(filter(None, options)), options[: len(example.answers)], True)
                self.rules_by_anchor[question].append(rule)

    def iter_copies(self, words):
        """Yield the rule, start and stop of each copy in `words`."""
        for prefix_length in (1, 2, 3):
            for start, prefix in enumerate(iter_ngrams(words, prefix_length)):
                for length in self.lengths_by_prefix.get(prefix, ()):
                    anchor = tuple(words[start : start + length])
                    for rule in self.rules_by_anchor.get(anchor, ()):
                        if stop := self._find_stop(rule, words, start, start + len(anchor)):
                            yield rule, start, stop

    def iter_record_copies(self, records, by_character=False):
        """Yield the rule of each copy whose anchor and options are in different fields of a record."""
        for record in records:
            fields = [split_words(field, by_character) for field in record]
            for index, field in enumerate(fields):
                other_fields = fields[:index] + fields[index + 1 :]
                other_words = list(itertools.chain.from_iterable([*other, None] for other in other_fields))
                for anchor, rules in self.rules_by_anchor.items():
                    if anchor[0] in field and anchor in list_ngrams(field, len(anchor)):
                        words = [*anchor, *other_words]
                        for rule in rules:
                            if self._find_stop(rule, words, 0, len(anchor), window_slack=len(words)):
                                yield rule

    def _find_stop(self, rule, words, start, anchor_stop, window_slack=30):
        window = words[anchor_stop : anchor_stop + sum(map(len, rule.options)) + window_slack]
        covered_offsets = set(range(start, anchor_stop))
        found_options = set()
        for option in rule.options:
            if option in (ngrams := list_ngrams(window, len(option))):
                option_start = anchor_stop + ngrams.index(option)
                covered_offsets.update(range(option_start, option_start + len(option)))
                found_options.add(option)
        if rule.answers is None:
            is_copy = found_options == set(rule.options)
        else:
            has_options = len(found_options) >= 2 or not found_options.isdisjoint(rule.answers)
            is_copy = has_options and len(covered_offsets) >= self.settings.min_whole
        return max(covered_offsets) + 1 if is_copy else None


def compute_expected_statuses(benchmarks, texts_before, texts_after, settings=DEFAULT_SETTINGS):
    """Return each example's status, by benchmark name. All benchmarks must use the same unit."""
    by_character = benchmarks[0].characters
    ngram_sets_by_name = {
        benchmark.name: [
            compute_ngrams(example, by_character, benchmark.n)
            | compute_short_texts(example, by_character, benchmark.n, settings)
            for example in benchmark.examples
        ]
        for benchmark in benchmarks
    }
    all_ngrams = {ngram for sets in ngram_sets_by_name.values() for ngrams in sets for ngram in ngrams}
    lengths = set(map(len, all_ngrams))
    copy_finder = ReferenceCopyFinder(benchmarks, settings)
    matches_by_text = {}  # n-grams, and the keys of copied examples
    for text in {*texts_before, *texts_after}:
        record_rules = copy_finder.iter_record_copies(iter_objects(text), by_character)
        matches_by_text[text] = {rule.example for rule in record_rules}
        for words in split_variants(text, by_character):
            matches_by_text[text] |= find_ngrams(words, all_ngrams, lengths)
            matches_by_text[text] |= {rule.example for rule, _, _ in copy_finder.iter_copies(words)}
    matches_before = set().union(*(matches_by_text[text] for text in texts_before))
    matches_after = set().union(*(matches_by_text[text] for text in texts_after))

    def get_status(key, ngrams):
        if {key, *ngrams} & matches_after:
            return "dirty"
        if {key, *ngrams} & matches_before:
            return "removed"
        return "clean" if ngrams else "too_short"

    return {
        name: [get_status((name, index), ngrams) for index, ngrams in enumerate(ngram_sets)]
        for name, ngram_sets in ngram_sets_by_name.items()
    }


def compute_word_spans(text):
    """Return each word's start and end in `text`, by normalizing one character at a time."""
    text, text_offsets = decode_text(text)
    normalized = [
        IGNORED_PATTERN.sub("", normalize("NFKD", IGNORED_PATTERN.sub("", character))) for character in text
    ]
    source_offsets = [offset for offset, characters in enumerate(normalized) for _ in characters]
    return [
        (text_offsets[source_offsets[word.start()]], text_offsets[source_offsets[word.end() - 1] + 1])
        for word in WORD_PATTERN.finditer("".join(normalized))
    ]


class ExampleNgrams(NamedTuple):
    ngrams: set
    ngrams_by_field: list[set]  # omits the fields that have none


class ReferenceRemover:
    """Cuts in a single pass: it does not search again for matches that a truncated word creates."""

    def __init__(self, benchmarks, texts, settings):
        self.settings = settings
        self.copy_finder = ReferenceCopyFinder(
            benchmarks if settings.cut_copies and settings.cut_whole else [], settings
        )
        self.examples = []
        self.target_ngrams = set()
        for benchmark in benchmarks:
            for example in benchmark.examples:
                self._add_example(example)
        self.lengths = set(map(len, self.target_ngrams))
        document_counts = Counter(
            ngram
            for text in texts
            for ngram in set().union(
                *(find_ngrams(words, self.target_ngrams, self.lengths) for words in split_variants(text))
            )
        )
        self.frequent_ngrams = {
            ngram for ngram, count in document_counts.items() if count > settings.common_above
        }

    def _add_example(self, example):
        length = self.settings.gram
        ngrams = compute_ngrams(example, False, length)
        ngrams_by_field = [set(list_ngrams(field, length)) for field in split_fields(example, False)]
        self.examples.append(ExampleNgrams(ngrams, list(filter(None, ngrams_by_field))))
        self.target_ngrams |= ngrams
        if self.settings.cut_whole:
            self.target_ngrams |= compute_short_texts(example, False, length, self.settings)

    def find_matches(self, text):
        """Return the start and end of each match that is not exempt."""
        words = split_words(text)
        matched_ngrams = find_ngrams(words, self.target_ngrams, self.lengths)
        removed_ngrams = matched_ngrams - self.frequent_ngrams
        if self.settings.cut_copies and matched_ngrams & self.frequent_ngrams:
            for example in self.examples:
                if any(
                    len(field & matched_ngrams) >= self.settings.copy_share * len(field)
                    for field in example.ngrams_by_field
                ):
                    removed_ngrams |= example.ngrams
        word_ranges = [
            (start, stop) for rule, start, stop in self.copy_finder.iter_copies(words) if rule.is_removable
        ]
        word_ranges += [
            (start, start + length)
            for length in set(map(len, removed_ngrams))
            for start, ngram in enumerate(list_ngrams(words, length))
            if ngram in removed_ngrams
        ]
        word_spans = compute_word_spans(text) if word_ranges else []
        return [(word_spans[start][0], word_spans[stop - 1][1]) for start, stop in word_ranges]

    def get_outcome(self, text):
        """Return the kept segments of `text`, or its drop reason."""
        outcome = self._cut_text(text)
        for segment in outcome if isinstance(outcome, list) else ():
            record_rules = self.copy_finder.iter_record_copies(iter_objects(segment))
            has_record_copy = any(rule.is_removable for rule in record_rules)
            if has_record_copy or any(map(self.find_matches, compute_variants(segment) - {segment})):
                return "match_in_text"
        return outcome

    def _cut_text(self, text):
        settings = self.settings
        matches = self.find_matches(text)
        if not matches:
            return [text]
        if settings.action == "drop":
            return "match_in_text"
        characters = list(text)
        for start, end in matches:
            for offset in range(max(0, start - settings.margin), min(len(text), end + settings.margin)):
                characters[offset] = "\0"
        segments = [segment for segment in "".join(characters).split("\0") if segment]
        kept_segments = [segment for segment in segments if len(segment) >= settings.min_piece]
        if len(segments if settings.count_short_pieces else kept_segments) > settings.max_pieces:
            return "too_many_pieces"
        return kept_segments or "nothing_left"
