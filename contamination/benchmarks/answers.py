"""The accepted answers and the wrong options of examples whose layout is not in the catalogue."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from contamination.benchmarks import fields
from contamination.benchmarks.fields import Record, get_field, list_texts

WRONG_OPTION_WORDS = ("distractor", "incorrect", "wrong")
OPTION_WORDS = ("choice", "option", "opt", "ending", "candidate", "sol")
CORRECT_WORDS = ("correct", "right", "gold", "best", "answer")
ANSWER_WORDS = ("answer", "solution", "target", "completion", "response", "output")
ANSWER_KEY_WORDS = ("answer", "label", "key", "gold", "correct", "target")
OPTION_NAME = re.compile(r"[a-j]|(answer|ans|op)_?[a-j0-9]|column_\d+")  # one field per option
METADATA_WORDS = ("id", "idx", "index", "start", "end", "type", "label", "key")


@dataclass(frozen=True, slots=True)
class Options:
    answers: Sequence[str]
    wrong_options: Sequence[str]


@dataclass(frozen=True, slots=True)
class AnswerPaths:
    """The field paths of a custom benchmark, by role."""

    answers: list[str]
    options: list[str]  # correct or wrong
    wrong_options: list[str]
    answer_keys: list[str]  # may identify the correct option


def find_answer_paths(paths: Iterable[str], text_paths: Sequence[str], question_index: int) -> AnswerPaths:
    """Assign roles by name to `paths`, which are all of the records' fields.

    Any other of `text_paths` that follows the question is an answer, unless it is named like a passage.
    """
    roles = AnswerPaths([], [], [], [])
    question_path = text_paths[question_index]
    for path in dict.fromkeys([*paths, *text_paths]):
        if path == question_path:
            continue
        is_metadata = fields.name_contains(path, METADATA_WORDS)
        if fields.name_contains(path, WRONG_OPTION_WORDS) and not is_metadata:
            roles.wrong_options.append(path)
        elif _is_option_field(path) and not is_metadata:
            roles.options.append(path)
        else:
            follows_question = path in text_paths[question_index:] and not fields.is_passage(path)
            if follows_question or (fields.name_contains(path, ANSWER_WORDS) and not is_metadata):
                roles.answers.append(path)
            if fields.name_contains(path, ANSWER_KEY_WORDS):
                roles.answer_keys.append(path)
    return roles


def infer_options(records: Sequence[Record], paths: AnswerPaths) -> Iterable[Options]:
    """Yield each record's answers and wrong options. Without an answer key, every option is an answer."""
    key_path, correct_indices = _find_answer_key(records, paths)
    answer_paths = [path for path in paths.answers if path != key_path]
    for record_index, record in enumerate(records):
        options = read_texts(record, paths.options)
        answers = read_texts(record, answer_paths)
        wrong_options = read_texts(record, paths.wrong_options)
        if correct_indices:
            yield Options([options[correct_indices[record_index]], *answers], options + wrong_options)
        else:
            yield Options(answers + options, wrong_options)


def read_texts(record: Record, paths: Iterable[str]) -> list[str]:
    """Return each scalar at `paths` as a separate text."""
    return [text for path in paths for text in list_texts(get_field(record, path))]


def _is_option_field(path: str) -> bool:
    if OPTION_NAME.fullmatch(fields.get_field_name(path)):
        return True
    return fields.name_contains(path, OPTION_WORDS) and not fields.name_contains(path, CORRECT_WORDS)


def _find_answer_key(records: Sequence[Record], paths: AnswerPaths) -> tuple[str, list[int]]:
    """Return the field that identifies every record's correct option, and those options' indices.

    The path and the list are empty unless exactly one interpretation of a field fits all records.
    """
    for path in paths.answer_keys if paths.options else ():
        interpretations = {
            indices for parse_key in KEY_PARSERS if (indices := _parse_keys(records, path, paths, parse_key))
        }
        if len(interpretations) == 1:
            return path, list(interpretations.pop())
    return "", []


def _parse_keys(
    records: Sequence[Record], key_path: str, paths: AnswerPaths, parse_key: Callable[[str, list[str]], int]
) -> tuple[int, ...]:
    """Return the correct option's index for each record, or () if `parse_key` does not fit one."""
    indices = []
    for record in records:
        options = read_texts(record, paths.options)
        try:
            (key,) = read_texts(record, [key_path])
            index = parse_key(key.strip(), options)
        except ValueError, TypeError:
            return ()
        if not 0 <= index < len(options):
            return ()
        indices.append(index)
    return tuple(indices)


# An answer key is the option's text, its letter, or its number counted from 0 or from 1.
KEY_PARSERS: tuple[Callable[[str, list[str]], int], ...] = (
    lambda key, options: [option.strip() for option in options].index(key),
    lambda key, _: ord(key.upper()) - ord("A"),
    lambda key, _: int(key),
    lambda key, _: int(key) - 1,
)
