"""Access to a record's fields by dotted path, and inference of the fields that contain example text."""

import functools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from corpus.fields import MISSING, get_nested_value

Record = dict[str, Any]  # a row of a user's file, with an arbitrary schema

ID_NAME = re.compile(r"(^|_)(id|ids|idx|index|uid|uuid|guid|qid|hash|url|urls|canary)$|^$|^unnamed")
LABEL_NAME = re.compile(
    r"(^|_)(label|labels|key|gold|category|subject|topic|domain|type|level|difficulty|source|split|task|tags?"
    r"|language|lang|date|author|license|version|file|filename)$"
)
MAX_LABEL_LENGTH = 40  # characters; `source` may be a data set's name or a sentence to translate
MIN_REPEATS_PER_CATEGORY = 5  # a field of short values that repeat this often on average is categorical
NON_PROSE_VALUE = re.compile(r"[\d\s.,:/+-]*|[a-z]|true|false|yes|no|https?://\S+", re.IGNORECASE)
IDENTIFIER_VALUE = re.compile(r"(?=.*\d)[\w./:#-]+", re.ASCII)
PASSAGE_WORDS = ("passage", "context", "paragraph", "article", "story", "premise", "document")
QUESTION_WORDS = (
    "question", "stem", "query", "problem", "prompt", "goal", "hypothesis", "instruction", "input",
)  # fmt: skip
TEMPLATE_WORDS = ("instruction", "prompt")
ANSWER_WORDS = (
    "answer", "solution", "choice", "option", "ending", "completion", "response", "output", "target",
)  # fmt: skip
MAX_LISTED_FIELDS = 30
MAX_LISTED_PATH_LENGTH = 60


def get_field(value: Any, path: str) -> Any:
    """Return the value at the dotted `path`, or MISSING. Keys match in any naming convention."""
    return get_nested_value(value, path, _normalize_key)


def to_text(value: Any) -> str:
    """Return the scalars in `value` as text, one per line. Nulls and binary values are omitted."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return "\n".join(filter(None, map(to_text, items)))
    if value is None or value is MISSING or isinstance(value, bytes):
        return ""
    return str(value)


def list_texts(value: Any) -> list[str]:
    """Return each scalar in `value` as a separate text. A null is an empty text, so that indices hold."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in list_texts(item)]
    return [] if value is MISSING else [to_text(value)]


def list_field_paths(records: Iterable[Record]) -> list[str]:
    """Return the dotted path of every scalar field in `records`, in order of first occurrence."""
    return list(dict.fromkeys(path for record in records for path, _ in _iter_leaves(record)))


def format_field_paths(records: Iterable[Record]) -> str:
    """Return a truncated list of the field paths in `records`, for an error message."""
    paths = list_field_paths(records)
    listed = ", ".join(repr(path[:MAX_LISTED_PATH_LENGTH]) for path in paths[:MAX_LISTED_FIELDS])
    return f"{listed}, ..." if len(paths) > MAX_LISTED_FIELDS else listed


def infer_text_fields(records: Iterable[Record]) -> list[str]:
    """Return the paths of text fields other than ids and labels: passages, questions, answers, the rest."""
    values_by_path: dict[str, list[str]] = {}
    for record in records:
        for path, value in _iter_leaves(record):
            if isinstance(value, str) and (text := value.strip()):
                values_by_path.setdefault(path, []).append(text)
    paths = [path for path, values in values_by_path.items() if _is_text_field(path, values)]
    roles = (PASSAGE_WORDS, QUESTION_WORDS, ANSWER_WORDS)
    return sorted(paths, key=lambda path: [not name_contains(path, words) for words in roles])


def find_question_index(paths: list[str], rows: Sequence[tuple[str, ...]]) -> int:
    """Return the index of the path with the most question-like name, else of the first that is no answer.

    A field whose values repeat in `rows` is a template, and is only the last resort. A question may have a
    row for each candidate answer, so a field with such a name is a template only if it is constant.
    """
    indices = [
        index for word in QUESTION_WORDS for index, path in enumerate(paths) if name_contains(path, [word])
    ]
    indices += [index for index, path in enumerate(paths) if not name_contains(path, ANSWER_WORDS)]
    max_repeated_count = max(1, len(rows) // MIN_REPEATS_PER_CATEGORY)

    def is_template(index: int) -> bool:
        path = paths[index]
        may_have_candidates = name_contains(path, QUESTION_WORDS) and not name_contains(path, TEMPLATE_WORDS)
        return len({row[index] for row in rows}) <= (1 if may_have_candidates else max_repeated_count)

    return min(indices, key=is_template, default=0)


def is_passage(path: str) -> bool:
    return name_contains(path, PASSAGE_WORDS)


def is_passage_or_question(path: str) -> bool:
    return name_contains(path, PASSAGE_WORDS + QUESTION_WORDS)


@functools.cache
def _to_snake_case(key: str) -> str:
    """Return `best_answer` for `Best Answer` or `bestAnswer`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", key.strip()).casefold()


def _normalize_key(key: str) -> str:
    return _to_snake_case(key).replace("_", "")


def _iter_leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of each scalar. List items share the path of their list."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_leaves(item, path)
    else:
        yield path, value


def get_field_name(path: str) -> str:
    """Return the last descriptive component of `path`: `answers` for `question.answers.text`."""
    return _to_snake_case(path.removesuffix(".text").rpartition(".")[2])


def name_contains(path: str, words: Iterable[str]) -> bool:
    """Return whether the field's name contains one of `words`, in the singular or the plural."""
    name_words = [word.rstrip("s") for word in re.findall(r"[a-z]+", get_field_name(path))]
    return any(word.rstrip("s") in name_words for word in words)


def _is_text_field(path: str, values: list[str]) -> bool:
    name = get_field_name(path)
    if ID_NAME.search(name):
        return False
    if all(NON_PROSE_VALUE.fullmatch(value) or IDENTIFIER_VALUE.fullmatch(value) for value in values):
        return False
    if LABEL_NAME.search(name):
        return statistics.median(map(len, values)) > MAX_LABEL_LENGTH
    has_only_single_words = all(value.isascii() and value.isalpha() for value in values)
    if is_passage_or_question(path) and not has_only_single_words:
        return True
    is_categorical = len(set(values)) * MIN_REPEATS_PER_CATEGORY <= len(values)
    return not is_categorical or max(map(len, values)) > MAX_LABEL_LENGTH
