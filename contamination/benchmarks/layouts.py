"""Extraction of example texts from records, by a catalogue layout or by configured or inferred fields."""

import ast
import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Any

from contamination.benchmarks import answers, chat, fields
from contamination.benchmarks.answers import Options, read_texts
from contamination.benchmarks.catalogue import BenchmarkSpec, FieldLayout
from contamination.benchmarks.fields import Record, format_field_paths, get_field, list_texts, to_text
from contamination.benchmarks.settings import BenchmarkSettings
from corpus.errors import CrawlmillError
from corpus.fields import MISSING

CHOICE_LETTER = re.compile(r"\n\s*[A-Z]\. ")
SPACE_BEFORE_CLITIC = re.compile(r" (?=(?:n't|'(?:s|t|d|m|re|ve|ll))\b)")
WEBQS_ANSWER = re.compile(r'\(description (?:"(.*?)"|([^)]*))\)')
HIDDEN_ANSWER_KEYS = ("", "-1")
FIX_EXAMPLE_HINT = "Fix the example, or list its text fields in `fields`."


@dataclasses.dataclass(frozen=True, slots=True)
class ExampleTexts:
    rows: list[tuple[str, ...]]  # one row per record, with one text per field name
    field_names: tuple[str, ...]
    question_index: int | None
    guessed_fields: bool
    options: list[Options]  # one per record
    task: str = ""  # set if the layout is a task of its own


@dataclasses.dataclass(frozen=True, slots=True)
class _LayoutValues:
    texts: list[str]
    choices: list[Any]


def extract_texts(
    records: list[Record], spec: BenchmarkSpec | None, settings: BenchmarkSettings
) -> ExampleTexts:
    """Return the texts of each record, without markup."""
    if settings.fields:
        stored_paths = [
            path
            for path in settings.fields
            if any(get_field(record, path) is not MISSING for record in records)
        ]
        if stored_paths != list(settings.fields):  # an inferred path, such as `messages.question`
            records = list(map(chat.split_conversations, records))
        texts = _extract_by_paths(records, settings.fields, guessed_fields=False)
    elif spec:
        texts = _extract_by_layout(records, spec)
    else:
        records = list(map(chat.split_conversations, records))
        texts = _extract_by_paths(records, fields.infer_text_fields(records), guessed_fields=True)
    question_index = texts.question_index
    if settings.question is not None:
        if settings.question not in texts.field_names:
            raise CrawlmillError(
                f"`question` is {settings.question!r}, which is not among the fields "
                f"{', '.join(texts.field_names)}.\nUse one of these, or add it to `fields`."
            )
        question_index = texts.field_names.index(settings.question)
    rows = [tuple(strip_markup(text, spec) for text in row) for row in texts.rows]
    options: Iterable[Options] = texts.options
    if not options:
        paths = answers.find_answer_paths(
            fields.list_field_paths(records), texts.field_names, question_index or 0
        )
        options = answers.infer_options(records, paths)
    options = [_normalize_options(row_options, spec) for row_options in options]
    return dataclasses.replace(texts, rows=rows, question_index=question_index, options=options)


def _normalize_options(options: Options, spec: BenchmarkSpec | None) -> Options:
    """Remove markup, blank texts and duplicates. An option that is also an answer is not wrong."""

    def normalize_texts(texts: Iterable[str]) -> dict[str, None]:
        return dict.fromkeys(filter(None, (strip_markup(text, spec).strip() for text in texts)))

    answer_texts = normalize_texts(options.answers)
    wrong_options = (text for text in normalize_texts(options.wrong_options) if text not in answer_texts)
    return Options(tuple(answer_texts), tuple(wrong_options))


def preprocess_record(record: Record, spec: BenchmarkSpec | None) -> Record:
    """Return `record` with the texts that the benchmark packs into one field as separate fields."""
    return PREPROCESSORS[spec.preprocess](record) if spec and spec.preprocess else record


def find_layout(record: Record, spec: BenchmarkSpec) -> FieldLayout | None:
    """Return the first of `spec.layouts` whose fields `record` has."""
    record = preprocess_record(record, spec)
    return next((layout for layout in spec.layouts if _read_layout(record, layout)), None)


def strip_markup(text: str, spec: BenchmarkSpec | None) -> str:
    """Return `text` without the markup and tokenization that a web copy would not contain."""
    if spec and spec.tokenized:
        text = SPACE_BEFORE_CLITIC.sub("", text)
    if spec and spec.markup_pattern:
        text = re.sub(spec.markup_pattern, "", text)
    return text


def _extract_by_paths(records: list[Record], paths: list[str], guessed_fields: bool) -> ExampleTexts:
    if not paths:
        raise CrawlmillError(
            f"no text field was detected among {format_field_paths(records)}.\nSet `fields`."
        )
    columns = [[get_field(record, path) for record in records] for path in paths]
    for path, column in zip(paths, columns, strict=True):
        if all(value is MISSING or value is None for value in column):
            raise CrawlmillError(
                f"no example has the field {path!r}.\n"
                f"Set `fields` to a subset of {format_field_paths(records)}."
            )
    rows = []
    for example_index, values in enumerate(zip(*columns, strict=True)):
        if all(value is MISSING for value in values):
            raise CrawlmillError(
                f"example {example_index} has none of {', '.join(paths)}, "
                f"only {format_field_paths([records[example_index]])}.\n{FIX_EXAMPLE_HINT}"
            )
        rows.append(tuple(map(to_text, values)))
    question_index = fields.find_question_index(paths, rows)
    return ExampleTexts(rows, tuple(paths), question_index, guessed_fields, options=[])


def _extract_by_layout(records: list[Record], spec: BenchmarkSpec) -> ExampleTexts:
    layout = find_layout(records[0], spec)
    records = [preprocess_record(record, spec) for record in records]
    if layout is None:
        raise CrawlmillError(
            f"expected the fields {', '.join(spec.layouts[0].field_names)}, "
            f"but found {format_field_paths(records)}.\nCheck the path, or set `fields`."
        )
    rows = []
    options = []
    has_hidden_answers = False
    for example_index, record in enumerate(records):
        values = _read_layout(record, layout)
        if values is None:
            raise CrawlmillError(
                f"example {example_index} lacks one of {', '.join(layout.field_names)}; "
                f"it has {format_field_paths([record])}.\n{FIX_EXAMPLE_HINT}"
            )
        other_answers = read_texts(record, layout.other_answers)
        if not layout.choices:
            rows.append(tuple(values.texts))
            main_answers = values.texts[-1:] if layout.answer else []
            options.append(Options(main_answers + other_answers, read_texts(record, layout.options)))
            continue
        choice_index = _find_correct_choice(record, layout, len(values.choices), example_index)
        if choice_index is None:
            has_hidden_answers = True
            correct_choices = values.choices  # any of them may be correct
        else:
            correct_choices = [values.choices[choice_index]]
        rows.append((*values.texts, to_text(correct_choices)))
        options.append(Options(list_texts(correct_choices) + other_answers, list_texts(values.choices)))
    field_names = (*layout.text_paths, "+".join(layout.choices)) if has_hidden_answers else layout.field_names
    question_index = layout.text_paths.index(layout.question) if layout.question else None
    return ExampleTexts(rows, field_names, question_index, has_hidden_answers, options, layout.task)


def _read_layout(record: Record, layout: FieldLayout) -> _LayoutValues | None:
    """Return the texts and choices of `record`, or None if it does not have `layout`."""
    texts = []
    for joined_paths in layout.text_paths:
        values = [get_field(record, path) for path in joined_paths.split("+")]
        is_nested = isinstance(values[0], dict | list)
        if MISSING in values or (is_nested and joined_paths != layout.answer):
            return None
        texts.append(to_text(values))
    choices = [get_field(record, path) for path in layout.choices]
    if len(choices) == 1:
        return _LayoutValues(texts, choices[0]) if isinstance(choices[0], list) else None
    return None if MISSING in choices else _LayoutValues(texts, choices)


def _find_correct_choice(
    record: Record, layout: FieldLayout, choice_count: int, example_index: int
) -> int | None:
    """Return the index of the correct choice, or None if the split hides its answers."""
    answer_key = to_text(get_field(record, layout.answer_key)).strip()
    if answer_key in HIDDEN_ANSWER_KEYS:
        return None
    labels = get_field(record, layout.labels) if layout.labels else None
    if isinstance(labels, list):
        valid_keys = [to_text(label).upper() for label in labels[:choice_count]]
    elif answer_key[0].isdigit():
        valid_keys = [str(layout.first_index + index) for index in range(choice_count)]
    else:
        valid_keys = [chr(ord("A") + index) for index in range(choice_count)]
    answer_key = answer_key.upper().removesuffix(".0")  # an integer column with nulls is saved as floats
    if answer_key not in valid_keys:
        raise CrawlmillError(
            f"example {example_index} has {layout.answer_key} {answer_key[:40]!r}, "
            f"which is none of {', '.join(valid_keys)}.\n{FIX_EXAMPLE_HINT}"
        )
    return valid_keys.index(answer_key)


def _unpack_last_problem(record: Record) -> Record:
    """The harness's copy of RACE stores an article's questions as a Python literal in `problems`."""
    problems = record.get("problems")
    if isinstance(problems, str):
        try:
            problems = ast.literal_eval(problems)
        except (SyntaxError, ValueError) as error:
            raise CrawlmillError(
                f"`problems` is {problems[:40]!r}, which is not a Python list.\nDownload the file again."
            ) from error
    return record | problems[-1] if problems else record


def _unpack_truthfulqa_options(record: Record) -> Record:
    """Return the options of each distribution of TruthfulQA as lists."""
    if targets := record.get("mc2_targets"):
        labelled_choices = zip(targets["choices"], targets["labels"], strict=True)
        return record | {"correct_answers": [choice for choice, label in labelled_choices if label]}
    for path in ("correct_answers", "incorrect_answers"):
        if isinstance(text := get_field(record, path), str):
            record = record | {path: text.split(";")}
    # A `prompt` has the question, then the lines `A. ...`, `B. ...`.
    question, *choices = CHOICE_LETTER.split(to_text(get_field(record, "prompt")))
    return record | {"question": question.strip(), "choices": choices} if choices else record


def _unpack_target_value(record: Record) -> Record:
    """The authors' WebQuestions has its answers as `(list (description "A b") (description C))`."""
    answer_texts = WEBQS_ANSWER.findall(to_text(get_field(record, "targetValue")))
    return record | {"answers": [quoted or bare for quoted, bare in answer_texts]} if answer_texts else record


def _extract_boxed_answer(record: Record) -> Record:
    r"""MATH has its final answer only as the last `\boxed{...}` of `solution`."""
    _, command, remainder = to_text(get_field(record, "solution")).rpartition("\\boxed{")
    depth = 1
    for offset, character in enumerate(remainder if command else ""):
        depth += (character == "{") - (character == "}")
        if not depth:
            return record | {"boxed_answer": remainder[:offset]}
    return record


PREPROCESSORS: dict[str, Callable[[Record], Record]] = {
    "last_problem": _unpack_last_problem,
    "boxed_answer": _extract_boxed_answer,
    "webqs": _unpack_target_value,
    "truthfulqa": _unpack_truthfulqa_options,
}
