"""Reading of a benchmark's files into one record per example, numbered as in lm-evaluation-harness."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from contamination.benchmarks import csv_header, file_selection, flattening, harness
from contamination.benchmarks.catalogue import SUBJECT, BenchmarkSpec
from contamination.benchmarks.fields import Record, get_field, to_text
from contamination.benchmarks.memory import MemoryBudget
from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.readers import formats
from corpus.readers.records import read_records


@dataclass(frozen=True, slots=True)
class ExampleRecord:
    record: Record
    task: str  # empty if the benchmark has a single task
    doc_id: int


def find_answer_files(urls: list[str], spec: BenchmarkSpec | None) -> dict[str, str]:
    """Return the URL of the separate answer file for each of `urls` that has one."""
    if not (spec and spec.answer_file_suffix):
        return {}
    answer_urls = {}
    for url in urls:
        answer_url = re.sub(r"\.jsonl(\.\w+)?$", spec.answer_file_suffix, url)
        if answer_url != url and not filesystem.is_http_url(url) and filesystem.path_exists(answer_url):
            answer_urls[url] = answer_url
    return answer_urls


def read_examples(
    urls: list[str],
    answer_urls: dict[str, str],
    spec: BenchmarkSpec | None,
    requested_fields: list[str],
    budget: MemoryBudget,
) -> list[ExampleRecord]:
    """Return the examples in `urls`, in order. `requested_fields` is the `fields` setting."""
    examples: dict[tuple[str, int], ExampleRecord] = {}
    counts_by_task: Counter[str] = Counter()
    for url in urls:
        records = _read_file(url, spec, requested_fields, budget)
        if harness.is_log_record(records[0]):
            for example in _iter_log_examples(records, url, spec):
                # Each filter logs every document again.
                if examples.setdefault((example.task, example.doc_id), example) != example:
                    raise CrawlmillError(
                        f"doc_id {example.doc_id} identifies two different documents.\n"
                        "Pass one log per task, with its original file name."
                    )
            continue
        if url in answer_urls:
            records = _add_labels(records, answer_urls[url])
        file_subject = file_selection.parse_subject(url)
        for record in flattening.flatten_records(records, spec, formats.get_extension(url)):
            task = _get_subject_task(record, file_subject, spec)
            doc_id = counts_by_task[task]
            examples[task, doc_id] = ExampleRecord(record, task, doc_id)
            counts_by_task[task] += 1
    if not examples:
        raise CrawlmillError("the benchmark contains no examples.\nCheck the path.")
    return list(examples.values())


def _iter_log_examples(
    records: list[Record], url: str, spec: BenchmarkSpec | None
) -> Iterator[ExampleRecord]:
    """Yield a harness log's documents by doc_id. A multi-process evaluation logs them out of order."""
    harness.validate_log(records, url)
    file_task = harness.parse_task_name(url)
    for record in sorted(records, key=lambda record: record["doc_id"]):
        task = file_task or _get_subject_task(record["doc"], "", spec)
        yield ExampleRecord(record["doc"], task, record["doc_id"])


def _read_file(
    url: str, spec: BenchmarkSpec | None, requested_fields: list[str], budget: MemoryBudget
) -> list[Record]:
    """Return the records of one file: at least one. A log's records keep only `doc` and `doc_id`."""
    is_csv = formats.get_extension(url) in ("csv", "tsv")
    field_paths = requested_fields
    header = None
    if is_csv and (requested_fields or not spec):
        header = csv_header.infer_missing_header(url, requested_fields)
    elif is_csv and spec:
        field_paths = [path for layout in spec.layouts for path in layout.text_paths]
        if spec.header:
            first_record = next(read_records(url, expected_fields=field_paths), {})
            if spec.header[0] not in first_record:
                header = list(spec.header)
    top_level_fields = [path.partition(".")[0] for path in field_paths]
    records = []
    for record in read_records(url, header, top_level_fields):
        if harness.is_log_record(record):
            record = {"doc": record["doc"], "doc_id": record["doc_id"]}
        budget.add_record(record)
        records.append(record)
    file_name = filesystem.get_file_name(url)
    if not records:
        raise CrawlmillError(f"{file_name} contains no examples.\nCheck the path.")
    if is_csv:
        _validate_csv_rows(records, header if spec else None, file_name)
    return records


def _validate_csv_rows(records: list[Record], header: list[str] | None, file_name: str) -> None:
    """Raise CrawlmillError for a row that has no text, or lacks the last column of `header`."""
    for row_number, record in enumerate(records, 1):
        row_text = to_text(record)
        has_text = any(map(str.isalnum, row_text))
        is_incomplete = header and not to_text(record.get(header[-1])).strip()
        if is_incomplete or not has_text:
            expected = f"the columns {', '.join(header)}" if header else "any text"
            raise CrawlmillError(
                f"row {row_number:,} of {file_name} ({row_text[:40]!r}) lacks {expected}.\n"
                "Fix or remove the row."
            )


def _add_labels(records: list[Record], answer_url: str) -> list[Record]:
    """Return `records` with a `label` field from the corresponding line of `answer_url`."""
    labels = [line["text"].strip() for line in read_records(answer_url)]
    if len(labels) != len(records):
        raise CrawlmillError(
            f"{filesystem.get_file_name(answer_url)} has {len(labels):,} answers "
            f"for {len(records):,} examples.\nDownload both files again."
        )
    return [
        record | {"label": int(label) if label.isdecimal() else label}
        for record, label in zip(records, labels, strict=True)
    ]


def _get_subject_task(record: Record, default_subject: str, spec: BenchmarkSpec | None) -> str:
    """Return the task of the record's subject, such as `mmlu_anatomy`, or "" if there is none."""
    if not (spec and spec.subjects):
        return ""
    record_subject = to_text(get_field(record, spec.subject_field)).strip().lower()
    subject = record_subject.replace(" ", "_").replace("&", "and") or default_subject
    return spec.task.replace(SUBJECT, spec.subject_names.get(subject, subject)) if subject else ""
