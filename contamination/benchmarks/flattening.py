"""Conversion of nested benchmark files to one record per scored question, in the Hub's schema.

Each flattener passes through records that are already flat.
"""

import re
from collections.abc import Callable, Iterable, Iterator

from contamination.benchmarks.catalogue import BenchmarkSpec
from contamination.benchmarks.fields import (
    Record,
    format_field_paths,
    get_field,
    is_passage,
    is_passage_or_question,
)
from corpus.errors import CrawlmillError
from corpus.readers.json_tables import ROW_EXTENSIONS, build_records, is_record_list, transpose_table

MBPP_TEST_IDS = range(11, 511)
WIKITEXT_TITLE = re.compile(r"= (?!=).* =")


def flatten_records(records: list[Record], spec: BenchmarkSpec | None, extension: str) -> list[Record]:
    """Return one record per example.

    SQuAD's schema is also detected without a `spec`, since many benchmarks reuse it.
    """
    if len(records) == 1 and (extension not in ROW_EXTENSIONS or "data" in records[0]):
        records = _unwrap_examples(records[0], spec)
    if spec:
        schema_name = spec.flatten
    else:
        has_squad_schema = isinstance(get_field(records[0], "paragraphs.0.qas"), list)
        schema_name = "squad" if has_squad_schema else ""
    if not schema_name:
        return records
    try:
        return list(FLATTENERS[schema_name](records))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise CrawlmillError(
            f"the records do not have the {schema_name} schema ({type(error).__name__}: {error}); "
            f"their fields are {format_field_paths(records)}.\n"
            "Check the path, or use another benchmark name and set `fields`."
        ) from error


def _unwrap_examples(wrapper: Record, spec: BenchmarkSpec | None) -> list[Record]:
    """Return the examples in a single JSON object: {"data": [...]}, {"id1": {...}, ...} or columns."""
    if rows := _transpose_columns(wrapper):
        return rows
    record_lists = {key.casefold(): value for key, value in wrapper.items() if is_record_list(value)}
    if "data" in record_lists:
        return record_lists["data"]
    # Beside a list of questions, a key such as BIG-bench's example_input_prefix is metadata.
    has_questions = any(is_passage_or_question(key) for rows in record_lists.values() for key in rows[0])
    is_example_key = is_passage if has_questions else is_passage_or_question
    is_example = any(is_example_key(key) for key in wrapper if key.casefold() not in record_lists)
    if is_example or (spec and spec.flatten):
        return [wrapper]
    if len(record_lists) > 1:
        raise CrawlmillError(
            f"the file contains several lists of records: {', '.join(record_lists)}.\n"
            "Save the scored list as a separate file."
        )
    values = list(wrapper.values())
    if len(values) > 1 and is_record_list(values):
        return values
    return next(iter(record_lists.values()), [wrapper])


def _transpose_columns(wrapper: Record) -> list[Record]:
    """Return the rows of a table in pandas' `columns`, `split` or `list` orientation, or else []."""
    if rows := transpose_table(wrapper):
        return rows
    columns = {key: value for key, value in wrapper.items() if isinstance(value, list) and value}
    keys = [key for key, value in wrapper.items() if not isinstance(value, int)]  # not num_questions
    text_keys = list(filter(is_passage_or_question, keys)) or keys
    if not columns.keys() >= set(text_keys) or any(is_record_list(columns[key]) for key in text_keys):
        return []
    if len(set(map(len, columns.values()))) > 1:
        raise CrawlmillError(
            f"the lists {', '.join(columns)} differ in length, so they are not the columns of a table.\n"
            "Save one JSON object per example."
        )
    return build_records(columns, zip(*columns.values(), strict=True))


def _omit_key(record: Record, omitted_key: str) -> Record:
    return {key: value for key, value in record.items() if key != omitted_key}


def _flatten_squad(records: list[Record]) -> Iterator[Record]:
    for record in records:
        if "paragraphs" not in record:
            yield record
            continue
        for paragraph in record["paragraphs"]:
            for question in paragraph["qas"]:
                shared_fields = _omit_key(record, "paragraphs") | _omit_key(paragraph, "qas")
                answers = {
                    "text": [answer["text"] for answer in question["answers"]],
                    "answer_start": [answer["answer_start"] for answer in question["answers"]],
                }
                yield shared_fields | question | {"answers": answers}


def _flatten_quac(records: list[Record]) -> Iterator[Record]:
    """The authors' file has SQuAD's schema; the Hub has one row per dialogue."""
    for record in _flatten_squad(records):
        if "questions" not in record:
            yield record
            continue
        for turn, question in enumerate(record["questions"]):
            yield {
                "id": record["turn_ids"][turn],
                "context": record["context"],
                "question": question,
                "orig_answer": {"text": record["orig_answers"]["texts"][turn]},
                "answers": {"text": record["answers"]["texts"][turn]},
            }


def _flatten_drop(records: list[Record]) -> Iterator[Record]:
    for record in records:
        if "question" in record:
            yield record
            continue
        sections = [(record.get("id"), record)] if "qa_pairs" in record else record.items()
        for section_id, section in sections:
            for question in section["qa_pairs"]:
                yield {"section_id": section_id, "passage": section["passage"], **question}


def _flatten_multirc(records: list[Record]) -> Iterator[Record]:
    for record in records:
        if "passage" not in record:
            yield record
            continue
        for question in record["passage"]["questions"]:
            for answer in question["answers"]:
                yield {
                    "paragraph": record["passage"]["text"],
                    "question": question["question"],
                    "answer": answer["text"],
                    "idx": {"paragraph": record["idx"], "question": question["idx"], "answer": answer["idx"]},
                    "label": answer.get("label", -1),
                }


def _flatten_superglue_record(records: list[Record]) -> Iterator[Record]:
    for record in records:
        if "qas" not in record:
            yield record
            continue
        for question in record["qas"]:
            text = record["passage"]["text"]
            spans = record["passage"]["entities"]
            yield question | {
                "passage": text,
                "entities": [text[span["start"] : span["end"] + 1] for span in spans],
                "answers": [answer["text"] for answer in question.get("answers", ())],
            }


def _select_mbpp_test_split(records: list[Record]) -> list[Record]:
    """The authors' single file contains every split."""
    test_records = [
        record for record in records if "task_id" not in record or int(record["task_id"]) in MBPP_TEST_IDS
    ]
    return test_records or records


def _group_wikitext_articles(records: list[Record]) -> list[Record]:
    """Join lines into articles, each starting at a ` = Title = ` line."""
    if "text" not in records[0]:
        return records
    articles: list[list[str]] = []
    for record in records:
        line = record["text"].rstrip("\n")
        if not line.strip():
            continue
        if not articles or WIKITEXT_TITLE.fullmatch(line.strip()):
            articles.append([])
        articles[-1].append(line)
    return [{"page": "\n".join(lines)} for lines in articles]


FLATTENERS: dict[str, Callable[[list[Record]], Iterable[Record]]] = {
    "squad": _flatten_squad,
    "quac": _flatten_quac,
    "drop": _flatten_drop,
    "multirc": _flatten_multirc,
    "record": _flatten_superglue_record,
    "mbpp": _select_mbpp_test_split,
    "wikitext": _group_wikitext_articles,
}
